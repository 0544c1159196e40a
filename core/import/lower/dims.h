/* Symbolic dimensions (core/ir/dim.h) for lowerings (context.h): extents, counts and positions that
 * may be *open*, that is, known only to a run. A lowering that computes with these serves known and
 * unknown shapes alike. dim_* is arithmetic, need_* states what must hold, and import_dims reads
 * sizes from an operand.
 *
 * C's arithmetic and order mean nothing on them. `a == b` proves equality, and `a != b` proves
 * nothing unless both are known. An integer from a model could be mistaken for a symbol's code, so
 * it becomes a dimension only through import_dims, import_clamp_all, a range check or
 * ged_dim_clamped. */
#pragma once
#include "core/import/lower/context.h"
#include "core/ir/sizes.h"

/* A list of dimensions. `given` is false if the model left it out. */
typedef struct {
  const ged_dim_t *data;
  size_t count;
  bool given;
} import_dims_t;

/* Values for `least` below: whether an operand that a run supplies may be negative. */
#define IMPORT_UNSIGNED ((int64_t)0)
#define IMPORT_SIGNED (-GED_DIM_LIMIT)

static inline ged_dim_table_t *dim_table(const import_node_t *n) { return n->b->graph->dims; }

static inline ged_dim_t dim_add(import_node_t *n, ged_dim_t a, ged_dim_t b) {
  return ged_dim_add(dim_table(n), a, b);
}
static inline ged_dim_t dim_sub(import_node_t *n, ged_dim_t a, ged_dim_t b) {
  return ged_dim_sub(dim_table(n), a, b);
}
static inline ged_dim_t dim_mul(import_node_t *n, ged_dim_t a, ged_dim_t b) {
  return ged_dim_mul(dim_table(n), a, b);
}
static inline ged_dim_t dim_div(import_node_t *n, ged_dim_t a, ged_dim_t b) { /* Rounds down. */
  return ged_dim_div(dim_table(n), a, b);
}
static inline ged_dim_t dim_ceil_div(import_node_t *n, ged_dim_t a, ged_dim_t b) { /* For b > 0. */
  return dim_add(n, dim_div(n, dim_sub(n, a, 1), b), 1);
}
static inline ged_dim_t dim_min(import_node_t *n, ged_dim_t a, ged_dim_t b) {
  return ged_dim_min(dim_table(n), a, b);
}
static inline ged_dim_t dim_max(import_node_t *n, ged_dim_t a, ged_dim_t b) {
  return ged_dim_max(dim_table(n), a, b);
}
static inline ged_dim_t dim_clamp(import_node_t *n, ged_dim_t a, ged_dim_t low, ged_dim_t high) {
  return dim_min(n, dim_max(n, a, low), high);
}

/* Conditions are 1 or 0. */
static inline ged_dim_t dim_less(import_node_t *n, ged_dim_t a, ged_dim_t b) {
  return ged_dim_less(dim_table(n), a, b);
}
static inline ged_dim_t dim_equal(import_node_t *n, ged_dim_t a, ged_dim_t b) {
  return ged_dim_equal(dim_table(n), a, b);
}
static inline ged_dim_t dim_select(import_node_t *n, ged_dim_t condition, ged_dim_t if_true,
                                   ged_dim_t if_false) {
  return ged_dim_select(dim_table(n), condition, if_true, if_false);
}

/* The product of the extents from `from` up to but not including `to`, and of all. */
static inline ged_dim_t dim_span(import_node_t *n, const ged_value_t *x, int from, int to) {
  return x ? ged_dim_product(dim_table(n), x->type.dims + from, to - from) : 1;
}
static inline ged_dim_t dim_count(import_node_t *n, const ged_value_t *x) {
  return dim_span(n, x, 0, x ? x->type.rank : 0);
}

/* For messages, within one expression. TYPE_TEXT takes a value. */
#define DIM_TEXT(n, dim) (ged_dim_text(dim_table(n), dim).text)
#define TYPE_TEXT(n, value) (ged_type_text(dim_table(n), type_of(value)).text)
const char *import_dims_text(import_node_t *n, import_dims_t list);

/* The need_* functions demand a relation. Each is false if it holds in no run, which is for the
 * caller to report. Otherwise a run in which it does not hold fails, naming the node. A `reason` is
 * that run's message, with {0} and {1} for the two sizes, or NULL. */
static inline bool need_equal(import_node_t *n, ged_dim_t a, ged_dim_t b) {
  return ged_emit_require(n->b, GED_EQUALS, a, b);
}
static inline bool need_at_most(import_node_t *n, ged_dim_t a, ged_dim_t b, const char *reason) {
  return ged_emit_requirement(n->b, (ged_requirement_t){GED_AT_MOST, a, b, reason});
}
static inline bool need_false(import_node_t *n, ged_dim_t condition, const char *reason) {
  return ged_emit_requirement(n->b, (ged_requirement_t){GED_EQUALS, condition, 0, reason});
}
static inline bool need_one(import_node_t *n, ged_dim_t squeezed) {
  return ged_emit_requirement(n->b, (ged_requirement_t){GED_EQUALS, squeezed, 1,
                                                        "an axis of extent {0} cannot be removed"});
}
/* Demands that `a` is a multiple of `of`, and gives the quotient. */
bool need_multiple(import_node_t *n, ged_dim_t a, ged_dim_t of, ged_dim_t *out_quotient);
bool need_shape(import_node_t *n, const ged_type_t *a, const ged_type_t *b);

/* As import_check_range: false after an error, and what is open is left to each run. */
bool import_check_dim(import_node_t *n, const char *what, ged_dim_t dim, ged_dim_t least,
                      ged_dim_t most);

/* Refuses an extent that is not known, for what C must count or loop over. False after an error. */
bool import_check_fixed(import_node_t *n, const char *what, ged_dim_t dim);

/* An operand's elements as dimensions: clamped constants, expressions, or symbols that a run reads
 * from the operand. The run fails if one that it reads is below `least`; the others are for the
 * caller to check. These accept NULL. */
import_dims_t import_dims(import_node_t *n, ged_value_t *value, int64_t least);
/* The same for an operand of one element. Gives `fallback` for NULL. */
ged_dim_t import_dim(import_node_t *n, ged_value_t *value, int64_t least, ged_dim_t fallback);

/* Integers from a model as dimensions, by ged_dim_clamped. */
import_dims_t import_clamp_all(import_node_t *n, import_ints_t list);

/* A list as plain integers. False if one is not known. */
bool import_dims_known(import_dims_t list, import_ints_t *out);

/* A type of those extents. False after an error. */
bool import_make_type(import_node_t *n, ged_dtype_t dtype, const ged_dim_t *dims, size_t rank,
                      ged_type_t *out);

/* A dimension as a scalar tensor. */
static inline ged_value_t *emit_dim_value(import_node_t *n, ged_dim_t dim, ged_dtype_t dtype) {
  return ged_emit_dim(n->b, dim, dtype);
}
