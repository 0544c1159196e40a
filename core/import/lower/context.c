#include "core/import/lower/context.h"

#include <inttypes.h>

#include "core/import/lower/emit.h"
#include "core/ir/fold.h"

/* The longest list of extents, axes or scales that an operand may hold. */
enum { MAX_LIST = 1 << 20 };

ged_value_t *import_refuse(import_node_t *n, ged_code_t code, const char *format, ...) {
  if (!import_ok(n)) return NULL;
  va_list arguments;
  va_start(arguments, format);
  n->b->status = ged_errorv(code, format, arguments);
  va_end(arguments);
  return NULL;
}

void import_warn(import_node_t *n, const char *text) {
  ged_graph_t *root = n->importer->root;
  for (size_t i = 0; i < root->notes.warnings.size; i++)
    if (strstr(root->notes.warnings.data[i], text)) return;
  GED_PUSH(&root->arena, &root->notes.warnings,
           ged_arena_printf(&root->arena, "node \"%s\": %s", n->b->origin, text));
}

void import_build_in(import_node_t *n, import_scope_t *scope) {
  ged_emit_pending(n->b);
  n->importer->scope = scope;
  n->b->graph = scope->graph;
  n->b->block = &scope->graph->root;
}

bool import_unroll(import_node_t *n, int64_t steps) {
  if (steps > IMPORT_MAX_UNROLLED - n->importer->unrolled)
    import_refuse(n, GED_RESOURCE_EXHAUSTED, "unrolling is past the limit of %d steps",
                  IMPORT_MAX_UNROLLED);
  else
    n->importer->unrolled += steps;
  return import_ok(n) && ged_builder_accept(n->b, ged_graph_poll(n->b->graph));
}

static const ged_value_t *runtime_source(import_node_t *n, const ged_value_t *value) {
  return import_runtime_source(n->importer->scope, value);
}

bool import_needs_run(import_node_t *n, const ged_value_t *value) {
  return value && import_ok(n) && ged_type_elements(&value->type) != 0 && runtime_source(n, value);
}

bool import_try_fold(import_node_t *n, ged_value_t *value) {
  if (!value || !import_ok(n)) return false;
  const ged_value_t *blocker;
  if (!value->data && !runtime_source(n, value))
    ged_status_free(ged_fold_value(n->b->graph, value, &blocker));
  return value->data;
}

const void *import_known(import_node_t *n, ged_value_t *value) {
  if (!value || !import_ok(n)) return NULL;
  if (value->data) return value->data;
  if (ged_type_elements(&value->type) == 0) return "";
  const ged_value_t *source = runtime_source(n, value);
  if (!source) ged_builder_accept(n->b, ged_fold_value(n->b->graph, value, &source));
  if (!source) return value->data;
  const ged_node_t *origin = source->producer;
  return import_unsupported(
      n, "\"%s\" must be known at compile time, and it depends on the %s \"%s\"%s",
      value->name ? value->name : value->producer->origin.name, import_source_kind(origin),
      origin->origin.name,
      origin->op == GED_OP_WEIGHT ? ", which is too large or whose file is missing" : "");
}

/* The data of a value that is short enough to be a list. */
static const void *known_list(import_node_t *n, ged_value_t *value, size_t *out_count) {
  if (!value) return NULL;
  *out_count = (size_t)ged_type_elements(&value->type);
  if (*out_count <= MAX_LIST || !ged_type_known(&value->type)) return import_known(n, value);
  return import_fail(n, "an operand of %s is too long to be a list", TYPE_TEXT(n, value));
}

import_ints_t import_known_ints(import_node_t *n, ged_value_t *value) {
  if (value && ged_dtype_in(value->type.dtype, GED_FLOATS))
    import_fail(n, "\"%s\" is %s, and must hold integers", value->name ? value->name : "an operand",
                TYPE_TEXT(n, value));
  size_t count;
  const void *data = known_list(n, value, &count);
  if (!data) return (import_ints_t){0};
  if (value->type.dtype == GED_I64 && count) return (import_ints_t){data, count, true};
  int64_t *ints = GED_NEW(n->importer->scratch, int64_t, count);
  for (size_t i = 0; i < count; i++) ints[i] = ged_get_int(value->type.dtype, data, (int64_t)i);
  return (import_ints_t){ints, count, true};
}

import_reals_t import_known_reals(import_node_t *n, ged_value_t *value) {
  size_t count;
  const void *data = known_list(n, value, &count);
  if (!data) return (import_reals_t){0};
  double *reals = GED_NEW(n->importer->scratch, double, count);
  for (size_t i = 0; i < count; i++) reals[i] = ged_get_real(value->type.dtype, data, (int64_t)i);
  return (import_reals_t){reals, count};
}

int64_t import_known_int(import_node_t *n, ged_value_t *value, int64_t fallback) {
  if (value && ged_type_elements(&value->type) != 1)
    import_fail(n, "\"%s\" is %s, and must have one element",
                value->name ? value->name : "an operand", TYPE_TEXT(n, value));
  const void *data = import_known(n, value);
  return data ? ged_get_int(value->type.dtype, data, 0) : fallback;
}

bool import_check_range(import_node_t *n, const char *what, int64_t value, int64_t least,
                        int64_t most) {
  if (value < least || value > most)
    import_fail(n, "%s is %" PRId64 ", outside %" PRId64 " to %" PRId64, what, value, least, most);
  return import_ok(n);
}

bool import_check_count(import_node_t *n, const char *what, size_t count, size_t expected) {
  if (count != expected) import_fail(n, "%s has %zu entries, and needs %zu", what, count, expected);
  return import_ok(n);
}

bool import_check_rank(import_node_t *n, const char *what, const ged_value_t *value, int least,
                       int most) {
  if (!import_ok(n)) return false;
  if (value->type.rank >= least && value->type.rank <= most) return true;
  if (least == most)
    import_fail(n, "%s is %s, and needs rank %d", what, TYPE_TEXT(n, value), least);
  else
    import_fail(n, "%s is %s, and needs rank %d to %d", what, TYPE_TEXT(n, value), least, most);
  return false;
}

int import_axis(import_node_t *n, int64_t axis, int rank) {
  if (axis >= -rank && axis < rank) return (int)(axis < 0 ? axis + rank : axis);
  import_fail(n, "axis %" PRId64 " is out of range for rank %d", axis, rank);
  return 0;
}

import_axes_t import_axes(import_node_t *n, import_ints_t axes, int rank) {
  import_axes_t set = 0;
  for (size_t i = 0; i < axes.count; i++) set |= 1U << import_axis(n, axes.data[i], rank);
  return import_ok(n) ? set : 0;
}

bool import_axis_list(import_node_t *n, import_ints_t axes, size_t count, int rank, int *out) {
  if (count > (size_t)rank) import_fail(n, "it names %zu axes of a tensor of rank %d", count, rank);
  if (axes.given) import_check_count(n, "axes", axes.count, count);
  import_axes_t seen = 0;
  for (size_t i = 0; i < count && import_ok(n); i++) {
    out[i] = axes.given ? import_axis(n, axes.data[i], rank) : (int)i;
    if (seen >> out[i] & 1) import_fail(n, "axis %d is named twice", out[i]);
    seen |= 1U << out[i];
  }
  return import_ok(n);
}

const char *import_ints_text(import_node_t *n, import_ints_t list) {
  ged_arena_t *arena = n->importer->scratch;
  const char *text = "";
  for (size_t i = 0; i < list.count && i < GED_MAX_RANK; i++)
    text = ged_arena_printf(arena, "%s%s%" PRId64, text, i ? "," : "", list.data[i]);
  return ged_arena_printf(arena, "[%s%s]", text, list.count > GED_MAX_RANK ? ",..." : "");
}
