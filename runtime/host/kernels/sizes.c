/* Tensors that are made from sizes alone. */
#include "runtime/host/kernels/kernel.h"

typedef struct {
  int64_t count, stride;
  const int64_t *values; /* NULL to count from 0. */
} list_t;

static ged_status_t run_list(const void *state, const ged_share_t *share) {
  const list_t *list = state;
  int64_t *out = share->addresses[0];
  ged_range_t range = ged_share_of(share, list->count);
  for (int64_t i = range.first; i < range.end && !ged_must_stop(1); i++)
    out[i * list->stride] = list->values ? list->values[i] : i;
  return GED_OK;
}

ged_status_t ged_prepare_sizes(ged_recipe_t *recipe) {
  const ged_step_t *step = recipe->kernel->steps;
  list_t *list = GED_NEW(recipe->arena, list_t, 1);
  *list = (list_t){ged_type_elements(&step->type), ged_first_output(recipe->kernel)->strides[0],
                   step->op == GED_OP_EXTENTS ? step->attrs[0].ints : NULL};
  ged_add_stage(recipe, run_list, list, list->count, 0);
  return GED_OK;
}
