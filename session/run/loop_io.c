#include "session/run/loop_io.h"

#include <inttypes.h>

#include "core/base/alloc.h"
#include "core/base/map.h"
#include "session/run/queue.h"

enum { MAX_CAPACITY = 65536 };

struct ged_loop_io {
  ged_arena_t arena;
  const Ged__V1__Plan *plan;
  ged_queue_t *queues;
  size_t queue_count, capacity;
  ged_map_t queues_by_name;
  atomic_bool data_ended, stopped;
  _Atomic uint64_t steps; /* That have finished. */
  uint64_t begun;         /* An accelerator may have queued several more. */

  ged_ring_t results; /* As they travel. */
  /* These three are by slot. */
  size_t *result_bytes;
  uint32_t *gears;
  Ged__V1__StepProfile **profiles; /* NULL unless they were asked for. */
  ged_blob_t *outbox;              /* Small results, end to end. */
  _Atomic uint64_t consumed;       /* Whole results. */
  size_t consumed_bytes;           /* Of the next. */
};

/* The size of some tensors, or SIZE_MAX if an extent is open. */
static size_t bytes_of(Ged__V1__TensorInfo *const *infos, size_t count) {
  size_t bytes = 0;
  for (size_t i = 0; i < count; i++) bytes += ged_tensor_info_bytes(infos[i]);
  return ged_tensor_infos_open(infos, count) ? SIZE_MAX : bytes;
}

static size_t larger(size_t a, size_t b) { return a > b ? a : b; }

/* These two give SIZE_MAX if there is no bound. */
static size_t largest_batches(const Ged__V1__Plan *plan) {
  size_t bytes = 0;
  for (size_t i = 0; i < plan->n_gears; i++)
    bytes = larger(bytes, bytes_of(plan->gears[i]->inputs + plan->n_inputs, ged_feed_count(plan)));
  for (size_t i = 0; i < plan->n_queues && !plan->n_gears; i++)
    if (__builtin_add_overflow(
            bytes, bytes_of(plan->queues[i]->tensors, plan->queues[i]->n_tensors), &bytes))
      return SIZE_MAX;
  return bytes;
}

static size_t largest_outputs(const Ged__V1__Plan *plan) {
  size_t bytes = plan->n_gears ? 0 : bytes_of(plan->outputs, plan->n_outputs);
  for (size_t i = 0; i < plan->n_gears; i++)
    bytes = larger(bytes, bytes_of(plan->gears[i]->outputs, plan->gears[i]->n_outputs));
  return bytes;
}

static ged_status_t find_queue(const ged_loop_io_t *loop_io, const char *name, ged_queue_t **out) {
  *out = ged_map_get(&loop_io->queues_by_name, name);
  return *out ? GED_OK : ged_invalid("the plan has no queue \"%s\"", name);
}

static ged_status_t create_queues(ged_loop_io_t *loop_io, const Ged__V1__Plan *plan,
                                  const Ged__V1__LoopStart *start) {
  if (start->queue_capacity > MAX_CAPACITY)
    return ged_invalid("queue_capacity is %" PRIu32 ", and the limit is %d", start->queue_capacity,
                       MAX_CAPACITY);
  ged_arena_t *arena = &loop_io->arena;
  loop_io->queues = GED_NEW(arena, ged_queue_t, plan->n_queues);
  for (size_t i = 0; i < plan->n_queues; i++) {
    ged_queue_t *queue = &loop_io->queues[loop_io->queue_count++];
    queue->info = plan->queues[i];
    ged_map_put(&loop_io->queues_by_name, arena, queue->info->name, queue);
  }
  for (size_t i = 0; i < start->n_queues; i++) {
    ged_queue_t *queue;
    GED_TRY(find_queue(loop_io, start->queues[i]->name, &queue));
    GED_TRY(ged_status_wrap(ged_queue_declare(queue, start->queues[i], arena), "queue \"%s\"",
                            queue->info->name));
  }
  loop_io->capacity = start->queue_capacity
                          ? start->queue_capacity
                          : ged_ring_count_for(largest_batches(plan), start->iterations);
  for (ged_queue_t *queue = loop_io->queues; queue < loop_io->queues + plan->n_queues; queue++) {
    if (!queue->declared) return ged_invalid("queue \"%s\" is missing", queue->info->name);
    GED_TRY(ged_queue_open(queue, loop_io->capacity, arena->budget));
  }
  return GED_OK;
}

static ged_status_t create_results(ged_loop_io_t *loop_io, const Ged__V1__Plan *plan,
                                   const Ged__V1__LoopStart *start) {
  ged_arena_t *arena = &loop_io->arena;
  size_t reduces = start->profile ? ged_count_all_reduces(plan) : 0, bytes = largest_outputs(plan);
  bool bounded = bytes != SIZE_MAX;
  if (bounded) bytes += ged_tensor_infos_open(plan->outputs, plan->n_outputs) * sizeof(int64_t);
  size_t slots = /* Breakdowns weigh more, as they are never chunked. */
      ged_ring_count_for(bounded ? bytes + 4 * reduces * sizeof(float) : bytes, start->iterations);
  loop_io->result_bytes = GED_NEW(arena, size_t, slots);
  loop_io->gears = GED_NEW(arena, uint32_t, slots);
  if (start->profile) loop_io->profiles = GED_NEW(arena, Ged__V1__StepProfile *, slots);
  for (size_t i = 0; i < slots && start->profile; i++) {
    loop_io->profiles[i] = GED_NEW(arena, Ged__V1__StepProfile, 1);
    loop_io->profiles[i]->all_reduce_ms = GED_NEW(arena, float, reduces);
  }
  static const char what[] = "the queue of results";
  GED_TRY(ged_ring_create(&loop_io->results, slots, bounded ? bytes : 0, arena->budget, what));
  return ged_blob_create(bytes < GED_CHUNK_BYTES / slots ? bytes * slots : GED_CHUNK_BYTES,
                         arena->budget, what, &loop_io->outbox);
}

ged_status_t ged_loop_io_create(const ged_plan_t *plan, const Ged__V1__LoopStart *start,
                                ged_budget_t *budget, ged_loop_io_t **out) {
  ged_loop_io_t *loop_io = GED_CALLOC(ged_loop_io_t);
  loop_io->arena.budget = budget;
  loop_io->plan = ged_plan_message(plan);
  ged_status_t status = create_queues(loop_io, loop_io->plan, start);
  if (!status) status = create_results(loop_io, loop_io->plan, start);
  if (!status) status = ged_arena_check(&loop_io->arena);
  if (status) ged_loop_io_destroy(loop_io);
  *out = status ? NULL : loop_io;
  return status;
}

void ged_loop_io_destroy(ged_loop_io_t *loop_io) {
  if (!loop_io) return;
  for (size_t i = 0; i < loop_io->queue_count; i++) ged_ring_destroy(&loop_io->queues[i].ring);
  ged_ring_destroy(&loop_io->results);
  ged_blob_release(loop_io->outbox);
  ged_arena_clear(&loop_io->arena);
  free(loop_io);
}

size_t ged_loop_io_capacity(const ged_loop_io_t *loop_io) { return loop_io->capacity; }

ged_status_t ged_loop_io_feed(ged_loop_io_t *loop_io, Ged__V1__QueueChunk *chunk) {
  ged_queue_t *queue;
  GED_TRY(find_queue(loop_io, chunk->queue, &queue));
  if (loop_io->data_ended)
    return ged_invalid("queue \"%s\" is given data after its end", chunk->queue);
  while (chunk->data.len && queue->arrived - loop_io->steps < loop_io->capacity)
    GED_TRY(ged_queue_fill(queue, &chunk->data));
  return GED_OK;
}

static const ged_queue_t *find_empty(const ged_loop_io_t *loop_io, uint64_t steps) {
  for (size_t i = 0; i < loop_io->queue_count; i++)
    if (loop_io->queues[i].arrived == steps) return &loop_io->queues[i];
  return NULL;
}

ged_status_t ged_loop_io_has_room(const ged_loop_io_t *loop_io, const Ged__V1__QueueChunk *chunk,
                                  bool *out) {
  ged_queue_t *queue;
  GED_TRY(find_queue(loop_io, chunk->queue, &queue));
  uint64_t steps = loop_io->steps;
  *out = queue->arrived - steps < loop_io->capacity;
  const ged_queue_t *empty = *out ? NULL : find_empty(loop_io, steps);
  if (!empty) return GED_OK;
  return ged_error(
      GED_FAILED_PRECONDITION,
      "queue \"%s\" is full with %zu batches while queue \"%s\" is empty: feed them in "
      "turn, or raise queue_capacity",
      chunk->queue, loop_io->capacity, empty->info->name);
}

ged_status_t ged_loop_io_end_data(ged_loop_io_t *loop_io) {
  loop_io->data_ended = true;
  for (size_t i = 0; i < loop_io->queue_count; i++) {
    const ged_queue_t *queue = &loop_io->queues[i];
    if (queue->filled && queue->open && !queue->field)
      return ged_invalid("queue \"%s\" ends within a batch's extents", queue->info->name);
    if (queue->filled)
      return ged_invalid("queue \"%s\" ends %zu bytes into a batch of %zu", queue->info->name,
                         queue->filled, queue->bytes);
  }
  return GED_OK;
}

void ged_loop_io_stop(ged_loop_io_t *loop_io) { loop_io->stopped = true; }

bool ged_loop_io_stopped(const ged_loop_io_t *loop_io) { return loop_io->stopped; }

/* Puts as many whole results in the outbox as it holds, up to the ring's end. */
static void gather(ged_loop_io_t *loop_io, size_t slot, size_t ready, Ged__V1__StepResults *out) {
  out->data.data = loop_io->outbox->data;
  for (; out->steps < ready && slot < loop_io->results.count; out->steps++, slot++) {
    size_t bytes = loop_io->result_bytes[slot];
    if (bytes > loop_io->outbox->size - out->data.len) return;
    memcpy(out->data.data + out->data.len, ged_ring_at(&loop_io->results, slot), bytes);
    out->data.len += bytes;
  }
}

bool ged_loop_io_peek(ged_loop_io_t *loop_io, Ged__V1__StepResults *out) {
  size_t ready = loop_io->steps - loop_io->consumed;
  size_t slot = loop_io->consumed % loop_io->results.count;
  if (!ready) return false;
  ged__v1__step_results__init(out);
  gather(loop_io, slot, ready, out);
  if (!out->steps) {
    size_t bytes = loop_io->result_bytes[slot];
    out->data = ged_chunk(ged_ring_at(&loop_io->results, slot), bytes, loop_io->consumed_bytes);
    out->steps = loop_io->consumed_bytes + out->data.len == bytes;
  }
  out->gears = loop_io->gears + slot;
  out->n_gears = loop_io->plan->n_gears ? out->steps : 0;
  if (!loop_io->profiles) return true;
  out->profiles = loop_io->profiles + slot;
  out->n_profiles = out->steps;
  return true;
}

void ged_loop_io_consume(ged_loop_io_t *loop_io, const Ged__V1__StepResults *results) {
  loop_io->consumed_bytes = results->steps ? 0 : loop_io->consumed_bytes + results->data.len;
  loop_io->consumed += results->steps;
}

uint64_t ged_loop_io_steps(const ged_loop_io_t *loop_io) { return loop_io->steps; }

ged_loop_io_state_t ged_loop_io_state(const ged_loop_io_t *loop_io) {
  if (loop_io->stopped) return GED_LOOP_IO_OVER;
  bool data_ended = loop_io->data_ended; /* Before the queues, or a last batch could be missed. */
  uint64_t steps = loop_io->steps;
  if (find_empty(loop_io, steps)) return data_ended ? GED_LOOP_IO_OVER : GED_LOOP_IO_WAITING;
  return steps - loop_io->consumed < loop_io->results.count ? GED_LOOP_IO_READY
                                                            : GED_LOOP_IO_WAITING;
}

uint64_t ged_loop_io_runnable_steps(const ged_loop_io_t *loop_io) {
  uint64_t last = loop_io->consumed + loop_io->results.count;
  for (size_t i = 0; i < loop_io->queue_count; i++) {
    uint64_t arrived = loop_io->queues[i].arrived;
    if (arrived < last) last = arrived;
  }
  return loop_io->stopped ? 0 : last - loop_io->begun;
}

void ged_loop_io_begin_step(ged_loop_io_t *loop_io, const void **feeds, ged_type_t *types) {
  for (size_t i = 0, first = 0; i < loop_io->queue_count; i++) {
    ged_queue_batch(&loop_io->queues[i], loop_io->begun, feeds + first, types + first);
    first += loop_io->queues[i].info->n_tensors;
  }
  loop_io->begun++;
}

static size_t header_bytes(const Ged__V1__Plan *plan) {
  return ged_tensor_infos_open(plan->outputs, plan->n_outputs) * sizeof(int64_t);
}

ged_status_t ged_loop_io_reserve_result(ged_loop_io_t *loop_io, size_t output_bytes) {
  return ged_ring_fit(&loop_io->results, loop_io->begun - 1,
                      header_bytes(loop_io->plan) + output_bytes);
}

static ged_status_t write_result(ged_loop_io_t *loop_io, const ged_model_t *model, size_t slot) {
  const Ged__V1__Plan *plan = loop_io->plan;
  size_t header = header_bytes(plan), bytes = header;
  for (size_t i = 0; i < plan->n_outputs; i++)
    bytes += (size_t)ged_type_bytes(&ged_model_output(model, i)->type);
  GED_TRY(ged_ring_fit(&loop_io->results, slot, bytes));
  loop_io->result_bytes[slot] = bytes;
  uint8_t *extents = ged_ring_at(&loop_io->results, slot), *values = extents + header;
  for (size_t i = 0; i < plan->n_outputs; i++, values += bytes) {
    const ged_device_tensor_t *output = ged_model_output(model, i);
    for (int axis = 0; axis < output->type.rank; axis++)
      if (plan->outputs[i]->dims[axis] < 0)
        extents = mempcpy(extents, &output->type.dims[axis], sizeof(int64_t));
    bytes = (size_t)ged_type_bytes(&output->type);
    GED_TRY(ged_region_read(&output->memory, 0, values, bytes));
  }
  return GED_OK;
}

ged_status_t ged_loop_io_end_step(ged_loop_io_t *loop_io, const ged_model_t *model,
                                  const Ged__V1__StepProfile *profile) {
  size_t slot = loop_io->steps % loop_io->results.count;
  GED_TRY(write_result(loop_io, model, slot));
  loop_io->gears[slot] = ged_model_gear(model);
  if (profile) {
    Ged__V1__StepProfile *kept = loop_io->profiles[slot];
    float *times = kept->all_reduce_ms;
    *kept = *profile;
    kept->all_reduce_ms =
        memcpy(times, profile->all_reduce_ms, profile->n_all_reduce_ms * sizeof *times);
  }
  loop_io->steps++;
  return GED_OK;
}
