/* A lowering's view of its node: inputs, attributes, results and errors.
 *
 * As with the builder, the first error sticks and later calls return harmless values: NULL, an
 * empty list, the fallback. A lowering checks onnx_ok before it indexes with what it has read. */
#pragma once
#include "core/import/onnx/lower.h"

/* No count or extent from an attribute or operand is larger, so sums of them cannot overflow. */
#define ONNX_MAX_EXTENT GED_MAX_TENSOR_BYTES

typedef struct {
  const int64_t *data;
  size_t count;
  bool given;
} onnx_ints_t;

typedef struct {
  const double *data;
  size_t count;
} onnx_reals_t;

/* A set of axes, as bits. */
typedef unsigned onnx_axes_t;

static inline bool onnx_ok(const onnx_node_t *n) { return !n->b->status; }

/* Returns NULL. */
GED_PRINTF(3, 4) ged_value_t *onnx_refuse(onnx_node_t *n, ged_code_t code, const char *format, ...);
#define onnx_fail(n, ...) onnx_refuse(n, GED_INVALID_ARGUMENT, __VA_ARGS__)
#define onnx_unsupported(n, ...) onnx_refuse(n, GED_UNIMPLEMENTED, __VA_ARGS__)

/* Adds to the plan's warnings. It is only for a node whose meaning the file leaves open: what ged
 * would compute wrongly is refused. Of the nodes that give one text, the first is named. */
void onnx_warn(onnx_node_t *n, const char *text);

/* Inputs. An index past the last is an input left out. */
onnx_item_t onnx_item(onnx_node_t *n, size_t index);
onnx_item_t onnx_empty_sequence(onnx_node_t *n);
ged_value_t *onnx_tensor(onnx_node_t *n, size_t index);
ged_value_t *onnx_optional_tensor(onnx_node_t *n, size_t index);

/* Results. One that the node does not name is dropped. */
bool onnx_wants(const onnx_node_t *n, size_t index);
void onnx_set(onnx_node_t *n, size_t index, ged_value_t *value);
void onnx_set_item(onnx_node_t *n, size_t index, onnx_item_t item);

/* Attributes. Each of these marks the attribute as implemented. */
bool onnx_has(onnx_node_t *n, const char *name);
bool onnx_require(onnx_node_t *n, const char *name);
int64_t onnx_int(onnx_node_t *n, const char *name, int64_t fallback);
bool onnx_flag(onnx_node_t *n, const char *name, bool fallback);
double onnx_real(onnx_node_t *n, const char *name, float fallback);
onnx_ints_t onnx_ints(onnx_node_t *n, const char *name);
onnx_reals_t onnx_reals(onnx_node_t *n, const char *name);
bool onnx_shape(onnx_node_t *n, const char *name, ged_dtype_t dtype,
                ged_type_t *out); /* Required. */
const char *onnx_string(onnx_node_t *n, const char *name, const char *fallback);
const char *onnx_string_at(onnx_node_t *n, const char *name, size_t index, const char *fallback);
ged_dtype_t onnx_dtype(onnx_node_t *n, const char *name, ged_dtype_t fallback);
const Onnx__TensorProto *onnx_tensor_attribute(onnx_node_t *n, const char *name); /* Or NULL. */
onnx_body_t *onnx_subgraph(onnx_node_t *n, const char *name);                     /* Required. */

/* For an attribute that cannot change the results that ged computes. */
static inline void onnx_ignore(onnx_node_t *n, const char *name) { onnx_has(n, name); }

/* The index of a string attribute among `choices`, whose first is the default. */
int onnx_choose(onnx_node_t *n, const char *name, const char *const *choices, size_t count);
#define ONNX_CHOOSE(n, name, choices) onnx_choose(n, name, choices, GED_COUNT(choices))

/* Values at compile time. These accept NULL, and refuse what depends on an input or a weight. */
const void *onnx_known(onnx_node_t *n, ged_value_t *value);
onnx_ints_t onnx_known_ints(onnx_node_t *n, ged_value_t *value);
onnx_reals_t onnx_known_reals(onnx_node_t *n, ged_value_t *value);
int64_t onnx_known_int(onnx_node_t *n, ged_value_t *value, int64_t fallback); /* One element. */

/* Whether only a run can compute a value. False for NULL, and after an error. */
bool onnx_needs_run(onnx_node_t *n, const ged_value_t *value);

/* Whether a value's data could be computed. Never an error: the work is then left to the run. */
bool onnx_try_fold(onnx_node_t *n, ged_value_t *value);

/* Checks. Each is false, or gives 0, after an error. */
bool onnx_check_range(onnx_node_t *n, const char *what, int64_t value, int64_t least, int64_t most);
bool onnx_check_count(onnx_node_t *n, const char *what, size_t count, size_t expected);
bool onnx_check_rank(onnx_node_t *n, const char *what, const ged_value_t *value, int least,
                     int most);
int onnx_axis(onnx_node_t *n, int64_t axis, int rank); /* A negative one counts from the end. */
onnx_axes_t onnx_axes(onnx_node_t *n, onnx_ints_t axes, int rank);

/* The axes that a list names, in its order, or the first `count` if it is not given. */
bool onnx_axis_list(onnx_node_t *n, onnx_ints_t axes, size_t count, int rank, int *out);

/* "[2,-1]", for a message. */
const char *onnx_ints_text(onnx_node_t *n, onnx_ints_t list);
