/* Queues one kernel: an operator, copies, a collective, or work of the host engine. */
#include "runtime/accelerator/kernels.h"
#include "runtime/collective/rendezvous.h"

typedef struct {
  ged_accelerator_context_t *context;
  const ged_driver_t *driver;
  const ged_device_program_t *work;
  const Ged__V1__Task *task;
  const ged_launch_t *launch;
  const ged_accelerator_kernel_t *kernel;
  ged_stream_handle_t stream;
  char *scratch;
} call_t;

static ged_status_t at_node(const call_t *call, ged_status_t status) {
  return ged_status_wrap(status, "node \"%s\" (%s)", call->task->node, call->task->steps[0]->op);
}

static ged_status_t await_stream(const call_t *call) {
  return ged_accelerator_await(call->context, call->task->stream);
}

/* The stream has waited for the inputs, and whatever needs the outputs is queued afterwards. A host
 * function would let this thread go on, but not every library has those, and it could not fail. */
static ged_status_t compute_on_host(const call_t *call) {
  ged_accelerator_context_t *context = call->context;
  ged_device_t *host = context->common.device->host;
  ged_region_t *scratch = &context->host_scratch;
  if (call->kernel->host_scratch_bytes > scratch->bytes) {
    ged_region_free(host, scratch);
    GED_TRY(at_node(
        call, ged_region_alloc(host, call->kernel->host_scratch_bytes, "its scratch", scratch)));
  }
  GED_TRY(await_stream(call));
  if (call->kernel->means == GED_BY_HOST_ON_COPIES)
    return ged_fallback_compute(context, ged_kernels_of(call->work)->host_set, call->launch);
  ged_launch_t launch = {.addresses = call->launch->addresses, call->kernel->host_kernel};
  return ged_context_run_kernel(ged_context_on(&context->common, host),
                                ged_kernels_of(call->work)->host_set, &launch, scratch->base,
                                context->cancel);
}

/* Copies unpinned inputs into the scratch, one weight at a time, so that loading never holds them
 * all twice. */
static ged_status_t copy_unpinned_inputs(const call_t *call) {
  char *room = call->scratch + ged_unpinned_inputs_offset(call->kernel);
  for (size_t i = 0; i < call->task->n_inputs; i++) {
    const Ged__V1__Operand *input = call->task->inputs[i];
    size_t bytes = call->work->message->buffers[input->buffer]->bytes;
    if (!ged_is_unpinned_input(call->work, input)) continue;
    const char *base = call->work->bases[input->buffer];
    GED_TRY(await_stream(call));
    if (bytes)
      GED_TRY(at_node(call, GED_DRIVER(call->driver, copy, GED_TO_DEVICE, room, base, bytes)));
    call->launch->addresses[i] = room + ((char *)call->launch->addresses[i] - base);
    room += ged_unpinned_input_bytes(call->work, input);
  }
  return GED_OK;
}

static ged_status_t launch_operator(const call_t *call) {
  GED_TRY(copy_unpinned_inputs(call));
  if (call->kernel->op->takes_indices) ged_indices_expect(call->context->stream_set, call->work);
  return at_node(call, call->driver->launch_operator(call->kernel->op, call->launch->addresses,
                                                     call->scratch, call->stream));
}

ged_transfer_blocks_t ged_transfer_blocks(const ged_kernel_t *transfer) {
  const ged_tensor_t *from = transfer->operands, *to = from + 1;
  int64_t length = 1;
  int axis = from->type.rank;
  for (; axis > 0; length *= from->type.dims[--axis])
    if (from->type.dims[axis - 1] != 1 &&
        (from->strides[axis - 1] != length || to->strides[axis - 1] != length))
      break;
  int64_t elements = ged_type_elements(&from->type);
  return (ged_transfer_blocks_t){axis, elements ? elements / length : 0,
                                 (size_t)length * ged_dtype_size(from->type.dtype)};
}

static char *block_of(const call_t *call, size_t operand, int outer_rank, int64_t number) {
  const ged_tensor_t *tensor = &call->launch->decoded.operands[operand];
  int64_t offset = 0;
  for (int axis = outer_rank; axis-- > 0; number /= tensor->type.dims[axis])
    offset += number % tensor->type.dims[axis] * tensor->strides[axis];
  return (char *)call->launch->addresses[operand] +
         offset * (int64_t)ged_dtype_size(tensor->type.dtype);
}

/* Only the load program's inputs are not pinned, and only they are copied to the host's memory. */
static ged_status_t copy_block(const call_t *call, void *to, const void *from, size_t bytes) {
  const Ged__V1__Buffer *target = call->work->message->buffers[call->task->outputs[0]->buffer];
  bool upward = target->memory_type == GED__V1__MEMORY_TYPE__MEMORY_TYPE_DEVICE;
  ged_direction_t direction = upward ? GED_TO_DEVICE : GED_FROM_DEVICE;
  if (!ged_is_unpinned_input(call->work, call->task->inputs[0]))
    return GED_DRIVER(call->driver, queue_copy, direction, to, from, bytes, call->stream);
  if (upward) return GED_DRIVER(call->driver, copy, direction, to, from, bytes);
  memcpy(to, from, bytes);
  return GED_OK;
}

static ged_status_t transfer(const call_t *call) {
  ged_transfer_blocks_t blocks = ged_transfer_blocks(&call->launch->decoded);
  if (ged_is_unpinned_input(call->work, call->task->inputs[0])) GED_TRY(await_stream(call));
  for (int64_t i = 0; i < blocks.count; i++)
    GED_TRY(at_node(call, copy_block(call, block_of(call, 1, blocks.outer_rank, i),
                                     block_of(call, 0, blocks.outer_rank, i), blocks.bytes)));
  return GED_OK;
}

/* The communicator knows the number. Its bytes are set one by one, which needs no staging. */
static ged_status_t write_rank(const call_t *call) {
  ged_context_t *context = &call->context->common;
  int64_t number = 0;
  if (context->communicator)
    GED_TRY(at_node(call, ged_communicator_position(context->communicator, context->rank,
                                                    call->kernel->collective, &number)));
  char *byte = call->launch->addresses[0];
  GED_TRY(
      at_node(call, GED_DRIVER(call->driver, queue_fill, byte, 0, sizeof number, call->stream)));
  for (; number; number >>= 8, byte++)
    GED_TRY(at_node(call,
                    GED_DRIVER(call->driver, queue_fill, byte, (uint8_t)number, 1, call->stream)));
  return GED_OK;
}

static ged_status_t launch_collective(const call_t *call) {
  const ged_collective_t *collective = call->kernel->collective;
  if (collective->op == GED_OP_RANK) return write_rank(call);
  void *const *addresses = call->launch->addresses;
  ged_exchange_t exchange = {{collective, addresses[0], addresses[1], &call->context->common},
                             &call->kernel->operators,
                             call->scratch,
                             call->stream};
  if (call->context->captures_jointly) {
    ged_comm_call_t comm_call;
    ged_device_group_find_comm(call->context, collective, &comm_call);
    return at_node(call, ged_collective_queue(call->driver, &exchange, &comm_call));
  }
  if (call->context->common.communicator) {
    GED_TRY(ged_indices_settle(call->context));
    return ged_device_group_meet(call->context, &exchange);
  }
  if (collective->op != GED_OP_ALL_REDUCE)
    return at_node(call, ged_error(GED_FAILED_PRECONDITION,
                                   "it runs only among the ranks of a deployed plan"));
  GED_TRY(at_node(call, ged_collective_check(collective, 1, 1, 0)));
  return at_node(call,
                 ged_collective_queue(call->driver, &exchange, &(ged_comm_call_t){.size = 1}));
}

ged_status_t ged_accelerator_launch(ged_accelerator_context_t *context,
                                    const ged_device_program_t *work, size_t task) {
  const Ged__V1__Task *message = work->message->tasks[task];
  const ged_launch_t *launch = ged_bind_launch(work, task);
  call_t call = {context,
                 context->accelerator->driver,
                 work,
                 message,
                 launch,
                 launch->handle,
                 context->stream_set->streams.handles[message->stream],
                 ged_stream_scratch(work, message->stream)};
  switch (call.kernel->means) {
  case GED_BY_HOST:
  case GED_BY_HOST_ON_COPIES: GED_TRY(compute_on_host(&call)); break;
  case GED_BY_COPY: GED_TRY(transfer(&call)); break;
  case GED_BY_COLLECTIVE: GED_TRY(launch_collective(&call)); break;
  default: GED_TRY(launch_operator(&call));
  }
  return at_node(&call, ged_accelerator_queue_mark(context->accelerator,
                                                   ged_kernels_of(work)->completed.base + task,
                                                   call.stream));
}
