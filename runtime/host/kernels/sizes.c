/* The CPU kernel of the ops that read no tensor and give a list of i64: Iota, which counts from
 * 0, Extents, which gives the sizes in its attribute, and Rank, which is 0 for a plan on one
 * device. */
#include "runtime/host/kernels/kernel.h"

typedef struct {
  int64_t count, stride;
  const int64_t *values; /* NULL to count from 0. */
} list_t;

static ged_status_t run_list(const void *state, const ged_phase_thread_t *thread) {
  const list_t *list = state;
  int64_t *out = thread->addresses[0];
  ged_range_t range = ged_thread_range(thread, list->count);
  for (int64_t i = range.first; i < range.end && !ged_must_stop(1); i++)
    out[i * list->stride] = list->values ? list->values[i] : i;
  return GED_OK;
}

ged_status_t ged_prepare_sizes(ged_kernel_builder_t *builder) {
  const ged_operation_t *operation = builder->kernel->operations;
  list_t *list = GED_NEW(builder->arena, list_t, 1);
  *list =
      (list_t){ged_type_elements(&operation->type), ged_first_output(builder->kernel)->strides[0],
               operation->op == GED_OP_EXTENTS ? operation->attrs[0].ints : NULL};
  ged_add_phase(builder, run_list, list, list->count, 0);
  return GED_OK;
}
