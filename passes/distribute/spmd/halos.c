/* Partitions ops whose windows cross the split axis, such as a convolution of an image that is
 * split by height. A rank fetches from its neighbours the *halo*, the further rows that its share
 * of the result depends on, and applies the op with padding only where its rows meet the image's
 * edge. A resize gathers rows by a table, whose entries are its windows. */
#include "passes/distribute/spmd/partitioner.h"

typedef struct {
  ged_partitioner_t *s;
  ged_dim_table_t *dims;
  const ged_node_t *node;
  int axis;
  /* Window i covers `span` rows from row i * stride - before on. */
  int64_t stride, span, before;
  ged_attr_t attrs[GED_MAX_ATTRS]; /* The node's, to be changed for this rank. */
} window_op_t;

static int64_t window_attr(const window_op_t *w, int attr) {
  return w->node->attrs[attr].ints[w->axis - 2];
}

static void read_window(window_op_t *w) {
  const ged_node_t *node = w->node;
  w->stride = w->span = 1;
  if (node->op == GED_OP_PAD) {
    w->before = node->attrs[GED_PAD_BEFORE].ints[w->axis];
  } else if (node->op == GED_OP_SLICE) {
    w->before = -node->attrs[GED_SLICE_STARTS].ints[w->axis];
    w->stride = node->attrs[GED_SLICE_STEPS].ints[w->axis];
  } else {
    bool has_filter = node->op == GED_OP_CONV || node->op == GED_OP_CONV_TRANSPOSE;
    int64_t size = has_filter ? ged_input(node, 1)->type.dims[w->axis]
                   : node->op == GED_OP_CONV_FILTER_GRADIENT ? node->outputs->type.dims[w->axis]
                                                             : window_attr(w, GED_WINDOW_KERNEL);
    w->before = window_attr(w, GED_WINDOW_BEFORE);
    w->stride = window_attr(w, GED_WINDOW_STRIDES);
    w->span = (size - 1) * window_attr(w, GED_WINDOW_DILATIONS) + 1;
  }
}

static void set_attr(window_op_t *w, int attr, ged_dim_t value) {
  ged_attr_t *list = &w->attrs[attr];
  int64_t *ints = ged_arena_copy(w->s->scratch, list->ints, (size_t)list->count * sizeof *ints);
  ints[w->axis - (w->node->outputs->type.rank - list->count)] = value;
  list->ints = ints;
}

static void set_pads(window_op_t *w, ged_dim_t before, ged_dim_t after) {
  int first = w->node->op == GED_OP_PAD ? GED_PAD_BEFORE : GED_WINDOW_BEFORE;
  set_attr(w, first, before);
  set_attr(w, first + 1, after);
}

/* From some windows to the rows that they cover. */
static ged_reach_t covered(const window_op_t *w) {
  return (ged_reach_t){w->stride, -w->before, w->span - w->stride - w->before, 1};
}

/* From some rows to the windows that cover them; or, in a gap, to the one before. */
static ged_reach_t covering(const window_op_t *w) {
  int64_t back = w->span > w->stride ? w->span - w->stride : 0;
  return (ged_reach_t){1, w->before - back, w->before - 1 + w->stride, w->stride};
}

static ged_band_t fetch_band(window_op_t *w, size_t input, ged_dim_t target, ged_reach_t reach) {
  return ged_fetch_band(w->s, ged_resharded_input(w->s, w->node, input),
                        &w->s->propagation->nodes[w->node->id].input_shardings[input], target,
                        reach);
}

static ged_rows_t working_share(const window_op_t *w, ged_dim_t extent) {
  return ged_working_rows(w->dims, extent, w->s->ranks, w->s->rank);
}

/* How many of `rows` lie before a band that lies within them or is empty, and how many after it. */
static void find_margins(const window_op_t *w, ged_rows_t band, ged_rows_t rows, ged_dim_t *before,
                         ged_dim_t *after) {
  ged_dim_table_t *t = w->dims;
  ged_dim_t spare = ged_dim_sub(t, ged_rows_count(t, rows), ged_rows_count(t, band));
  *before = ged_dim_min(t, ged_dim_max(t, ged_dim_sub(t, band.first, rows.first), 0), spare);
  *after = ged_dim_sub(t, spare, *before);
}

/* The part of a band that some windows cover. The rest of what they cover becomes the padding. */
static ged_band_t under_windows(window_op_t *w, ged_band_t band, ged_rows_t windows) {
  ged_reach_t reach = covered(w);
  ged_rows_t rows = ged_reached(w->dims, &reach, windows);
  ged_dim_t before, after;
  band = ged_narrow_band(w->s, band, rows);
  find_margins(w, band.rows, rows, &before, &after);
  if (w->node->op != GED_OP_SLICE) set_pads(w, before, after);
  return band;
}

/* Exactly these rows, with zeros where the band has none. */
static ged_value_t *fit(window_op_t *w, ged_band_t band, ged_rows_t rows) {
  band = ged_narrow_band(w->s, band, rows);
  if (!band.value) return NULL;
  ged_type_t type = band.value->type;
  ged_dim_t before[GED_MAX_RANK] = {0}, after[GED_MAX_RANK] = {0};
  find_margins(w, band.rows, rows, &before[w->axis], &after[w->axis]);
  ged_value_t *inputs[] = {band.value, ged_emit_scalar(w->s->b, type.dtype, 0)};
  ged_value_t *padded =
      ged_emit(w->s->b, GED_OP_PAD, inputs, 2,
               (ged_attr_t[]){GED_INTS(before, type.rank), GED_INTS(after, type.rank)});
  type.dims[w->axis] = ged_rows_count(w->dims, rows);
  return ged_emit_reshape(w->s->b, padded, type.dims, (size_t)type.rank);
}

/* This rank's share of the result, from rows that start at `first` and include it. */
static ged_value_t *own_rows(window_op_t *w, ged_value_t *result, ged_dim_t first) {
  ged_dim_t extent = w->node->outputs->type.dims[w->axis];
  ged_dim_t start = ged_dim_sub(w->dims, working_share(w, extent).first, first);
  return ged_emit_slice(w->s->b, result, w->axis, start, 1,
                        ged_rows_count(w->dims, ged_own_share(w->s, extent)));
}

static ged_value_t *apply(window_op_t *w, ged_value_t *first, ged_value_t *second) {
  return ged_emit(w->s->b, w->node->op, (ged_value_t *[]){first, second}, w->node->input_count,
                  w->attrs);
}

static ged_value_t *split_forward(window_op_t *w) {
  const ged_node_t *node = w->node;
  ged_dim_t extent = node->outputs->type.dims[w->axis];
  ged_rows_t windows = working_share(w, extent);
  ged_band_t x = under_windows(w, fetch_band(w, 0, extent, covered(w)), windows);
  if (node->op == GED_OP_SLICE) {
    set_attr(w, GED_SLICE_STARTS, 0);
    set_attr(w, GED_SLICE_SHAPE, ged_rows_count(w->dims, windows));
  }
  ged_value_t *other = node->input_count > 1 ? ged_resharded_input(w->s, node, 1) : NULL;
  return own_rows(w, apply(w, x.value, other), windows.first);
}

static ged_value_t *split_filter_gradient(window_op_t *w) {
  ged_dim_t extent = ged_input(w->node, 0)->type.dims[w->axis];
  ged_rows_t windows = working_share(w, extent);
  ged_band_t dy = {ged_resharded_input(w->s, w->node, 0), w->axis, ged_own_share(w->s, extent)};
  ged_value_t *weights = fit(w, dy, windows);
  return apply(w, weights, under_windows(w, fetch_band(w, 1, extent, covered(w)), windows).value);
}

/* Pads crop. More than a window's span is left to a slice, since libraries have no kernel for it.
 */
static ged_value_t *split_transposed(window_op_t *w) {
  ged_dim_table_t *t = w->dims;
  ged_dim_t extent = w->node->outputs->type.dims[w->axis];
  ged_band_t x = fetch_band(w, 0, extent, covering(w));
  ged_reach_t reach = covered(w);
  ged_rows_t made = ged_reached(t, &reach, x.rows), wanted = working_share(w, extent);
  ged_dim_t before = ged_dim_min(t, ged_dim_sub(t, wanted.first, made.first), w->span - 1);
  set_pads(w, before, ged_dim_min(t, ged_dim_sub(t, made.end, wanted.end), w->span - 1));
  return own_rows(w, apply(w, x.value, ged_resharded_input(w->s, w->node, 1)),
                  ged_dim_add(t, made.first, before));
}

/* Each window that touches the share is needed whole, to find its maximum. */
static ged_value_t *split_pool_gradient(window_op_t *w) {
  ged_dim_t extent = w->node->outputs->type.dims[w->axis];
  ged_reach_t back = covering(w);
  ged_halo_t touching = {ged_input(w->node, 0)->type.dims[w->axis], extent, back, w->s->ranks};
  ged_rows_t windows = ged_halo_rows(w->dims, &touching, w->s->rank);
  ged_value_t *dy = fit(w, fetch_band(w, 0, extent, back), windows);
  int64_t margin = w->span + w->stride + w->before;
  ged_band_t x =
      under_windows(w, fetch_band(w, 1, extent, (ged_reach_t){1, -margin, margin, 1}), windows);
  x.value = apply(w, dy, x.value);
  return fit(w, x, ged_own_share(w->s, extent));
}

bool ged_table_reach(const ged_node_t *gather, ged_reach_t *out) {
  enum { MAX_ROWS = 1 << 20, NEAR = 4 };
  const ged_value_t *table = ged_input(gather, 1);
  ged_dim_t extent = ged_input(gather, 0)->type.dims[ged_attr_int(gather, 0)];
  if (!table->data || !table->type.rank || !ged_dim_known(extent)) return false;
  int64_t rows = table->type.dims[0], count = ged_type_elements(&table->type);
  if (rows < 2 || rows > MAX_ROWS || extent > MAX_ROWS) return false;
  *out = (ged_reach_t){extent, INT64_MAX, INT64_MIN, rows};
  for (int64_t i = 0; i < count; i++) {
    int64_t row = i / (count / rows), index = ged_get_int(table->type.dtype, table->data, i);
    if (index < 0 || index >= extent) return false;
    int64_t shift = (index + 1) * rows - row * extent;
    out->first_shift = ged_min(out->first_shift, shift - 1);
    out->end_shift = ged_max(out->end_shift, shift - extent);
  }
  return (out->end_shift - out->first_shift) / rows <= extent / 2 + NEAR;
}

/* The rank's rows of the table then count from the start of its band. */
static ged_value_t *split_gather(window_op_t *w) {
  ged_builder_t *b = w->s->b;
  ged_dim_t extent = w->node->outputs->type.dims[w->axis];
  ged_rows_t rows = working_share(w, extent);
  ged_reach_t reach;
  ged_table_reach(w->node, &reach);
  ged_band_t x = fetch_band(w, 0, extent, reach);
  ged_value_t *table = ged_emit_slice(b, ged_resharded_input(w->s, w->node, 1), 0, rows.first, 1,
                                      ged_rows_count(w->dims, rows));
  table = ged_emit_binary(b, GED_OP_SUB, ged_emit_cast(b, table, GED_I64),
                          ged_emit_extents(b, &x.rows.first, 1));
  return own_rows(w, apply(w, x.value, table), rows.first);
}

ged_value_t *ged_partition_window(ged_partitioner_t *s, const ged_node_t *node) {
  window_op_t w = {s, s->dims, node, s->propagation->nodes[node->id].axis};
  memcpy(w.attrs, node->attrs, (size_t)ged_op_attr_count(node->op) * sizeof *w.attrs);
  if (node->op == GED_OP_GATHER) return split_gather(&w);
  read_window(&w);
  if (node->op == GED_OP_CONV_FILTER_GRADIENT) return split_filter_gradient(&w);
  if (node->op == GED_OP_CONV_TRANSPOSE) return split_transposed(&w);
  return node->op == GED_OP_MAX_POOL_GRADIENT ? split_pool_gradient(&w) : split_forward(&w);
}
