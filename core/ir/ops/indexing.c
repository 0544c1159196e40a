/* Ops that move elements: joining, padding, gathering and scattering. */
#include "core/ir/ops/rules.h"

ged_status_t ged_infer_concat(const ged_call_t *call, ged_type_t *results) {
  int64_t axis = call->attrs[0].ints[0];
  GED_TRY(ged_need_axis(results, axis));
  for (size_t i = 1; i < call->input_count; i++) {
    ged_type_t part = *call->inputs[i];
    ged_dim_t extent = part.dims[axis];
    part.dims[axis] = results->dims[axis];
    if (!ged_need_type(call, &part, results))
      return ged_invalid("input %zu, %s, cannot join %s on axis %d", i,
                         ged_type_text(call->dims, call->inputs[i]).text,
                         ged_type_text(call->dims, call->inputs[0]).text, (int)axis);
    results->dims[axis] = ged_dim_add(call->dims, results->dims[axis], extent);
  }
  return GED_OK;
}

ged_status_t ged_infer_pad(const ged_call_t *call, ged_type_t *results) {
  GED_TRY(ged_need_same_dtype(call, 0, 1));
  if (call->inputs[1]->rank != 0) return ged_refuse_inputs(call, "the filling must be a scalar");
  for (int attr = GED_PAD_BEFORE; attr <= GED_PAD_AFTER; attr++) {
    GED_TRY(ged_need_count(call, attr, results->rank));
    GED_TRY(ged_need_extents(call, attr));
    for (int axis = 0; axis < results->rank; axis++)
      results->dims[axis] =
          ged_dim_add(call->dims, results->dims[axis], call->attrs[attr].ints[axis]);
  }
  return GED_OK;
}

ged_status_t ged_infer_extents(const ged_call_t *call, ged_type_t *results) {
  *results = (ged_type_t){GED_I64, 1, {call->attrs[0].count}};
  return GED_OK;
}

ged_status_t ged_infer_iota(const ged_call_t *call, ged_type_t *results) {
  results->dtype = GED_I64;
  return ged_take_shape(call, 0, results);
}

static ged_status_t need_indices(const ged_call_t *call) {
  ged_dtype_t dtype = call->inputs[1]->dtype;
  if (dtype == GED_I32 || dtype == GED_I64) return GED_OK;
  return ged_refuse_inputs(call, "the indices must be i32 or i64");
}

static ged_status_t append_axes(ged_type_t *result, const ged_type_t *from, int first, int end) {
  if (result->rank + end - first > GED_MAX_RANK)
    return ged_error(GED_UNIMPLEMENTED, "the result's rank is past the limit of %d", GED_MAX_RANK);
  for (int axis = first; axis < end; axis++) result->dims[result->rank++] = from->dims[axis];
  return GED_OK;
}

ged_status_t ged_infer_gather(const ged_call_t *call, ged_type_t *results) {
  const ged_type_t *data = call->inputs[0], *indices = call->inputs[1];
  GED_TRY(need_indices(call));
  GED_TRY(ged_need_axis(data, call->attrs[0].ints[0]));
  int axis = (int)call->attrs[0].ints[0];
  results->rank = axis;
  GED_TRY(append_axes(results, indices, 0, indices->rank));
  return append_axes(results, data, axis + 1, data->rank);
}

/* The type that indices of single elements along `axis` select. */
static ged_status_t select_elements(const ged_call_t *call, int64_t axis, ged_type_t *selected) {
  const ged_type_t *data = call->inputs[0], *indices = call->inputs[1];
  GED_TRY(need_indices(call));
  GED_TRY(ged_need_axis(data, axis));
  if (indices->rank != data->rank) return ged_refuse_inputs(call, "the ranks differ");
  for (int i = 0; i < data->rank; i++)
    if (i != axis && !ged_need_at_most(call, indices->dims[i], data->dims[i],
                                       "the indices' extent {0} is past the data's {1}"))
      return ged_refuse_inputs(call, "the indices reach past the data");
  *selected = *indices;
  selected->dtype = data->dtype;
  return GED_OK;
}

/* The type that tuples of indices select. */
static ged_status_t select_slices(const ged_call_t *call, int64_t batch, ged_type_t *selected) {
  const ged_type_t *data = call->inputs[0], *indices = call->inputs[1];
  GED_TRY(need_indices(call));
  bool matches = batch >= 0 && batch < indices->rank && batch <= data->rank;
  for (int axis = 0; matches && axis < batch; axis++)
    matches = ged_need_equal(call, data->dims[axis], indices->dims[axis]);
  if (!matches) return ged_refuse_inputs(call, "the batch axes do not match");
  ged_dim_t depth = indices->dims[indices->rank - 1];
  if (!ged_dim_known(depth)) return ged_refuse_inputs(call, "the tuples' length must be known");
  if (depth > data->rank - batch)
    return ged_refuse_inputs(call, "the tuples of indices are longer than the data's rank");
  *selected = *indices;
  selected->dtype = data->dtype;
  selected->rank--;
  return append_axes(selected, data, (int)(batch + depth), data->rank);
}

ged_status_t ged_infer_gather_elements(const ged_call_t *call, ged_type_t *results) {
  return select_elements(call, call->attrs[0].ints[0], results);
}

ged_status_t ged_infer_gather_nd(const ged_call_t *call, ged_type_t *results) {
  return select_slices(call, call->attrs[0].ints[0], results);
}

static ged_status_t check_updates(const ged_call_t *call, const ged_type_t *selected) {
  GED_TRY(ged_need_range(call, GED_SCATTER_REDUCTION, GED_SCATTER_ASSIGN, GED_SCATTER_MIN));
  if (ged_need_type(call, call->inputs[2], selected)) return GED_OK;
  return ged_refuse_inputs(call, "the updates are not what the indices select");
}

ged_status_t ged_infer_scatter_elements(const ged_call_t *call, ged_type_t *results) {
  ged_type_t selected = *results;
  GED_TRY(select_elements(call, call->attrs[GED_SCATTER_AXIS].ints[0], &selected));
  return check_updates(call, &selected);
}

/* Only the indices cost arithmetic. The slices that they select move at the rate of memory. */
double ged_flops_scatter_nd(const ged_call_t *call, const ged_type_t *result) {
  (void)result;
  return (double)ged_type_elements(call->inputs[1]);
}

ged_status_t ged_infer_scatter_nd(const ged_call_t *call, ged_type_t *results) {
  ged_type_t selected = *results;
  GED_TRY(select_slices(call, 0, &selected));
  return check_updates(call, &selected);
}
