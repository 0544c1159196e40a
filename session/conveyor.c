#include "session/conveyor.h"

#include <inttypes.h>

#include "core/alloc.h"
#include "core/map.h"
#include "session/queue.h"

enum { MAX_CAPACITY = 65536 };

struct ged_conveyor {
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

static ged_status_t find_queue(const ged_conveyor_t *conveyor, const char *name,
                               ged_queue_t **out) {
  *out = ged_map_get(&conveyor->queues_by_name, name);
  return *out ? GED_OK : ged_invalid("the plan has no queue \"%s\"", name);
}

static ged_status_t create_queues(ged_conveyor_t *conveyor, const Ged__V1__Plan *plan,
                                  const Ged__V1__LoopStart *start) {
  if (start->queue_capacity > MAX_CAPACITY)
    return ged_invalid("queue_capacity is %" PRIu32 ", and the limit is %d", start->queue_capacity,
                       MAX_CAPACITY);
  ged_arena_t *arena = &conveyor->arena;
  conveyor->queues = GED_NEW(arena, ged_queue_t, plan->n_queues);
  for (size_t i = 0; i < plan->n_queues; i++) {
    ged_queue_t *queue = &conveyor->queues[conveyor->queue_count++];
    queue->info = plan->queues[i];
    ged_map_put(&conveyor->queues_by_name, arena, queue->info->name, queue);
  }
  for (size_t i = 0; i < start->n_queues; i++) {
    ged_queue_t *queue;
    GED_TRY(find_queue(conveyor, start->queues[i]->name, &queue));
    GED_TRY(ged_status_wrap(ged_queue_declare(queue, start->queues[i], arena), "queue \"%s\"",
                            queue->info->name));
  }
  conveyor->capacity = start->queue_capacity
                           ? start->queue_capacity
                           : ged_ring_count_for(largest_batches(plan), start->iterations);
  for (ged_queue_t *queue = conveyor->queues; queue < conveyor->queues + plan->n_queues; queue++) {
    if (!queue->declared) return ged_invalid("queue \"%s\" is missing", queue->info->name);
    GED_TRY(ged_queue_open(queue, conveyor->capacity, arena->budget));
  }
  return GED_OK;
}

static ged_status_t create_results(ged_conveyor_t *conveyor, const Ged__V1__Plan *plan,
                                   const Ged__V1__LoopStart *start) {
  ged_arena_t *arena = &conveyor->arena;
  size_t reduces = start->profile ? ged_count_all_reduces(plan) : 0, bytes = largest_outputs(plan);
  bool bounded = bytes != SIZE_MAX;
  if (bounded) bytes += ged_tensor_infos_open(plan->outputs, plan->n_outputs) * sizeof(int64_t);
  size_t slots = /* Breakdowns weigh more, as they are never chunked. */
      ged_ring_count_for(bounded ? bytes + 4 * reduces * sizeof(float) : bytes, start->iterations);
  conveyor->result_bytes = GED_NEW(arena, size_t, slots);
  conveyor->gears = GED_NEW(arena, uint32_t, slots);
  if (start->profile) conveyor->profiles = GED_NEW(arena, Ged__V1__StepProfile *, slots);
  for (size_t i = 0; i < slots && start->profile; i++) {
    conveyor->profiles[i] = GED_NEW(arena, Ged__V1__StepProfile, 1);
    conveyor->profiles[i]->all_reduce_ms = GED_NEW(arena, float, reduces);
  }
  static const char what[] = "the queue of results";
  GED_TRY(ged_ring_create(&conveyor->results, slots, bounded ? bytes : 0, arena->budget, what));
  return ged_blob_create(bytes < GED_CHUNK_BYTES / slots ? bytes * slots : GED_CHUNK_BYTES,
                         arena->budget, what, &conveyor->outbox);
}

ged_status_t ged_conveyor_create(const ged_plan_t *plan, const Ged__V1__LoopStart *start,
                                 ged_budget_t *budget, ged_conveyor_t **out) {
  ged_conveyor_t *conveyor = GED_CALLOC(ged_conveyor_t);
  conveyor->arena.budget = budget;
  conveyor->plan = ged_plan_message(plan);
  ged_status_t status = create_queues(conveyor, conveyor->plan, start);
  if (!status) status = create_results(conveyor, conveyor->plan, start);
  if (!status) status = ged_arena_check(&conveyor->arena);
  if (status) ged_conveyor_destroy(conveyor);
  *out = status ? NULL : conveyor;
  return status;
}

void ged_conveyor_destroy(ged_conveyor_t *conveyor) {
  if (!conveyor) return;
  for (size_t i = 0; i < conveyor->queue_count; i++) ged_ring_destroy(&conveyor->queues[i].ring);
  ged_ring_destroy(&conveyor->results);
  ged_blob_release(conveyor->outbox);
  ged_arena_clear(&conveyor->arena);
  free(conveyor);
}

size_t ged_conveyor_capacity(const ged_conveyor_t *conveyor) { return conveyor->capacity; }

ged_status_t ged_conveyor_feed(ged_conveyor_t *conveyor, Ged__V1__QueueChunk *chunk) {
  ged_queue_t *queue;
  GED_TRY(find_queue(conveyor, chunk->queue, &queue));
  if (conveyor->data_ended)
    return ged_invalid("queue \"%s\" is given data after its end", chunk->queue);
  while (chunk->data.len && queue->arrived - conveyor->steps < conveyor->capacity)
    GED_TRY(ged_queue_fill(queue, &chunk->data));
  return GED_OK;
}

static const ged_queue_t *find_empty(const ged_conveyor_t *conveyor, uint64_t steps) {
  for (size_t i = 0; i < conveyor->queue_count; i++)
    if (conveyor->queues[i].arrived == steps) return &conveyor->queues[i];
  return NULL;
}

ged_status_t ged_conveyor_has_room(const ged_conveyor_t *conveyor, const Ged__V1__QueueChunk *chunk,
                                   bool *out) {
  ged_queue_t *queue;
  GED_TRY(find_queue(conveyor, chunk->queue, &queue));
  uint64_t steps = conveyor->steps;
  *out = queue->arrived - steps < conveyor->capacity;
  const ged_queue_t *empty = *out ? NULL : find_empty(conveyor, steps);
  if (!empty) return GED_OK;
  return ged_error(
      GED_FAILED_PRECONDITION,
      "queue \"%s\" is full with %zu batches while queue \"%s\" is empty: feed them in "
      "turn, or raise queue_capacity",
      chunk->queue, conveyor->capacity, empty->info->name);
}

ged_status_t ged_conveyor_end_data(ged_conveyor_t *conveyor) {
  conveyor->data_ended = true;
  for (size_t i = 0; i < conveyor->queue_count; i++) {
    const ged_queue_t *queue = &conveyor->queues[i];
    if (queue->filled && queue->open && !queue->field)
      return ged_invalid("queue \"%s\" ends within a batch's extents", queue->info->name);
    if (queue->filled)
      return ged_invalid("queue \"%s\" ends %zu bytes into a batch of %zu", queue->info->name,
                         queue->filled, queue->bytes);
  }
  return GED_OK;
}

void ged_conveyor_stop(ged_conveyor_t *conveyor) { conveyor->stopped = true; }

bool ged_conveyor_stopped(const ged_conveyor_t *conveyor) { return conveyor->stopped; }

/* Puts as many whole results in the outbox as it holds, up to the ring's end. */
static void gather(ged_conveyor_t *conveyor, size_t slot, size_t ready, Ged__V1__StepResults *out) {
  out->data.data = conveyor->outbox->data;
  for (; out->steps < ready && slot < conveyor->results.count; out->steps++, slot++) {
    size_t bytes = conveyor->result_bytes[slot];
    if (bytes > conveyor->outbox->size - out->data.len) return;
    memcpy(out->data.data + out->data.len, ged_ring_at(&conveyor->results, slot), bytes);
    out->data.len += bytes;
  }
}

bool ged_conveyor_peek(ged_conveyor_t *conveyor, Ged__V1__StepResults *out) {
  size_t ready = conveyor->steps - conveyor->consumed;
  size_t slot = conveyor->consumed % conveyor->results.count;
  if (!ready) return false;
  ged__v1__step_results__init(out);
  gather(conveyor, slot, ready, out);
  if (!out->steps) {
    size_t bytes = conveyor->result_bytes[slot];
    out->data = ged_chunk(ged_ring_at(&conveyor->results, slot), bytes, conveyor->consumed_bytes);
    out->steps = conveyor->consumed_bytes + out->data.len == bytes;
  }
  out->gears = conveyor->gears + slot;
  out->n_gears = conveyor->plan->n_gears ? out->steps : 0;
  if (!conveyor->profiles) return true;
  out->profiles = conveyor->profiles + slot;
  out->n_profiles = out->steps;
  return true;
}

void ged_conveyor_consume(ged_conveyor_t *conveyor, const Ged__V1__StepResults *results) {
  conveyor->consumed_bytes = results->steps ? 0 : conveyor->consumed_bytes + results->data.len;
  conveyor->consumed += results->steps;
}

uint64_t ged_conveyor_steps(const ged_conveyor_t *conveyor) { return conveyor->steps; }

ged_conveyor_state_t ged_conveyor_state(const ged_conveyor_t *conveyor) {
  if (conveyor->stopped) return GED_CONVEYOR_OVER;
  bool data_ended = conveyor->data_ended; /* Before the queues, or a last batch could be missed. */
  uint64_t steps = conveyor->steps;
  if (find_empty(conveyor, steps)) return data_ended ? GED_CONVEYOR_OVER : GED_CONVEYOR_WAITING;
  return steps - conveyor->consumed < conveyor->results.count ? GED_CONVEYOR_READY
                                                              : GED_CONVEYOR_WAITING;
}

uint64_t ged_conveyor_steps_in_hand(const ged_conveyor_t *conveyor) {
  uint64_t last = conveyor->consumed + conveyor->results.count;
  for (size_t i = 0; i < conveyor->queue_count; i++) {
    uint64_t arrived = conveyor->queues[i].arrived;
    if (arrived < last) last = arrived;
  }
  return conveyor->stopped ? 0 : last - conveyor->begun;
}

void ged_conveyor_begin_step(ged_conveyor_t *conveyor, const void **feeds, ged_type_t *types) {
  for (size_t i = 0, first = 0; i < conveyor->queue_count; i++) {
    ged_queue_batch(&conveyor->queues[i], conveyor->begun, feeds + first, types + first);
    first += conveyor->queues[i].info->n_tensors;
  }
  conveyor->begun++;
}

static size_t header_bytes(const Ged__V1__Plan *plan) {
  return ged_tensor_infos_open(plan->outputs, plan->n_outputs) * sizeof(int64_t);
}

ged_status_t ged_conveyor_reserve_result(ged_conveyor_t *conveyor, size_t output_bytes) {
  return ged_ring_fit(&conveyor->results, conveyor->begun - 1,
                      header_bytes(conveyor->plan) + output_bytes);
}

static ged_status_t write_result(ged_conveyor_t *conveyor, const ged_model_t *model, size_t slot) {
  const Ged__V1__Plan *plan = conveyor->plan;
  size_t header = header_bytes(plan), bytes = header;
  for (size_t i = 0; i < plan->n_outputs; i++)
    bytes += (size_t)ged_type_bytes(&ged_model_output(model, i)->type);
  GED_TRY(ged_ring_fit(&conveyor->results, slot, bytes));
  conveyor->result_bytes[slot] = bytes;
  uint8_t *extents = ged_ring_at(&conveyor->results, slot), *values = extents + header;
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

ged_status_t ged_conveyor_end_step(ged_conveyor_t *conveyor, const ged_model_t *model,
                                   const Ged__V1__StepProfile *profile) {
  size_t slot = conveyor->steps % conveyor->results.count;
  GED_TRY(write_result(conveyor, model, slot));
  conveyor->gears[slot] = ged_model_gear(model);
  if (profile) {
    Ged__V1__StepProfile *kept = conveyor->profiles[slot];
    float *times = kept->all_reduce_ms;
    *kept = *profile;
    kept->all_reduce_ms =
        memcpy(times, profile->all_reduce_ms, profile->n_all_reduce_ms * sizeof *times);
  }
  conveyor->steps++;
  return GED_OK;
}
