/* The importer's main loop: walks a linked ONNX graph (body.h) and emits the core ops for each
 * node.
 *
 * For each node it fetches the inputs, checks them against the operator's row (operator.h), calls
 * the row's lowering, and stores the results under the node's output names. Function calls are
 * inlined. Lowerings of control flow call back in here for their subgraphs. The first error is kept
 * in the importer's builder, with the name of the node. */
#pragma once
#include "core/import/lower/context.h"
#include "core/import/onnx/body.h"

enum { ONNX_MAX_ATTRIBUTES = 64 };

/* Lowers a body whose inputs hold their items. */
void onnx_lower_body(importer_t *importer, onnx_body_t *body);

/* Lowers a subgraph or function of `n`, within the limits. False after an error. */
bool onnx_lower_nested(import_node_t *n, onnx_body_t *body);

/* An output of a body that has just been lowered, which must be a tensor. */
ged_value_t *onnx_body_tensor(import_node_t *n, const onnx_body_t *body, size_t index);

/* Makes that output the next result of the subgraph that is being built, and returns it. */
ged_value_t *onnx_emit_body_output(import_node_t *n, const onnx_body_t *body, size_t index);

/* What a symbol holds now, as values of the current scope. Accepts NULL. */
onnx_item_t onnx_symbol_item(importer_t *importer, onnx_symbol_t *symbol);

/* A constant or a weight. */
ged_value_t *onnx_emit_tensor(importer_t *importer, const Onnx__TensorProto *tensor);
