#include "runtime/exec/staging.h"

#include "core/plan/specialize.h"
#include "core/plan/tensor_info.h"

/* Steps are queued for about a slice by the cost model, so that a run still stops promptly. */
enum { MAX_QUEUED_STEPS = 64, QUEUED_NS = 20 * 1000 * 1000, QUEUED_BYTES = 64 << 20 };

/* The pinned memory of one queued step. */
typedef struct {
  ged_region_t to_device;
  ged_region_t from_device; /* Its first byte says that the outputs behind it have arrived. */
  ged_device_tensor_t *outputs;
  uint32_t gear;
} queued_step_t;

struct ged_staging {
  ged_frame_t *frame;
  /* The device's memory for each input, feed and output that is not pooled. */
  ged_region_t *device_buffers;
  queued_step_t *steps;
  size_t capacity, queued_count, collected_count;
  const queued_step_t *latest;
};

static size_t bytes_of(const ged_frame_tensor_t *place) {
  return (size_t)ged_type_bytes(&place->tensor.type);
}

static size_t aligned(size_t bytes) {
  return (size_t)ged_round_up((int64_t)bytes, GED_TENSOR_ALIGNMENT);
}

static size_t total_bytes(const ged_frame_tensor_t *first, const ged_frame_tensor_t *end) {
  size_t bytes = 0;
  for (; first < end; first++) bytes += aligned(bytes_of(first));
  return bytes;
}

/* As far as the plan knows: the size of an input, a feed or an output in its largest gear. */
static size_t largest_bytes(const ged_frame_t *frame, const ged_frame_tensor_t *place) {
  size_t most = ged_tensor_info_bytes(place->info);
  for (size_t i = 0; i < frame->plan->n_gears; i++) {
    const Ged__V1__Gear *gear = frame->plan->gears[i];
    size_t bytes =
        ged_tensor_info_bytes(place < frame->outputs ? gear->inputs[place - frame->inputs]
                                                     : gear->outputs[place - frame->outputs]);
    if (bytes > most) most = bytes;
  }
  return most;
}

static ged_region_t *device_buffer_of(const ged_staging_t *staging, ged_frame_tensor_t *place) {
  return place->pooled ? &place->tensor.memory
                       : &staging->device_buffers[place - staging->frame->inputs];
}

static ged_status_t fit_device_buffer(const ged_staging_t *staging, ged_frame_tensor_t *place,
                                      size_t bytes) {
  const ged_frame_t *frame = staging->frame;
  return ged_status_wrap(
      ged_frame_fit(frame, frame->device->memory, device_buffer_of(staging, place), bytes, "it"),
      "%s \"%s\"", place->kind, place->info->name);
}

/* Nothing is known of an open program's time. Gears are taken as equally slow. */
static size_t count_queued_steps(const Ged__V1__Plan *plan, size_t step_bytes) {
  double ns = 1;
  for (size_t i = 0; i < plan->n_programs; i++) {
    const Ged__V1__Program *program = plan->programs[i];
    if (ged_program_is_open(program)) return 1;
    for (size_t j = 0; j < program->n_tasks && program->role != GED__V1__ROLE__ROLE_LOAD; j++)
      ns += (double)program->tasks[j]->modelled_ns / (double)(plan->n_gears ? plan->n_gears : 1);
  }
  int64_t count = ged_min((int64_t)(QUEUED_NS / ns), (int64_t)(QUEUED_BYTES / (step_bytes + 1)));
  return count < 1 ? 1 : (size_t)ged_min(count, MAX_QUEUED_STEPS);
}

ged_status_t ged_staging_create(ged_frame_t *frame, ged_arena_t *arena, ged_staging_t **out) {
  ged_staging_t *staging = *out = GED_NEW(arena, ged_staging_t, 1);
  *staging = (ged_staging_t){frame, GED_NEW(arena, ged_region_t, frame->slots - frame->inputs)};
  size_t step_bytes = 0;
  for (ged_frame_tensor_t *place = frame->inputs; place < frame->slots; place++) {
    size_t bytes = largest_bytes(frame, place);
    GED_TRY(fit_device_buffer(staging, place, bytes));
    if (place >= frame->feeds) step_bytes += bytes;
  }
  staging->capacity = count_queued_steps(frame->plan, step_bytes);
  staging->latest = staging->steps = GED_NEW(arena, queued_step_t, staging->capacity);
  for (size_t i = 0; i < staging->capacity; i++)
    staging->steps[i].outputs = GED_NEW(arena, ged_device_tensor_t, frame->plan->n_outputs);
  return GED_OK;
}

void ged_staging_destroy(ged_staging_t *staging) {
  if (!staging) return;
  const ged_frame_t *frame = staging->frame;
  for (ptrdiff_t i = 0; i < frame->slots - frame->inputs; i++)
    ged_region_free(frame->device, &staging->device_buffers[i]);
  for (size_t i = 0; i < staging->capacity; i++) {
    ged_region_free(frame->device, &staging->steps[i].to_device);
    ged_region_free(frame->device, &staging->steps[i].from_device);
  }
}

/* Nothing that is queued uses the staging of the step that comes next, so this need not wait. */
static ged_status_t fit_staging(const ged_frame_t *frame, ged_region_t *staging, size_t bytes) {
  if (bytes <= staging->bytes) return GED_OK;
  ged_region_free(frame->device, staging);
  return ged_region_alloc_in(frame->device->staging, bytes, "a step's staging", staging);
}

ged_status_t ged_staging_copy_in(ged_staging_t *staging, bool has_inputs) {
  const ged_frame_t *frame = staging->frame;
  ged_region_t *pinned = &staging->steps[staging->queued_count].to_device;
  ged_frame_tensor_t *first = has_inputs ? frame->feeds : frame->inputs;
  GED_TRY(fit_staging(frame, pinned, total_bytes(first, frame->outputs)));
  size_t offset = 0;
  for (ged_frame_tensor_t *place = first; place < frame->outputs;
       offset += aligned(bytes_of(place++))) {
    size_t bytes = bytes_of(place);
    if (!bytes) continue;
    GED_TRY(fit_device_buffer(staging, place, bytes));
    const void *staged = memcpy(pinned->base + offset, place->tensor.memory.base, bytes);
    GED_TRY(frame->device->memory->transfers->queue_copy(
        frame->context, GED_TO_DEVICE, device_buffer_of(staging, place)->base, staged, bytes));
  }
  for (ged_frame_tensor_t *place = frame->inputs; place < frame->slots; place++)
    if (!place->pooled) place->tensor.memory = *device_buffer_of(staging, place);
  return GED_OK;
}

ged_status_t ged_staging_reserve(ged_staging_t *staging) {
  const ged_frame_t *frame = staging->frame;
  return fit_staging(frame, &staging->steps[staging->queued_count].from_device,
                     GED_TENSOR_ALIGNMENT + total_bytes(frame->outputs, frame->slots));
}

ged_status_t ged_staging_copy_out(ged_staging_t *staging, uint32_t gear) {
  const ged_frame_t *frame = staging->frame;
  const ged_transfers_t *transfers = frame->device->memory->transfers;
  queued_step_t *queued = &staging->steps[staging->queued_count];
  size_t offset = GED_TENSOR_ALIGNMENT;
  GED_TRY(ged_staging_reserve(staging));
  for (const ged_frame_tensor_t *place = frame->outputs; place < frame->slots;
       offset += aligned(bytes_of(place++))) {
    ged_region_t room = ged_region_part(&queued->from_device, offset, bytes_of(place));
    queued->outputs[place - frame->outputs] = (ged_device_tensor_t){place->tensor.type, room};
    if (room.bytes)
      GED_TRY(transfers->queue_copy(frame->context, GED_FROM_DEVICE, room.base,
                                    place->tensor.memory.base, room.bytes));
  }
  queued->gear = gear;
  *queued->from_device.base = 0;
  GED_TRY(transfers->queue_flag(frame->context, (uint8_t *)queued->from_device.base));
  staging->queued_count++;
  return GED_OK;
}

bool ged_staging_full(const ged_staging_t *staging) {
  return staging->queued_count == staging->capacity;
}

bool ged_staging_collect(ged_staging_t *staging, void *const *outputs) {
  const queued_step_t *queued = &staging->steps[staging->collected_count];
  if (staging->collected_count == staging->queued_count || *queued->from_device.base != 1)
    return false;
  for (size_t i = 0; i < staging->frame->plan->n_outputs; i++) {
    const ged_region_t *arrived = &queued->outputs[i].memory;
    if (!staging->frame->outputs[i].pooled && arrived->bytes)
      memcpy(outputs[i], arrived->base, arrived->bytes);
  }
  staging->latest = queued;
  staging->collected_count++;
  return true;
}

size_t ged_staging_reset(ged_staging_t *staging) {
  size_t lost = staging->queued_count - staging->collected_count;
  staging->queued_count = staging->collected_count = 0;
  return lost;
}

const ged_device_tensor_t *ged_staging_output(const ged_staging_t *staging, size_t index) {
  return &staging->latest->outputs[index];
}

uint32_t ged_staging_gear(const ged_staging_t *staging) { return staging->latest->gear; }
