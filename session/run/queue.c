#include "session/run/queue.h"

#include "core/target/target.h"
#include "runtime/runtime.h"

static size_t aligned(size_t bytes) {
  return (size_t)ged_round_up((int64_t)bytes, GED_TENSOR_ALIGNMENT);
}

static ged_status_t declare_tensor(const Ged__V1__TensorInfo *planned,
                                   const Ged__V1__TensorInfo *declared, ged_type_t *out) {
  GED_TRY(ged_tensor_info_read(declared, out));
  return ged_tensor_info_accept(planned, out);
}

ged_status_t ged_queue_declare(ged_queue_t *queue, const Ged__V1__PlanQueue *declared,
                               ged_arena_t *arena) {
  size_t count = queue->info->n_tensors;
  if (queue->declared) return ged_invalid("it is listed twice");
  if (declared->n_tensors != count)
    return ged_invalid("%zu tensors are given, and the plan takes %zu", declared->n_tensors, count);
  queue->declared = GED_NEW(arena, ged_type_t, count);
  for (size_t i = 0; i < count; i++)
    GED_TRY(ged_status_wrap(
        declare_tensor(queue->info->tensors[i], declared->tensors[i], &queue->declared[i]),
        "tensor %zu", i));
  queue->open = ged_tensor_infos_open(declared->tensors, count);
  queue->extents = GED_NEW(arena, int64_t, queue->open);
  queue->fields = GED_NEW(arena, struct ged_field, count + 1);
  return GED_OK;
}

/* A declared type, with the next of some extents in place of its open ones. */
static ged_type_t close_type(const ged_type_t *declared, const int64_t **extents) {
  ged_type_t type = *declared;
  for (int axis = 0; axis < type.rank; axis++)
    if (type.dims[axis] < 0) type.dims[axis] = *(*extents)++;
  return type;
}

/* Sets the fields, and the size on the wire, from the extents. */
static ged_status_t lay_out(ged_queue_t *queue) {
  const int64_t *extents = queue->extents;
  queue->bytes = queue->fields[0].bytes = queue->open * sizeof *extents;
  size_t offset = aligned(queue->bytes);
  for (size_t i = 0; i < queue->info->n_tensors; i++) {
    ged_type_t given = close_type(&queue->declared[i], &extents), type;
    GED_TRY(ged_status_wrap(ged_type_make(given.dtype, given.dims, (size_t)given.rank, &type),
                            "queue \"%s\", tensor %zu", queue->info->name, i));
    size_t bytes = (size_t)ged_type_bytes(&type);
    queue->fields[i + 1] = (struct ged_field){offset, bytes};
    queue->bytes += bytes;
    offset += aligned(bytes);
    if (offset > INT64_MAX) return ged_invalid("a batch's size overflows");
  }
  if (!queue->bytes) queue->bytes = queue->fields[0].bytes = 1; /* So that it counts. */
  queue->slot_bytes = offset ? offset : GED_TENSOR_ALIGNMENT;
  return GED_OK;
}

ged_status_t ged_queue_open(ged_queue_t *queue, size_t capacity, ged_budget_t *budget) {
  GED_TRY(lay_out(queue));
  return ged_ring_announce(&queue->ring, capacity, queue->slot_bytes, budget, "a queue");
}

/* The extents have come. They stay with their batch. */
static ged_status_t take_extents(ged_queue_t *queue) {
  memcpy(queue->extents, ged_ring_at(&queue->ring, queue->arrived), queue->fields[0].bytes);
  GED_TRY(lay_out(queue));
  return ged_budget_check_announced(queue->ring.block->budget, queue->slot_bytes, queue->ring.what);
}

ged_status_t ged_queue_fill(ged_queue_t *queue, ProtobufCBinaryData *data) {
  const struct ged_field *field = &queue->fields[queue->field];
  size_t bytes = field->bytes - queue->into < data->len ? field->bytes - queue->into : data->len;
  GED_TRY(ged_ring_extend(&queue->ring, queue->arrived,
                          aligned(field->offset + queue->into + bytes), queue->slot_bytes));
  memcpy(ged_ring_at(&queue->ring, queue->arrived) + field->offset + queue->into, data->data,
         bytes);
  *data = (ProtobufCBinaryData){data->len - bytes, data->data + bytes};
  queue->into += bytes;
  queue->filled += bytes;
  if (queue->into < field->bytes) return GED_OK;
  if (queue->field == 0 && queue->open) GED_TRY(take_extents(queue));
  queue->field++;
  queue->into = 0;
  if (queue->filled < queue->bytes) return GED_OK;
  queue->filled = queue->field = 0;
  queue->arrived++;
  return GED_OK;
}

void ged_queue_batch(const ged_queue_t *queue, uint64_t batch, const void **out_data,
                     ged_type_t *out_types) {
  const void *slot = ged_ring_at(&queue->ring, batch);
  const int64_t *extents = slot;
  size_t offset = aligned(queue->open * sizeof *extents);
  for (size_t i = 0; i < queue->info->n_tensors; i++) {
    out_types[i] = close_type(&queue->declared[i], &extents);
    out_data[i] = (const char *)slot + offset;
    offset += aligned((size_t)ged_type_bytes(&out_types[i]));
  }
}
