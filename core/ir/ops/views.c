/* Ops that only change how their input's elements are addressed. */
#include <inttypes.h>

#include "core/ir/ops/rules.h"

static ged_status_t refuse_shape(const ged_call_t *call, const char *verb, const ged_type_t *to) {
  return ged_invalid("cannot %s %s to %s", verb, ged_type_text(call->dims, call->inputs[0]).text,
                     ged_type_text(call->dims, to).text);
}

ged_status_t ged_infer_reshape(const ged_call_t *call, ged_type_t *results) {
  const ged_type_t *x = call->inputs[0];
  GED_TRY(ged_take_shape(call, 0, results));
  if (!ged_need_equal(call, ged_type_count(call->dims, x), ged_type_count(call->dims, results)))
    return refuse_shape(call, "reshape", results);
  return GED_OK;
}

/* Walks both shapes from the innermost axis. The input is consumed in runs of evenly spaced
 * elements, and each new axis must fall within one run. */
static bool regroup_axes(ged_dim_table_t *t, const ged_type_t *x, const ged_layout_t *input,
                         const ged_type_t *result, ged_dim_t *strides) {
  ged_dim_t run = 1, stride = 1, rest;
  for (int axis = result->rank - 1, from = x->rank - 1; axis >= 0; axis--, run = rest) {
    for (; !ged_dim_divides(t, run, result->dims[axis], &rest); from--) {
      if (from < 0) return false;
      if (x->dims[from] == 1) continue;
      if (run == 1) stride = input->strides[from];
      if (input->strides[from] != ged_dim_mul(t, stride, run)) return false;
      run = ged_dim_mul(t, run, x->dims[from]);
    }
    strides[axis] = stride;
    stride = ged_dim_mul(t, stride, result->dims[axis]);
  }
  return true;
}

bool ged_view_reshape(const ged_call_t *call, const ged_type_t *result, const ged_layout_t *input,
                      ged_layout_t *out) {
  const ged_type_t *x = call->inputs[0];
  bool empty = ged_type_elements(x) == 0 || ged_type_elements(result) == 0;
  *out = (ged_layout_t){input->offset};
  if (!empty && regroup_axes(call->dims, x, input, result, out->strides)) return true;
  *out = ged_layout_row_major(call->dims, result);
  out->offset = input->offset;
  return empty || ged_is_row_major(call->dims, x, input);
}

ged_status_t ged_infer_transpose(const ged_call_t *call, ged_type_t *results) {
  const ged_type_t *x = call->inputs[0];
  GED_TRY(ged_need_count(call, 0, x->rank));
  GED_TRY(ged_need_range(call, 0, 0, x->rank - 1));
  unsigned seen = 0;
  for (int axis = 0; axis < x->rank; axis++) {
    int64_t from = call->attrs[0].ints[axis];
    if (seen >> from & 1) return ged_invalid("perm has axis %" PRId64 " twice", from);
    seen |= 1U << from;
    results->dims[axis] = x->dims[from];
  }
  return GED_OK;
}

bool ged_view_transpose(const ged_call_t *call, const ged_type_t *result, const ged_layout_t *input,
                        ged_layout_t *out) {
  *out = *input;
  for (int axis = 0; axis < result->rank; axis++)
    out->strides[axis] = input->strides[call->attrs[0].ints[axis]];
  return true;
}

/* Whether each element that a slice takes lies within an axis. */
static bool lies_within(const ged_call_t *call, int axis, ged_dim_t count) {
  ged_dim_table_t *t = call->dims;
  ged_dim_t start = call->attrs[GED_SLICE_STARTS].ints[axis];
  ged_dim_t step = count == 1 ? 1 : call->attrs[GED_SLICE_STEPS].ints[axis];
  ged_dim_t extent = call->inputs[0]->dims[axis];
  if (count == 0 || (start == 0 && step == 1 && count == extent)) return true;
  if (step == 0 || !(ged_dim_known(start) || ged_dim_entry(t, start)) ||
      !(ged_dim_known(step) || ged_dim_entry(t, step)))
    return false;
  ged_dim_t ends[] = {start, ged_dim_add(t, start, ged_dim_mul(t, ged_dim_sub(t, count, 1), step))};
  ged_dim_t takes_any = ged_dim_min(t, count, 1);
  for (int i = 0; i < 2; i++)
    if (!ged_need_at_most(call, 0, ged_dim_mul(t, ends[i], takes_any),
                          "it reads before an axis's start") ||
        !ged_need_at_most(call, ged_dim_mul(t, ged_dim_add(t, ends[i], 1), takes_any), extent,
                          "it reads past the end of an axis of extent {1}"))
      return false;
  return true;
}

ged_status_t ged_infer_slice(const ged_call_t *call, ged_type_t *results) {
  const ged_type_t *x = call->inputs[0];
  for (int attr = 0; attr <= GED_SLICE_SHAPE; attr++) GED_TRY(ged_need_count(call, attr, x->rank));
  GED_TRY(ged_take_shape(call, GED_SLICE_SHAPE, results));
  for (int axis = 0; axis < x->rank; axis++)
    if (!lies_within(call, axis, results->dims[axis]))
      return ged_invalid("%s elements from %s in steps of %s are not within axis %d of %s",
                         ged_dim_text(call->dims, results->dims[axis]).text,
                         ged_dim_text(call->dims, call->attrs[GED_SLICE_STARTS].ints[axis]).text,
                         ged_dim_text(call->dims, call->attrs[GED_SLICE_STEPS].ints[axis]).text,
                         axis, ged_type_text(call->dims, x).text);
  return GED_OK;
}

bool ged_view_slice(const ged_call_t *call, const ged_type_t *result, const ged_layout_t *input,
                    ged_layout_t *out) {
  *out = *input;
  if (ged_type_elements(result) == 0) return true;
  for (int axis = 0; axis < result->rank; axis++) {
    ged_dim_t start = call->attrs[GED_SLICE_STARTS].ints[axis], stride = input->strides[axis];
    out->offset = ged_dim_add(call->dims, out->offset, ged_dim_mul(call->dims, start, stride));
    if (result->dims[axis] != 1)
      out->strides[axis] = ged_dim_mul(call->dims, stride, call->attrs[GED_SLICE_STEPS].ints[axis]);
  }
  return true;
}

ged_status_t ged_infer_expand(const ged_call_t *call, ged_type_t *results) {
  GED_TRY(ged_take_shape(call, 0, results));
  const ged_type_t *x = call->inputs[0];
  bool fits = x->rank <= results->rank;
  for (int axis = 0; fits && axis < x->rank; axis++)
    fits = ged_dim_require(call->dims,
                           (ged_requirement_t){GED_BROADCASTS_TO, x->dims[axis],
                                               results->dims[results->rank - x->rank + axis]});
  return fits ? GED_OK : refuse_shape(call, "expand", results);
}

bool ged_view_expand(const ged_call_t *call, const ged_type_t *result, const ged_layout_t *input,
                     ged_layout_t *out) {
  const ged_type_t *x = call->inputs[0];
  *out = ged_layout_broadcast(x, input, result->rank);
  for (int axis = result->rank - x->rank, from = 0; from < x->rank; axis++, from++)
    if (x->dims[from] != result->dims[axis]) /* It repeats in the runs where its extent is 1. */
      out->strides[axis] =
          ged_dim_mul(call->dims, out->strides[axis], ged_dim_less(call->dims, 1, x->dims[from]));
  return true;
}
