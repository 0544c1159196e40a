#include "core/plan/tensor_info.h"

#include <assert.h>
#include <inttypes.h>

#include "core/base/alloc.h"

ged_type_t ged_tensor_info_type(const Ged__V1__TensorInfo *info) {
  assert(info->n_dims <= GED_MAX_RANK);
  ged_type_t type = {(ged_dtype_t)info->dtype, (int)info->n_dims};
  for (int axis = 0; axis < type.rank; axis++) type.dims[axis] = info->dims[axis];
  return type;
}

ged_status_t ged_tensor_info_read(const Ged__V1__TensorInfo *info, ged_type_t *out) {
  int64_t least[GED_MAX_RANK];
  for (size_t axis = 0; axis < info->n_dims && axis < GED_MAX_RANK; axis++)
    least[axis] = info->dims[axis] == -1 ? 0 : info->dims[axis];
  GED_TRY(ged_type_make(info->dtype, least, info->n_dims, out));
  *out = ged_tensor_info_type(info);
  return GED_OK;
}

size_t ged_tensor_info_open(const Ged__V1__TensorInfo *info) {
  size_t open = 0;
  for (size_t axis = 0; axis < info->n_dims; axis++) open += info->dims[axis] < 0;
  return open;
}

size_t ged_tensor_infos_open(Ged__V1__TensorInfo *const *infos, size_t count) {
  size_t open = 0;
  for (size_t i = 0; i < count; i++) open += ged_tensor_info_open(infos[i]);
  return open;
}

size_t ged_tensor_info_bytes(const Ged__V1__TensorInfo *info) {
  ged_type_t type = ged_tensor_info_type(info);
  return ged_tensor_info_open(info) ? 0 : (size_t)ged_type_bytes(&type);
}

static bool fits(const Ged__V1__TensorInfo *info, const ged_type_t *type) {
  bool same = (ged_dtype_t)info->dtype == type->dtype && info->n_dims == (size_t)type->rank;
  for (int axis = 0; same && axis < type->rank; axis++)
    same = info->dims[axis] < 0 || info->dims[axis] == type->dims[axis];
  return same;
}

ged_status_t ged_tensor_info_accept(const Ged__V1__TensorInfo *info, const ged_type_t *given) {
  if (fits(info, given)) return GED_OK;
  ged_type_t type = ged_tensor_info_type(info);
  return ged_invalid("%s is given, and the plan takes %s", GED_TYPE_TEXT(given),
                     GED_TYPE_TEXT(&type));
}

size_t ged_feed_count(const Ged__V1__Plan *plan) {
  size_t count = 0;
  for (size_t i = 0; i < plan->n_queues; i++) count += plan->queues[i]->n_tensors;
  return count;
}

void ged_gear_print(FILE *out, const int64_t *values, size_t count) {
  for (size_t i = 0; i < count; i++) fprintf(out, "%s%" PRId64, i ? "," : "", values[i]);
}

/* The tensors whose shapes choose the gear. */
static void print_choosers(FILE *out, const Ged__V1__Plan *plan, const ged_type_t *types) {
  const char *separator = "";
  for (size_t i = 0; i < plan->n_inputs; i++, types++) {
    if (!ged_tensor_info_open(plan->inputs[i])) continue;
    fprintf(out, "%s\"%s\" as %s", separator, plan->inputs[i]->name, GED_TYPE_TEXT(types));
    separator = ", ";
  }
  for (size_t i = 0; i < plan->n_queues; i++) {
    for (size_t j = 0; j < plan->queues[i]->n_tensors; j++, types++) {
      if (!ged_tensor_info_open(plan->queues[i]->tensors[j])) continue;
      fprintf(out, "%stensor %zu of queue \"%s\" as %s", separator, j, plan->queues[i]->name,
              GED_TYPE_TEXT(types));
      separator = ", ";
    }
  }
}

static ged_status_t no_gear(const Ged__V1__Plan *plan, const ged_type_t *types) {
  char *text;
  size_t size;
  FILE *out = ged_allocated(open_memstream(&text, &size));
  print_choosers(out, plan, types);
  fputs("; the gears are ", out);
  for (size_t i = 0; i < plan->n_gears; i++) {
    if (i) fputs(plan->gears[i]->n_values > 1 ? "; " : ", ", out);
    ged_gear_print(out, plan->gears[i]->values, plan->gears[i]->n_values);
  }
  fclose(out);
  ged_status_t status = ged_invalid("no gear takes %s", text);
  free(text);
  return status;
}

ged_status_t ged_gear_of(const Ged__V1__Plan *plan, const ged_type_t *types, uint32_t *out) {
  for (*out = 0; *out < plan->n_gears; ++*out) {
    const Ged__V1__Gear *gear = plan->gears[*out];
    size_t fitting = 0;
    while (fitting < gear->n_inputs && fits(gear->inputs[fitting], &types[fitting])) fitting++;
    if (fitting == gear->n_inputs) return GED_OK;
  }
  return no_gear(plan, types);
}
