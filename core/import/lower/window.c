#include "core/import/lower/window.h"

void window_take_list(import_node_t *n, const char *name, import_ints_t list, int count,
                      int64_t least, int64_t most, int64_t *out) {
  bool given = list.count && import_check_count(n, name, list.count, (size_t)count);
  for (int i = 0; i < count; i++)
    out[i] = given && import_check_range(n, name, list.data[i], least, most) ? list.data[i] : least;
}

void window_take_spacing(import_node_t *n, const window_lists_t *lists, window_t *w) {
  int64_t pads[2 * MAX_SPATIAL];
  window_take_list(n, "strides", lists->strides, w->count, 1, MAX_STEP, w->strides);
  window_take_list(n, "dilations", lists->dilations, w->count, 1, MAX_STEP, w->dilations);
  window_take_list(n, "pads", lists->pads, 2 * w->count, 0, INT32_MAX, pads);
  for (int i = 0; i < w->count; i++) {
    w->before[i] = pads[i];
    w->after[i] = pads[w->count + i];
    if (w->auto_pad != PAD_EXPLICIT && (w->before[i] || w->after[i]))
      import_fail(n, "it has both auto_pad and pads");
  }
}

bool window_make(import_node_t *n, const window_lists_t *lists, const ged_value_t *x,
                 const ged_value_t *weights, window_t *w) {
  if (!import_check_rank(n, "X", x, 3, 2 + MAX_SPATIAL)) return false;
  if (weights && !import_check_rank(n, "W", weights, rank_of(x), rank_of(x))) return false;
  *w = (window_t){rank_of(x) - 2, lists->auto_pad, x->type.dims + 2};
  window_take_spacing(n, lists, w);
  window_take_list(n, "kernel_shape", lists->kernel_shape, w->count, 1, INT32_MAX, w->kernel);
  bool has_kernel = lists->kernel_shape.count;
  if (!weights && !has_kernel) import_fail(n, "attribute kernel_shape is required");
  for (int i = 0; weights && i < w->count; i++) {
    if (!import_check_fixed(n, "the kernel's extent", extent(weights, 2 + i))) return false;
    if (has_kernel && w->kernel[i] != extent(weights, 2 + i))
      import_fail(n, "kernel_shape differs from that of W, %s", TYPE_TEXT(n, weights));
    w->kernel[i] = extent(weights, 2 + i);
  }
  return import_ok(n);
}

int64_t window_reach(const window_t *w, int i) { return (w->kernel[i] - 1) * w->dilations[i] + 1; }

void window_share_padding(import_node_t *n, window_t *w, int i, ged_dim_t total) {
  ged_dim_t half = dim_div(n, total, 2), rest = dim_sub(n, total, half);
  w->before[i] = w->auto_pad == PAD_SAME_UPPER ? half : rest;
  w->after[i] = w->auto_pad == PAD_SAME_UPPER ? rest : half;
}

/* How far a window at `start` reaches past `end`. */
static ged_dim_t overhang(import_node_t *n, const window_t *w, int i, ged_dim_t start,
                          ged_dim_t end) {
  return dim_max(n, dim_sub(n, dim_add(n, start, window_reach(w, i)), end), 0);
}

void window_auto_pad(import_node_t *n, window_t *w) {
  for (int i = 0; i < w->count && w->auto_pad >= PAD_SAME_UPPER; i++) {
    ged_dim_t moves = dim_div(n, dim_sub(n, w->input[i], 1), w->strides[i]);
    window_share_padding(n, w, i, overhang(n, w, i, dim_mul(n, moves, w->strides[i]), w->input[i]));
  }
}

ged_value_t *window_emit(import_node_t *n, ged_opcode_t op, ged_value_t *const *inputs,
                         const window_t *w, ged_attr_t last) {
  ged_attr_t attrs[] = {GED_INTS(w->strides, w->count), GED_INTS(w->dilations, w->count),
                        GED_INTS(w->before, w->count), GED_INTS(w->after, w->count), last};
  return ged_emit(n->b, op, inputs, (size_t)ged_ops[op].input_count, attrs);
}

ged_value_t *window_convolve(import_node_t *n, ged_value_t *x, ged_value_t *weights,
                             ged_value_t *bias, window_t w, int64_t groups) {
  window_auto_pad(n, &w);
  ged_value_t *y = window_emit(n, GED_OP_CONV, (ged_value_t *[]){x, weights}, &w, GED_INT(groups));
  return bias ? add(n, y, emit_per_index(n, "the bias", bias, y, 1)) : y;
}

window_t window_round_up(import_node_t *n, window_t w) {
  if (!w.ceil_mode) return w;
  for (int i = 0; i < w.count; i++) {
    ged_dim_t stride = w.strides[i], end = dim_add(n, w.before[i], w.input[i]);
    ged_dim_t room = dim_sub(n, dim_add(n, end, w.after[i]), window_reach(&w, i));
    ged_dim_t last = dim_mul(n, dim_ceil_div(n, room, stride), stride); /* The last one's start. */
    if (ged_dim_most(dim_table(n), w.after[i]) + stride > window_reach(&w, i))
      last = dim_select(n, dim_less(n, last, end), last, dim_sub(n, last, stride));
    w.after[i] = overhang(n, &w, i, last, end);
  }
  return w;
}

/* How many elements of the windows at `starts` lie before `end`, along axis i. */
static ged_value_t *taps_before(import_node_t *n, const window_t *w, int i, ged_value_t *starts,
                                ged_dim_t end) {
  ged_value_t *last = emit_dim_value(n, dim_add(n, end, w->dilations[i] - 1), GED_I64);
  ged_value_t *taps = with(n, GED_OP_DIV, sub(n, last, starts), (double)w->dilations[i]);
  return clip(n, taps, 0, (double)w->kernel[i]);
}

ged_value_t *window_counts(import_node_t *n, const window_t *w, const ged_value_t *y, bool padded) {
  ged_value_t *product = NULL;
  for (int i = 0; i < w->count && y; i++) {
    ged_value_t *starts = emit_iota(n, extent(y, 2 + i), 2 + i, rank_of(y));
    starts = scaled(n, starts, (double)w->strides[i]);
    ged_dim_t end = dim_add(n, dim_add(n, w->before[i], w->input[i]), padded ? w->after[i] : 0);
    ged_value_t *count = taps_before(n, w, i, starts, end);
    if (!padded) count = sub(n, count, taps_before(n, w, i, starts, w->before[i]));
    count = cast(n, count, dtype_of(y));
    product = i ? mul(n, product, count) : count;
  }
  return product;
}
