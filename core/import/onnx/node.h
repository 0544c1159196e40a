/* What an operator's lowering calls to read its node's inputs and attributes, and to set its
 * results. It serves every operator set, since all arrive as ONNX nodes.
 *
 * Reading an attribute marks it, and a node with an attribute that its lowering never read is
 * refused. So an option that ged does not implement cannot be ignored by mistake. An *item* is a
 * tensor, a sequence of tensors, or an empty optional.
 *
 * As with the builder, the first error is kept and later calls return harmless values: NULL, an
 * empty list, the fallback. A lowering checks import_ok before it indexes with what it has read. */
#pragma once
#include "core/import/lower/emit.h"
#include "core/import/onnx/lower.h"

/* Inputs. An index past the last is an input left out. */
onnx_item_t onnx_item(import_node_t *n, size_t index);
onnx_item_t onnx_empty_sequence(import_node_t *n);
ged_value_t *onnx_tensor(import_node_t *n, size_t index);
ged_value_t *onnx_optional_tensor(import_node_t *n, size_t index);

/* Results. One that the node does not name is dropped. */
bool onnx_wants(const import_node_t *n, size_t index);
void onnx_set(import_node_t *n, size_t index, ged_value_t *value);
void onnx_set_item(import_node_t *n, size_t index, onnx_item_t item);

/* Attributes. Each of these marks the attribute as implemented. */
bool onnx_has(import_node_t *n, const char *name);
bool onnx_require(import_node_t *n, const char *name);
int64_t onnx_int(import_node_t *n, const char *name, int64_t fallback);
bool onnx_flag(import_node_t *n, const char *name, bool fallback);
double onnx_real(import_node_t *n, const char *name, float fallback);
import_ints_t onnx_ints(import_node_t *n, const char *name);
import_reals_t onnx_reals(import_node_t *n, const char *name);
bool onnx_shape(import_node_t *n, const char *name, ged_dtype_t dtype,
                ged_type_t *out); /* Required. */
const char *onnx_string(import_node_t *n, const char *name, const char *fallback);
const char *onnx_string_at(import_node_t *n, const char *name, size_t index, const char *fallback);
ged_dtype_t onnx_dtype(import_node_t *n, const char *name, ged_dtype_t fallback);
const Onnx__TensorProto *onnx_tensor_attribute(import_node_t *n, const char *name); /* Or NULL. */
onnx_body_t *onnx_subgraph(import_node_t *n, const char *name);                     /* Required. */

/* For an attribute that cannot change the results that ged computes. */
static inline void onnx_ignore(import_node_t *n, const char *name) { onnx_has(n, name); }

/* The index of a string attribute among `choices`, whose first is the default. */
int onnx_choose(import_node_t *n, const char *name, const char *const *choices, size_t count);
#define ONNX_CHOOSE(n, name, choices) onnx_choose(n, name, choices, GED_COUNT(choices))

/* A list that is an attribute in older opsets and an input in newer ones. */
import_dims_t onnx_dims_operand(import_node_t *n, const char *attribute, size_t input,
                                int64_t least);
