#include "core/import/lower/emit.h"

const char *import_dims_text(import_node_t *n, import_dims_t list) {
  ged_arena_t *arena = n->importer->scratch;
  const char *text = "";
  for (size_t i = 0; i < list.count && i < GED_MAX_RANK; i++)
    text = ged_arena_printf(arena, "%s%s%s", text, i ? "," : "", DIM_TEXT(n, list.data[i]));
  return ged_arena_printf(arena, "[%s%s]", text, list.count > GED_MAX_RANK ? ",..." : "");
}

bool need_multiple(import_node_t *n, ged_dim_t a, ged_dim_t of, ged_dim_t *out_quotient) {
  *out_quotient = dim_div(n, a, of);
  ged_requirement_t whole = {GED_EQUALS, a, dim_mul(n, *out_quotient, of),
                             "extent {0} does not divide evenly"};
  return of != 0 && ged_emit_requirement(n->b, whole);
}

bool need_shape(import_node_t *n, const ged_type_t *a, const ged_type_t *b) {
  bool possible = a->rank == b->rank;
  for (int axis = 0; possible && axis < a->rank; axis++)
    possible = need_equal(n, a->dims[axis], b->dims[axis]);
  return possible;
}

bool import_check_dim(import_node_t *n, const char *what, ged_dim_t dim, ged_dim_t least,
                      ged_dim_t most) {
  ged_arena_t *scratch = n->importer->scratch;
  if (least <= dim && dim <= most && ged_dim_known(least)) return import_ok(n);
  if (!need_at_most(n, least, dim, ged_arena_printf(scratch, "%s is {1}, less than {0}", what)) ||
      !need_at_most(n, dim, most, ged_arena_printf(scratch, "%s is {0}, more than {1}", what)))
    import_fail(n, "%s is %s, outside %s to %s", what, DIM_TEXT(n, dim), DIM_TEXT(n, least),
                DIM_TEXT(n, most));
  return import_ok(n);
}

bool import_check_fixed(import_node_t *n, const char *what, ged_dim_t dim) {
  if (!ged_dim_known(dim))
    import_unsupported(n, "%s must be known at compile time, and is %s", what, DIM_TEXT(n, dim));
  return import_ok(n);
}

import_dims_t import_clamp_all(import_node_t *n, import_ints_t list) {
  ged_dim_t *dims = GED_NEW(n->importer->scratch, ged_dim_t, list.count);
  for (size_t i = 0; i < list.count; i++) dims[i] = ged_dim_clamped(list.data[i]);
  return (import_dims_t){dims, list.count, list.given};
}

/* A list that only a weight holds is refused: the file that would make it a constant is missing. */
static bool must_measure(import_node_t *n, const ged_value_t *value) {
  return import_needs_run(n, value) &&
         import_runtime_source(n->importer->scope, value)->producer->op != GED_OP_WEIGHT;
}

import_dims_t import_dims(import_node_t *n, ged_value_t *value, int64_t least) {
  if (is_float(value) || !must_measure(n, value))
    return import_clamp_all(n, import_known_ints(n, value));
  const ged_dim_t *dims = ged_emit_measure(n->b, value, least);
  return dims ? (import_dims_t){dims, (size_t)elements(value), true} : (import_dims_t){0};
}

ged_dim_t import_dim(import_node_t *n, ged_value_t *value, int64_t least, ged_dim_t fallback) {
  if (!must_measure(n, value))
    return value ? ged_dim_clamped(import_known_int(n, value, 0)) : fallback;
  if (elements(value) != 1 || is_float(value)) value = cast(n, emit_as_scalar(n, value), GED_I64);
  const ged_dim_t *dim = ged_emit_measure(n->b, value, least);
  return dim ? *dim : fallback;
}

bool import_dims_known(import_dims_t list, import_ints_t *out) {
  for (size_t i = 0; i < list.count; i++)
    if (!ged_dim_known(list.data[i])) return false;
  *out = (import_ints_t){list.data, list.count, list.given};
  return true;
}

bool import_make_type(import_node_t *n, ged_dtype_t dtype, const ged_dim_t *dims, size_t rank,
                      ged_type_t *out) {
  if (!import_ok(n)) return false;
  if (rank > GED_MAX_RANK) return ged_builder_accept(n->b, ged_type_make(dtype, dims, rank, out));
  *out = (ged_type_t){dtype, (int)rank};
  for (size_t axis = 0; axis < rank; axis++) out->dims[axis] = dims[axis];
  return ged_builder_accept(n->b, ged_type_check(out));
}
