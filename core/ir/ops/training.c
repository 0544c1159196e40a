/* Statistics, the loss, gradients of windows and random numbers. */
#include "core/ir/ops/rules.h"

ged_status_t ged_infer_covariance(const ged_call_t *call, ged_type_t *results) {
  if (!ged_need_type(call, call->inputs[0], call->inputs[1]))
    return ged_refuse_inputs(call, "the types differ");
  GED_TRY(ged_infer_reduce(call, results));
  results[1] = results[2] = results[0];
  return GED_OK;
}

ged_dim_t ged_covariance_runs(ged_dim_table_t *dims, ged_dim_t count) {
  enum { LEAST_LENGTH = 64, MOST_RUNS = 16 };
  return ged_dim_min(dims, ged_dim_max(dims, ged_dim_div(dims, count, LEAST_LENGTH), 1), MOST_RUNS);
}

ged_dim_t ged_workspace_covariance(const ged_call_t *call) {
  ged_type_t kept = *call->inputs[0];
  ged_dim_t count = 1;
  for (int i = 0; i < call->attrs[0].count; i++) {
    count = ged_dim_mul(call->dims, count, kept.dims[call->attrs[0].ints[i]]);
    kept.dims[call->attrs[0].ints[i]] = 1;
  }
  ged_dim_t factors[] = {ged_type_count(call->dims, &kept), ged_covariance_runs(call->dims, count),
                         3 * sizeof(double)};
  return ged_dim_product(call->dims, factors, GED_COUNT(factors));
}

ged_status_t ged_infer_softmax_gradient(const ged_call_t *call, ged_type_t *results) {
  if (!ged_need_type(call, call->inputs[0], call->inputs[1]))
    return ged_refuse_inputs(call, "the types differ");
  return ged_infer_along_axis(call, results);
}

ged_status_t ged_infer_cross_entropy(const ged_call_t *call, ged_type_t *results) {
  const ged_type_t *labels = call->inputs[1];
  if (results->rank != 2 || labels->rank != 1 ||
      !ged_need_equal(call, labels->dims[0], results->dims[0]))
    return ged_refuse_inputs(call, "the logits must be [N, C] and the labels [N]");
  if (!ged_dtype_in(labels->dtype, GED_INTEGERS))
    return ged_refuse_inputs(call, "the labels must be integers");
  results->rank = 1;
  results[1] = results[0];
  return GED_OK;
}

ged_status_t ged_infer_random(const ged_call_t *call, ged_type_t *results) {
  if (!ged_same_type(call->inputs[0], &(ged_type_t){GED_I64, 1, {2}}))
    return ged_refuse_inputs(call, "the key must be i64[2]");
  GED_TRY(ged_need_range(call, GED_RANDOM_STREAM, 0, GED_RANDOM_STREAMS - 1));
  results->dtype = GED_F32;
  return ged_take_shape(call, GED_RANDOM_SHAPE, results);
}

ged_status_t ged_infer_random_part(const ged_call_t *call, ged_type_t *results) {
  const ged_attr_t *runs = &call->attrs[GED_RANDOM_RUN];
  const ged_type_t *first = call->inputs[1];
  if (first->dtype != GED_I64 || first->rank > 1 || runs->count == 0 ||
      ged_type_elements(first) != runs->count)
    return ged_refuse_inputs(call, "it needs a first index of i64 for each run");
  GED_TRY(ged_need_count(call, GED_RANDOM_PERIOD, runs->count));
  GED_TRY(ged_need_extents(call, GED_RANDOM_RUN));
  GED_TRY(ged_need_extents(call, GED_RANDOM_PERIOD));
  GED_TRY(ged_infer_random(call, results));
  for (int i = 0; i < runs->count; i++)
    if (runs->ints[i] == 0 && ged_type_elements(results)) return ged_invalid("the run is empty");
  return GED_OK;
}

/* Checks that a gradient's first input is of the type that the forward op gives. */
static ged_status_t check_against(const ged_call_t *call, const ged_call_t *forward) {
  ged_type_t y;
  GED_TRY(ged_op_infer(forward, &y));
  if (ged_need_type(call, &y, call->inputs[0])) return GED_OK;
  return ged_invalid("dy is %s, and the forward operator gives %s",
                     ged_type_text(call->dims, call->inputs[0]).text,
                     ged_type_text(call->dims, &y).text);
}

ged_status_t ged_infer_filter_gradient(const ged_call_t *call, ged_type_t *results) {
  const ged_type_t *x = call->inputs[1];
  const ged_attr_t *filter = &call->attrs[GED_WINDOW_FILTER];
  GED_TRY(ged_type_make(x->dtype, filter->ints, (size_t)filter->count, results));
  if (x->rank < 2 || results->rank < 2 || results->dims[1] == 0 || !ged_dim_known(x->dims[1]))
    return ged_refuse_inputs(call, "the image and the filter need channels, of known number");
  int64_t groups = x->dims[1] / results->dims[1];
  ged_attr_t attrs[GED_MAX_ATTRS];
  memcpy(attrs, call->attrs, GED_WINDOW_GROUPS * sizeof *attrs);
  attrs[GED_WINDOW_GROUPS] = GED_INTS(&groups, 1);
  const ged_type_t *inputs[] = {x, results};
  return check_against(call, &(ged_call_t){GED_OP_CONV, inputs, 2, attrs, call->dims});
}

ged_status_t ged_infer_pool_gradient(const ged_call_t *call, ged_type_t *results) {
  *results = *call->inputs[1];
  return check_against(
      call, &(ged_call_t){GED_OP_MAX_POOL, call->inputs + 1, 1, call->attrs, call->dims});
}

double ged_flops_filter_gradient(const ged_call_t *call, const ged_type_t *result) {
  return 2.0 * (double)ged_type_elements(call->inputs[0]) *
         (double)ged_type_span(result, 1, result->rank);
}

double ged_flops_pool_gradient(const ged_call_t *call, const ged_type_t *result) {
  return ged_flops_pool(call, call->inputs[0]) + (double)ged_type_elements(result);
}
