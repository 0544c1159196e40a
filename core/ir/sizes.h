/* Converts between symbolic dimensions (dim.h) and the small integer tensors that hold sizes.
 *
 * Models compute shapes with ordinary ops, as in Reshape(x, Concat(Shape(y)[0], 12)). As each such
 * op is emitted, its result's elements are worked out as expressions and kept in the value's
 * `sizes`. So the Reshape's shape is an expression in the inputs' symbols, and needs nothing from a
 * run. Only a size that depends on data, such as a count of nonzeros, becomes a new symbol that a
 * run must read. The module also emits the Require nodes by which a run checks its sizes. */
#pragma once
#include "core/ir/builder.h"

/* The most elements of a tensor that stands for dimensions. */
enum { GED_MAX_SIZES = 1024 };

/* These dimensions as a tensor, i64[count]. */
ged_value_t *ged_emit_extents(ged_builder_t *b, const ged_dim_t *dims, size_t count);

/* One dimension as a scalar of any type. */
ged_value_t *ged_emit_dim(ged_builder_t *b, ged_dim_t dim, ged_dtype_t dtype);

/* i64[count] of 0, 1, ... */
ged_value_t *ged_emit_iota(ged_builder_t *b, ged_dim_t count);

/* The elements of a small integer or bool tensor of known shape, as dimensions: constants or
 * expressions if they can be, and else new symbols, which a run reads from the tensor. The graph
 * is then partitioned there. A run fails if a new symbol is below `least`, which is 0 or
 * -GED_DIM_LIMIT. NULL after an error. */
const ged_dim_t *ged_emit_measure(ged_builder_t *b, ged_value_t *x, int64_t least);

/* Expressions never wrap, and a tensor's integers do. So whoever relies on a value's `sizes` calls
 * this, and a run in which they differ from its elements fails. ged_emit_measure does so itself. */
void ged_emit_overflow_checks(ged_builder_t *b, const ged_value_t *value);

/* These demand a relation between two dimensions. They return false if it holds in no run, which is
 * for the caller to report. Otherwise a run in which it does not hold fails, naming the user's node
 * that the builder is working for. */
bool ged_emit_require(ged_builder_t *b, ged_relation_t relation, ged_dim_t left, ged_dim_t right);
bool ged_emit_requirement(ged_builder_t *b, ged_requirement_t needed);

/* Makes a node of each requirement that is pending in the graph's table. ged_emit does so too. */
void ged_emit_pending(ged_builder_t *b);

/* For ged_emit: sets `sizes` on a node's result if they follow from those of its inputs, and
 * `data` if they are all constants. */
void ged_follow_sizes(ged_builder_t *b, ged_node_t *node);
