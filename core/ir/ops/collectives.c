/* Ops that ranks issue together. That their rows are each rank's share is the verifier's to check.
 */
#include "core/ir/ops/rules.h"

ged_status_t ged_infer_rank(const ged_call_t *call, ged_type_t *results) {
  (void)call;
  *results = (ged_type_t){GED_I64};
  return GED_OK;
}

static ged_status_t take_rows(const ged_call_t *call, int attr, ged_type_t *result) {
  if (result->rank != 3) return ged_refuse_inputs(call, "the rank must be 3");
  GED_TRY(ged_need_range(call, GED_ROWS_RANKS, 1, GED_MAX_RANKS));
  GED_TRY(ged_need_extents(call, GED_ROWS_EXTENT));
  GED_TRY(ged_need_extents(call, attr));
  result->dims[1] = call->attrs[attr].ints[0];
  return GED_OK;
}

ged_status_t ged_infer_all_gather(const ged_call_t *call, ged_type_t *results) {
  return take_rows(call, GED_ROWS_EXTENT, results);
}

ged_status_t ged_infer_halo(const ged_call_t *call, ged_type_t *results) {
  const ged_attr_t *reach = &call->attrs[GED_HALO_REACH];
  GED_TRY(ged_need_extents(call, GED_HALO_TARGET));
  GED_TRY(ged_need_count(call, GED_HALO_REACH, 4));
  GED_TRY(ged_need_range(call, GED_HALO_REACH, -GED_MAX_TENSOR_BYTES, GED_MAX_TENSOR_BYTES));
  if (reach->ints[0] < 1 || reach->ints[3] < 1)
    return ged_invalid("the reach's scale and divisor must be positive");
  return take_rows(call, GED_HALO_ROWS, results);
}

ged_status_t ged_infer_reduce_scatter(const ged_call_t *call, ged_type_t *results) {
  if (results->rank != 2) return ged_refuse_inputs(call, "it needs a row for each rank");
  *results = (ged_type_t){results->dtype, 1, {results->dims[1]}};
  return GED_OK;
}

ged_status_t ged_infer_all_to_all(const ged_call_t *call, ged_type_t *results) {
  return results->rank ? GED_OK : ged_refuse_inputs(call, "it needs a row for each rank");
}

ged_status_t ged_infer_send_receive(const ged_call_t *call, ged_type_t *results) {
  const ged_attr_t *attrs = call->attrs, *shape = &attrs[GED_RECEIVE_SHAPE];
  GED_TRY(ged_need_range(call, GED_SEND_TO, -GED_MAX_RANKS, GED_MAX_RANKS));
  GED_TRY(ged_need_range(call, GED_RECEIVE_FROM, -GED_MAX_RANKS, GED_MAX_RANKS));
  GED_TRY(
      ged_type_make(attrs[GED_RECEIVE_DTYPE].ints[0], shape->ints, (size_t)shape->count, results));
  if ((attrs[GED_SEND_TO].ints[0] == 0 && ged_type_elements(call->inputs[0])) ||
      (attrs[GED_RECEIVE_FROM].ints[0] == 0 && ged_type_elements(results)))
    return ged_invalid("a tensor that has no peer must be empty");
  return GED_OK;
}
