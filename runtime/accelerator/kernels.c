#include "runtime/accelerator/kernels.h"

#include "core/base/alloc.h"
#include "runtime/accelerator/capture.h"

ged_kernel_set_t *ged_accelerator_create_kernels(ged_device_t *device, ged_packed_t *packed,
                                                 uint32_t stream_count, bool narrow) {
  (void)stream_count; /* The host engine's kernels run one at a time. */
  ged_accelerator_kernels_t *set = GED_CALLOC(ged_accelerator_kernels_t);
  *set = (ged_accelerator_kernels_t){
      {device}, (ged_accelerator_t *)device, {device->budget}, .packed = packed, narrow};
  return &set->common;
}

void ged_accelerator_destroy_kernels(ged_kernel_set_t *common) {
  ged_accelerator_kernels_t *set = (ged_accelerator_kernels_t *)common;
  ged_captures_drop_kernels(set);
  if (set->operators.size)
    ged_accelerator_enter_to_release(set->accelerator, set->accelerator->context);
  for (size_t i = 0; i < set->operators.size; i++)
    set->accelerator->driver->destroy_operator(set->operators.data[i]);
  if (set->host_set) set->host_set->device->backend->destroy_kernels(set->host_set);
  ged_region_free(common->device, &set->completed);
  ged_budget_release(common->device->budget, set->charged);
  ged_arena_clear(&set->arena);
  free(set);
}

size_t ged_accelerator_footprint(const ged_kernel_set_t *common) {
  const ged_accelerator_kernels_t *set = (const ged_accelerator_kernels_t *)common;
  const ged_kernel_set_t *host = set->host_set;
  return set->arena.bytes + set->charged + (host ? host->device->backend->footprint(host) : 0);
}

static ged_status_t prepare_on_host(ged_accelerator_kernels_t *set,
                                    const ged_device_program_t *work, size_t task,
                                    ged_accelerator_kernel_t *kernel) {
  ged_device_t *host = set->common.device->host;
  ged_launch_t *launch = &work->launches[task];
  if (!set->host_set)
    set->host_set = host->backend->create_kernels(host, set->packed, 1, set->narrow);
  GED_TRY(host->backend->prepare(set->host_set, work, task, set->cancel));
  *kernel =
      (ged_accelerator_kernel_t){GED_BY_HOST, .host_kernel = launch->handle, launch->scratch_bytes};
  launch->scratch_bytes = launch->absorbed = 0; /* Pinned weights cannot be discarded. */
  set->never_captured = true;
  return GED_OK;
}

/* The host must not take the device's constants for its own. */
static ged_status_t prepare_fallback(ged_accelerator_kernels_t *set,
                                     const ged_device_program_t *work, size_t task,
                                     ged_accelerator_kernel_t *kernel) {
  const ged_launch_t *launch = &work->launches[task];
  for (size_t i = 0; i < launch->decoded.input_count; i++) launch->addresses[i] = NULL;
  GED_TRY(prepare_on_host(set, work, task, kernel));
  kernel->means = GED_BY_HOST_ON_COPIES;
  kernel->host_scratch_bytes += ged_fallback_bytes(&launch->decoded);
  return GED_OK;
}

static size_t aligned(int64_t bytes) { return (size_t)ged_round_up(bytes, GED_TENSOR_ALIGNMENT); }

size_t ged_unpinned_input_bytes(const ged_device_program_t *work, const Ged__V1__Operand *operand) {
  return aligned(ged_target_padded(work->kernels->device->target,
                                   (int64_t)work->message->buffers[operand->buffer]->bytes));
}

size_t ged_unpinned_inputs_offset(const ged_accelerator_kernel_t *kernel) {
  return aligned((int64_t)kernel->op->scratch_bytes);
}

/* The bytes from an operand's first element to its buffer's padding. Only the sizes of buffers in
 * the arena and the weights include that padding.
 */
static size_t room_of(const ged_device_program_t *work, const Ged__V1__Operand *operand) {
  const Ged__V1__Buffer *buffer = work->message->buffers[operand->buffer];
  int64_t room =
      (int64_t)(buffer->bytes - operand->offset * ged_dtype_size((ged_dtype_t)operand->dtype));
  if (buffer->space == GED__V1__SPACE__SPACE_ARENA || buffer->space == GED__V1__SPACE__SPACE_WEIGHT)
    room -= work->kernels->device->target->guard;
  return (size_t)ged_max(room, 0);
}

/* `computed` gives the outputs of the task `message` or, if that is NULL, whole blocks. */
static ged_status_t add_operator(ged_accelerator_kernels_t *set, const ged_device_program_t *work,
                                 const Ged__V1__Task *message, const ged_kernel_t *computed,
                                 ged_device_operator_t **out) {
  GED_TRY(ged_accelerator_enter(set->accelerator, set->accelerator->context));
  size_t output_extents[GED_MAX_FUSED_OPERANDS];
  for (size_t i = 0; message && i < message->n_outputs; i++)
    output_extents[i] = room_of(work, message->outputs[i]);
  size_t workspace_bytes = message && message->workspace ? room_of(work, message->workspace) : 0;
  ged_device_operator_t *op = GED_NEW(&set->arena, ged_device_operator_t, 1);
  GED_TRY(GED_DRIVER(set->accelerator->driver, prepare_operator, computed,
                     message ? output_extents : NULL, workspace_bytes, op));
  GED_PUSH(&set->arena, &set->operators, op);
  set->takes_indices |= op->takes_indices;
  set->charged += op->host_bytes;
  ged_budget_charge(set->arena.budget, op->host_bytes);
  *out = op;
  return GED_OK;
}

static ged_status_t prepare_on_device(ged_accelerator_kernels_t *set,
                                      const ged_device_program_t *work, size_t task,
                                      ged_accelerator_kernel_t *kernel) {
  const Ged__V1__Task *message = work->message->tasks[task];
  ged_launch_t *launch = &work->launches[task];
  GED_TRY(add_operator(set, work, message, &launch->decoded, &kernel->op));
  launch->scratch_bytes = ged_unpinned_inputs_offset(kernel);
  for (size_t i = 0; i < message->n_inputs; i++)
    if (ged_is_unpinned_input(work, message->inputs[i]))
      launch->scratch_bytes += ged_unpinned_input_bytes(work, message->inputs[i]);
  return GED_OK;
}

static ged_tensor_t vector_of(const ged_type_t *type, ged_dtype_t dtype) {
  return (ged_tensor_t){{dtype, 1, {ged_type_elements(type)}}, {1}};
}

static ged_status_t add_cast(ged_accelerator_kernels_t *set, const ged_device_program_t *work,
                             const Ged__V1__Task *message, ged_tensor_t from, ged_dtype_t dtype,
                             ged_device_operator_t **out) {
  ged_tensor_t to = vector_of(&from.type, dtype);
  ged_operation_t operation = {GED_OP_CAST, .attrs = {GED_INT(dtype)}, .inputs = (uint32_t[]){0}, 1,
                               to.type};
  ged_kernel_t cast = {&operation, 1, (ged_tensor_t[]){from, to}, 1, 1, (uint32_t[]){1}};
  return add_operator(set, work, message, &cast, out);
}

static ged_status_t add_sum_operators(ged_accelerator_kernels_t *set,
                                      const ged_device_program_t *work,
                                      const Ged__V1__Task *message,
                                      const ged_collective_t *collective,
                                      ged_collective_operators_t *out) {
  ged_dtype_t dtype = collective->taken.dtype;
  if (dtype == GED_F16 || dtype == GED_BF16) {
    GED_TRY(
        add_cast(set, work, NULL, vector_of(&collective->given, dtype), GED_F32, &out->widener));
    return add_cast(set, work, message, vector_of(&collective->taken, GED_F32), dtype,
                    &out->narrower);
  }
  if (dtype != GED_F64 || set->accelerator->driver->sums_f64) return GED_OK;
  ged_tensor_t vector = vector_of(&collective->taken, dtype);
  ged_operation_t add = {GED_OP_ADD, .inputs = (uint32_t[]){0, 1}, 2, vector.type};
  ged_kernel_t adder = {&add, 1, (ged_tensor_t[]){vector, vector, vector}, 2, 1, (uint32_t[]){2}};
  return add_operator(set, work, message, &adder, &out->adder);
}

static ged_status_t add_interleaver(ged_accelerator_kernels_t *set,
                                    const ged_device_program_t *work, const Ged__V1__Task *message,
                                    const ged_collective_t *collective,
                                    ged_device_operator_t **out) {
  const ged_type_t *given = &collective->given;
  int64_t outer = given->dims[0], ranks = collective->halo.ranks, run = ged_type_span(given, 1, 3);
  ged_type_t type = {given->dtype, 3, {outer, ranks, run}};
  ged_operation_t operation = {GED_OP_COPY, .inputs = (uint32_t[]){0}, 1, type};
  ged_tensor_t operands[] = {{type, {run, outer * run, 1}}, {type, {ranks * run, run, 1}}};
  ged_kernel_t copy = {&operation, 1, operands, 1, 1, (uint32_t[]){1}};
  if (!GED_DRIVER(set->accelerator->driver, has_operator, &copy)) return GED_OK;
  return add_operator(set, work, message, &copy, out);
}

static ged_status_t prepare_collective(ged_accelerator_kernels_t *set,
                                       const ged_device_program_t *work, size_t task,
                                       const ged_collective_t *collective,
                                       ged_accelerator_kernel_t *kernel) {
  *kernel = (ged_accelerator_kernel_t){GED_BY_COLLECTIVE, .collective = collective};
  if (collective->op == GED_OP_ALL_REDUCE || collective->op == GED_OP_REDUCE_SCATTER)
    GED_TRY(
        add_sum_operators(set, work, work->message->tasks[task], collective, &kernel->operators));
  if (ged_gathers_evenly(collective) && collective->given.dims[0] > 1)
    GED_TRY(add_interleaver(set, work, work->message->tasks[task], collective,
                            &kernel->operators.interleaver));
  work->launches[task].scratch_bytes =
      ged_collective_scratch_bytes(collective, &kernel->operators, set->common.device->max_ranks);
  return GED_OK;
}

static ged_status_t prepare(ged_accelerator_kernels_t *set, const ged_device_program_t *work,
                            size_t task, ged_accelerator_kernel_t *kernel) {
  const Ged__V1__Task *message = work->message->tasks[task];
  ged_launch_t *launch = &work->launches[task];
  bool on_host = strcmp(message->engine, ged_engine_names[GED_ENGINE_HOST]) == 0;
  const ged_collective_t *collective =
      ged_collective_describe(&launch->decoded, message->node, &set->arena);
  if (collective && on_host)
    return ged_error(GED_UNIMPLEMENTED, "the host engine takes no part in a device's collectives");
  if (on_host) return prepare_on_host(set, work, task, kernel);
  if (collective) return prepare_collective(set, work, task, collective, kernel);
  if (strcmp(message->engine, ged_engine_names[GED_ENGINE_TRANSFER]) != 0)
    return (ged_fallback_applies(work, task) ? prepare_fallback : prepare_on_device)(set, work,
                                                                                     task, kernel);
  *kernel = (ged_accelerator_kernel_t){GED_BY_COPY};
  return GED_OK;
}

ged_status_t ged_accelerator_prepare(ged_kernel_set_t *common, const ged_device_program_t *work,
                                     size_t task, const ged_cancel_t *cancel) {
  ged_accelerator_kernels_t *set = (ged_accelerator_kernels_t *)common;
  set->cancel = cancel;
  if (!set->count++)
    GED_TRY(ged_region_alloc_in(common->device->staging, work->message->n_tasks,
                                "the program's completion flags", &set->completed));
  ged_accelerator_kernel_t *kernel = GED_NEW(&set->arena, ged_accelerator_kernel_t, 1);
  GED_TRY(prepare(set, work, task, kernel));
  work->launches[task].handle = kernel;
  return ged_arena_check(&set->arena);
}
