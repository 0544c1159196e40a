/* The checks that shape rules share, and the wording of their errors; see rules.h. */
#include <inttypes.h>

#include "core/ir/ops/rules.h"

ged_status_t ged_refuse_inputs(const ged_call_t *call, const char *problem) {
  enum { SHOWN = 4 };
  char list[SHOWN * (sizeof(ged_type_text_t) + 2)] = "";
  for (size_t i = 0, used = 0; i < call->input_count && i < SHOWN; i++)
    used += (size_t)snprintf(list + used, sizeof list - used, "%s%s", i ? ", " : "",
                             ged_type_text(call->dims, call->inputs[i]).text);
  return ged_invalid("%s%s: %s", list, call->input_count > SHOWN ? ", ..." : "", problem);
}

ged_status_t ged_need_axis(const ged_type_t *type, int64_t axis) {
  if (axis >= 0 && axis < type->rank) return GED_OK;
  return ged_invalid("there is no axis %" PRId64 " in rank %d", axis, type->rank);
}

ged_status_t ged_need_same_dtype(const ged_call_t *call, size_t a, size_t b) {
  if (call->inputs[a]->dtype == call->inputs[b]->dtype) return GED_OK;
  return ged_refuse_inputs(call, "the element types differ");
}

ged_status_t ged_need_count(const ged_call_t *call, int attr, int count) {
  if (call->attrs[attr].count == count) return GED_OK;
  return ged_invalid("%s has %d values, and needs %d", ged_ops[call->op].attrs[attr].name,
                     call->attrs[attr].count, count);
}

ged_status_t ged_need_range(const ged_call_t *call, int attr, int64_t least, int64_t most) {
  for (int i = 0; i < call->attrs[attr].count; i++) {
    int64_t value = call->attrs[attr].ints[i];
    if (value < least || value > most)
      return ged_invalid("%s has %" PRId64 ", outside %" PRId64 " to %" PRId64,
                         ged_ops[call->op].attrs[attr].name, value, least, most);
  }
  return GED_OK;
}

bool ged_need_equal(const ged_call_t *call, ged_dim_t a, ged_dim_t b) {
  return ged_dim_require(call->dims, (ged_requirement_t){GED_EQUALS, a, b});
}

bool ged_need_at_most(const ged_call_t *call, ged_dim_t a, ged_dim_t b, const char *reason) {
  return ged_dim_require(call->dims, (ged_requirement_t){GED_AT_MOST, a, b, reason});
}

bool ged_need_type(const ged_call_t *call, const ged_type_t *a, const ged_type_t *b) {
  bool same = a->dtype == b->dtype && a->rank == b->rank;
  for (int axis = 0; same && axis < a->rank; axis++)
    same = ged_need_equal(call, a->dims[axis], b->dims[axis]);
  return same;
}

ged_status_t ged_need_extents(const ged_call_t *call, int attr) {
  for (int i = 0; i < call->attrs[attr].count; i++) {
    ged_dim_t value = call->attrs[attr].ints[i];
    if (value >= GED_DIM_OVERFLOW)
      return ged_invalid("%s overflows", ged_ops[call->op].attrs[attr].name);
    if (!ged_dim_valid(call->dims, value) ||
        !ged_need_at_most(call, 0, value, "an extent would be {1}"))
      return ged_invalid("%s has extent %s", ged_ops[call->op].attrs[attr].name,
                         ged_dim_text(call->dims, value).text);
  }
  return GED_OK;
}

ged_status_t ged_take_shape(const ged_call_t *call, int attr, ged_type_t *result) {
  const ged_attr_t *shape = &call->attrs[attr];
  if (shape->count > GED_MAX_RANK)
    return ged_error(GED_UNIMPLEMENTED, "rank %d is past the limit of %d", shape->count,
                     GED_MAX_RANK);
  GED_TRY(ged_need_extents(call, attr));
  result->rank = shape->count;
  for (int axis = 0; axis < shape->count; axis++) result->dims[axis] = shape->ints[axis];
  return ged_type_check(result);
}
