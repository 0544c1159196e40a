/* What a *lowering* calls to read its node's inputs and attributes, and to set the node's results.
 * A lowering is the function that turns one node of the user's model into the compiler's own ops
 * (core/import/lower/context.h). These calls serve ONNX, GraphEngine's IR and the training
 * operators alike, since all three arrive as ONNX nodes.
 *
 * Reading an attribute marks it, and a node with an attribute that its lowering never read is
 * refused. So an option that ged does not implement cannot be ignored by mistake. An *item* is a
 * tensor, a sequence of tensors, or an empty optional.
 *
 * No call returns a status. The first error is kept for the importer to report, and later calls
 * return harmless values: NULL, an empty list, the fallback. So a lowering checks import_ok(n) only
 * before it indexes with what it has read. */
#pragma once
#include "core/import/lower/emit.h"
#include "core/import/onnx/lower.h"

/* Inputs. An index past the last is an input left out. */
onnx_item_t onnx_item(import_node_t *n, size_t index);
/* A new sequence of no tensors. */
onnx_item_t onnx_empty_sequence(import_node_t *n);
/* These read an input that must be a tensor. For one that is left out, onnx_tensor fails and
 * onnx_optional_tensor gives NULL. */
ged_value_t *onnx_tensor(import_node_t *n, size_t index);
ged_value_t *onnx_optional_tensor(import_node_t *n, size_t index);

/* Results. onnx_wants says whether anything reads one. Setting an optional result that the model
 * leaves out does nothing. */
bool onnx_wants(const import_node_t *n, size_t index);
void onnx_set(import_node_t *n, size_t index, ged_value_t *value);
void onnx_set_item(import_node_t *n, size_t index, onnx_item_t item);

/* Attributes. Each of these marks the attribute as read. If it is absent, onnx_require fails, those
 * with a `fallback` return that, and the lists are empty. */
bool onnx_has(import_node_t *n, const char *name);
bool onnx_require(import_node_t *n, const char *name);
int64_t onnx_int(import_node_t *n, const char *name, int64_t fallback);
bool onnx_flag(import_node_t *n, const char *name, bool fallback);
/* A float or, for more digits than that has, a scalar tensor of f64. */
double onnx_real(import_node_t *n, const char *name, float fallback);
import_ints_t onnx_ints(import_node_t *n, const char *name);
import_reals_t onnx_reals(import_node_t *n, const char *name);
/* Reads a required list of extents as a type of `dtype`. False after an error. */
bool onnx_shape(import_node_t *n, const char *name, ged_dtype_t dtype, ged_type_t *out);
const char *onnx_string(import_node_t *n, const char *name, const char *fallback);
/* One entry of a list of strings. A list that is too short is an error. */
const char *onnx_string_at(import_node_t *n, const char *name, size_t index, const char *fallback);
ged_dtype_t onnx_dtype(import_node_t *n, const char *name, ged_dtype_t fallback);
const Onnx__TensorProto *onnx_tensor_attribute(import_node_t *n, const char *name); /* Or NULL. */
onnx_body_t *onnx_subgraph(import_node_t *n, const char *name);                     /* Required. */

/* Accepts an attribute that cannot change the results that ged computes. */
static inline void onnx_ignore(import_node_t *n, const char *name) { onnx_has(n, name); }

/* The index of a string attribute among `choices`, whose first is the default. Any other value is
 * refused as unsupported. */
int onnx_choose(import_node_t *n, const char *name, const char *const *choices, size_t count);
#define ONNX_CHOOSE(n, name, choices) onnx_choose(n, name, choices, GED_COUNT(choices))

/* Reads, as dimensions, a list that is an attribute in older opsets and an input in newer ones. If
 * the input's values are known only at run time, the run fails for one below `least`. Values known
 * now are for the caller to check. */
import_dims_t onnx_dims_operand(import_node_t *n, const char *attribute, size_t input,
                                int64_t least);
