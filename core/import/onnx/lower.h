/* The importer's main loop: walks a *body*, an ONNX graph whose names have been resolved (body.h),
 * and emits the core ops for each node.
 *
 * For each node it fetches the inputs, checks them against the operator's row (operator.h), calls
 * the row's *lowering*, the function that emits its ops, and stores the results under the node's
 * output names. Function calls are inlined. Lowerings of control flow call back in here for their
 * subgraphs. The first error is kept in the importer's builder, with the name of the node. */
#pragma once
#include "core/import/lower/context.h"
#include "core/import/onnx/body.h"

enum { ONNX_MAX_ATTRIBUTES = 64 };

/* Lowers a body's nodes. The caller has set the `item`, the current value, of each of its
 * inputs. */
void onnx_lower_body(importer_t *importer, onnx_body_t *body);

/* Lowers a subgraph or function of `n`, within the limits on nesting and unrolling. False after an
 * error. */
bool onnx_lower_nested(import_node_t *n, onnx_body_t *body);

/* An output of a body that has just been lowered, which must be a tensor. */
ged_value_t *onnx_body_tensor(import_node_t *n, const onnx_body_t *body, size_t index);

/* Makes that output the next result of the subgraph that is being built, and returns it. */
ged_value_t *onnx_emit_body_output(import_node_t *n, const onnx_body_t *body, size_t index);

/* What a name holds now, as values of the graph that is being built (core/import/lower/scope.h).
 * Accepts NULL. */
onnx_item_t onnx_symbol_item(importer_t *importer, onnx_symbol_t *symbol);

/* Emits a stored tensor: as a constant if the model holds its values, and else as a weight. */
ged_value_t *onnx_emit_tensor(importer_t *importer, const Onnx__TensorProto *tensor);
