#include "core/import/onnx/node.h"

#include <inttypes.h>

#include "core/import/onnx/emit.h"
#include "core/ir/fold.h"

/* The longest list of extents, axes or scales that an operand may hold. */
enum { MAX_LIST = 1 << 20 };

ged_value_t *onnx_refuse(onnx_node_t *n, ged_code_t code, const char *format, ...) {
  if (!onnx_ok(n)) return NULL;
  va_list arguments;
  va_start(arguments, format);
  n->b->status = ged_errorv(code, format, arguments);
  va_end(arguments);
  return NULL;
}

void onnx_warn(onnx_node_t *n, const char *text) {
  ged_graph_t *root = n->importer->root;
  for (size_t i = 0; i < root->notes.warnings.size; i++)
    if (strstr(root->notes.warnings.data[i], text)) return;
  GED_PUSH(&root->arena, &root->notes.warnings,
           ged_arena_printf(&root->arena, "node \"%s\": %s", n->b->origin, text));
}

onnx_item_t onnx_item(onnx_node_t *n, size_t index) {
  return onnx_symbol_item(n->importer, index < n->input_count ? n->step->inputs[index] : NULL);
}

onnx_item_t onnx_empty_sequence(onnx_node_t *n) {
  return (onnx_item_t){.sequence = GED_NEW(n->importer->scratch, onnx_values_t, 1)};
}

ged_value_t *onnx_optional_tensor(onnx_node_t *n, size_t index) {
  onnx_item_t item = onnx_item(n, index);
  if (!item.sequence) return item.tensor;
  return onnx_fail(n, "input \"%s\" is a sequence, and must be a tensor",
                   n->step->inputs[index]->name);
}

ged_value_t *onnx_tensor(onnx_node_t *n, size_t index) {
  ged_value_t *value = onnx_optional_tensor(n, index);
  return value ? value : onnx_fail(n, "input %zu is required", index);
}

bool onnx_wants(const onnx_node_t *n, size_t index) {
  return index < n->output_count && n->step->outputs[index] && n->step->outputs[index]->used;
}

void onnx_set_item(onnx_node_t *n, size_t index, onnx_item_t item) {
  if (index < n->output_count && n->step->outputs[index]) n->step->outputs[index]->item = item;
}

void onnx_set(onnx_node_t *n, size_t index, ged_value_t *value) {
  onnx_set_item(n, index, (onnx_item_t){value});
}

static const ged_value_t *runtime_source(onnx_node_t *n, const ged_value_t *value) {
  return onnx_runtime_source(n->importer->scope, value);
}

bool onnx_needs_run(onnx_node_t *n, const ged_value_t *value) {
  return value && onnx_ok(n) && ged_type_elements(&value->type) != 0 && runtime_source(n, value);
}

bool onnx_try_fold(onnx_node_t *n, ged_value_t *value) {
  if (!value || !onnx_ok(n)) return false;
  const ged_value_t *blocker;
  if (!value->data && !runtime_source(n, value))
    ged_status_free(ged_fold_value(n->b->graph, value, &blocker));
  return value->data;
}

const void *onnx_known(onnx_node_t *n, ged_value_t *value) {
  if (!value || !onnx_ok(n)) return NULL;
  if (value->data) return value->data;
  if (ged_type_elements(&value->type) == 0) return "";
  const ged_value_t *source = runtime_source(n, value);
  if (!source) ged_builder_accept(n->b, ged_fold_value(n->b->graph, value, &source));
  if (!source) return value->data;
  const ged_node_t *origin = source->producer;
  return onnx_unsupported(
      n, "\"%s\" must be known at compile time, and it depends on the %s \"%s\"%s",
      value->name ? value->name : value->producer->origin.name, onnx_source_kind(origin),
      origin->origin.name,
      origin->op == GED_OP_WEIGHT ? ", which is too large or whose file is missing" : "");
}

/* The data of a value that is short enough to be a list. */
static const void *known_list(onnx_node_t *n, ged_value_t *value, size_t *out_count) {
  if (!value) return NULL;
  *out_count = (size_t)ged_type_elements(&value->type);
  if (*out_count <= MAX_LIST || !ged_type_known(&value->type)) return onnx_known(n, value);
  return onnx_fail(n, "an operand of %s is too long to be a list", TYPE_TEXT(n, value));
}

onnx_ints_t onnx_known_ints(onnx_node_t *n, ged_value_t *value) {
  if (value && ged_dtype_in(value->type.dtype, GED_FLOATS))
    onnx_fail(n, "\"%s\" is %s, and must hold integers", value->name ? value->name : "an operand",
              TYPE_TEXT(n, value));
  size_t count;
  const void *data = known_list(n, value, &count);
  if (!data) return (onnx_ints_t){0};
  if (value->type.dtype == GED_I64 && count) return (onnx_ints_t){data, count, true};
  int64_t *ints = GED_NEW(n->importer->scratch, int64_t, count);
  for (size_t i = 0; i < count; i++) ints[i] = ged_get_int(value->type.dtype, data, (int64_t)i);
  return (onnx_ints_t){ints, count, true};
}

onnx_reals_t onnx_known_reals(onnx_node_t *n, ged_value_t *value) {
  size_t count;
  const void *data = known_list(n, value, &count);
  if (!data) return (onnx_reals_t){0};
  double *reals = GED_NEW(n->importer->scratch, double, count);
  for (size_t i = 0; i < count; i++) reals[i] = ged_get_real(value->type.dtype, data, (int64_t)i);
  return (onnx_reals_t){reals, count};
}

int64_t onnx_known_int(onnx_node_t *n, ged_value_t *value, int64_t fallback) {
  if (value && ged_type_elements(&value->type) != 1)
    onnx_fail(n, "\"%s\" is %s, and must have one element",
              value->name ? value->name : "an operand", TYPE_TEXT(n, value));
  const void *data = onnx_known(n, value);
  return data ? ged_get_int(value->type.dtype, data, 0) : fallback;
}

bool onnx_check_range(onnx_node_t *n, const char *what, int64_t value, int64_t least,
                      int64_t most) {
  if (value < least || value > most)
    onnx_fail(n, "%s is %" PRId64 ", outside %" PRId64 " to %" PRId64, what, value, least, most);
  return onnx_ok(n);
}

bool onnx_check_count(onnx_node_t *n, const char *what, size_t count, size_t expected) {
  if (count != expected) onnx_fail(n, "%s has %zu entries, and needs %zu", what, count, expected);
  return onnx_ok(n);
}

bool onnx_check_rank(onnx_node_t *n, const char *what, const ged_value_t *value, int least,
                     int most) {
  if (!onnx_ok(n)) return false;
  if (value->type.rank >= least && value->type.rank <= most) return true;
  if (least == most)
    onnx_fail(n, "%s is %s, and needs rank %d", what, TYPE_TEXT(n, value), least);
  else
    onnx_fail(n, "%s is %s, and needs rank %d to %d", what, TYPE_TEXT(n, value), least, most);
  return false;
}

int onnx_axis(onnx_node_t *n, int64_t axis, int rank) {
  if (axis >= -rank && axis < rank) return (int)(axis < 0 ? axis + rank : axis);
  onnx_fail(n, "axis %" PRId64 " is out of range for rank %d", axis, rank);
  return 0;
}

onnx_axes_t onnx_axes(onnx_node_t *n, onnx_ints_t axes, int rank) {
  onnx_axes_t set = 0;
  for (size_t i = 0; i < axes.count; i++) set |= 1U << onnx_axis(n, axes.data[i], rank);
  return onnx_ok(n) ? set : 0;
}

bool onnx_axis_list(onnx_node_t *n, onnx_ints_t axes, size_t count, int rank, int *out) {
  if (count > (size_t)rank) onnx_fail(n, "it names %zu axes of a tensor of rank %d", count, rank);
  if (axes.given) onnx_check_count(n, "axes", axes.count, count);
  onnx_axes_t seen = 0;
  for (size_t i = 0; i < count && onnx_ok(n); i++) {
    out[i] = axes.given ? onnx_axis(n, axes.data[i], rank) : (int)i;
    if (seen >> out[i] & 1) onnx_fail(n, "axis %d is named twice", out[i]);
    seen |= 1U << out[i];
  }
  return onnx_ok(n);
}

const char *onnx_ints_text(onnx_node_t *n, onnx_ints_t list) {
  ged_arena_t *arena = n->importer->scratch;
  const char *text = "";
  for (size_t i = 0; i < list.count && i < GED_MAX_RANK; i++)
    text = ged_arena_printf(arena, "%s%s%" PRId64, text, i ? "," : "", list.data[i]);
  return ged_arena_printf(arena, "[%s%s]", text, list.count > GED_MAX_RANK ? ",..." : "");
}
