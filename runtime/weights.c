#include "runtime/weights.h"

/* A weight that an accelerator's plan keeps on the host. */
typedef struct {
  const uint64_t *offset; /* In the plan's weight region. */
  size_t bytes;
} resident_t;

typedef GED_VEC(resident_t *) residents_t;

static void list_residents(const Ged__V1__Program *program, ged_map_t *known,
                           residents_t *residents, ged_arena_t *arena) {
  for (size_t i = 0; i < program->n_buffers; i++) {
    const Ged__V1__Buffer *buffer = program->buffers[i];
    if (buffer->space != GED__V1__SPACE__SPACE_WEIGHT ||
        buffer->memory_type != GED__V1__MEMORY_TYPE__MEMORY_TYPE_HOST)
      continue;
    void **slot = ged_map_slot(known, arena, &buffer->offset, sizeof buffer->offset);
    if (!*slot) GED_PUSH(arena, residents, *slot = GED_NEW(arena, resident_t, 1));
    resident_t *resident = *slot;
    resident->offset = &buffer->offset;
    if (buffer->bytes > resident->bytes) resident->bytes = buffer->bytes;
  }
}

static size_t room_for(const resident_t *resident) {
  return (size_t)ged_round_up((int64_t)resident->bytes, GED_TENSOR_ALIGNMENT);
}

/* The plan mixes them with the device's. Here they lie end to end. */
static ged_status_t fill_host_side(ged_frame_t *frame, ged_arena_t *arena) {
  const Ged__V1__Plan *plan = frame->plan;
  ged_map_t known = {0};
  residents_t residents = {0};
  for (size_t i = 0; i < plan->n_programs; i++)
    list_residents(plan->programs[i], &known, &residents, arena);
  if (!residents.size) return GED_OK;
  size_t bytes = 0;
  for (size_t i = 0; i < residents.size; i++)
    if (__builtin_add_overflow(bytes, room_for(residents.data[i]), &bytes)) bytes = SIZE_MAX;
  GED_TRY(ged_region_alloc_in(frame->device->staging, bytes, "the host's weights",
                              &frame->host.weights));
  char *home = frame->host.weights.base;
  for (size_t i = 0; i < residents.size; home += room_for(residents.data[i++])) {
    const resident_t *resident = residents.data[i];
    *ged_map_slot(&frame->host.homes, arena, resident->offset, sizeof *resident->offset) = home;
    if (*resident->offset >= plan->constants.len) continue;
    size_t left = plan->constants.len - *resident->offset;
    memcpy(home, plan->constants.data + *resident->offset,
           left < resident->bytes ? left : resident->bytes);
  }
  return GED_OK;
}

/* A program that runs once. */
typedef struct {
  ged_program_t program;
  ged_context_t *context;
  const ged_frame_t *frame;
  ged_task_range_t all;
  bool issued;
} errand_t;

static ged_status_t issue_once(void *data, bool *out_done) {
  errand_t *errand = data;
  *out_done = errand->issued;
  errand->issued = true;
  return *out_done ? GED_OK
                   : ged_program_issue(&errand->program, errand->context, errand->frame,
                                       errand->all, NULL);
}

static ged_status_t run_errand(errand_t *errand, ged_preparer_t *preparer,
                               const ged_cancel_t *cancel) {
  const Ged__V1__Program *message = errand->program.work.message;
  const ged_backend_t *backend = errand->context->device->backend;
  GED_TRY(ged_program_prepare(&errand->program, preparer, cancel));
  GED_TRY(ged_frame_fit_program(preparer->frame, &errand->program.room));
  if (backend->reserve)
    backend->reserve(errand->context, message->stream_count, message->event_count,
                     message->n_tasks);
  return backend->run(errand->context, issue_once, errand, cancel);
}

/* The load program leaves nothing behind but the weight region. */
ged_status_t ged_weights_load(ged_frame_t *frame, ged_context_t *context,
                              const void *const *weights, const ged_cancel_t *cancel,
                              ged_arena_t *arena) {
  const Ged__V1__Plan *plan = frame->plan;
  GED_TRY(ged_region_alloc(frame->device, plan->weight_bytes, "the weights", &frame->weights));
  GED_TRY(ged_region_write(&frame->weights, 0, plan->constants.data, plan->constants.len));
  if (ged_is_accelerator(frame->device)) GED_TRY(fill_host_side(frame, arena));
  const Ged__V1__Program *load = plan->programs[plan->n_programs - 1];
  if (load->role != GED__V1__ROLE__ROLE_LOAD) return GED_OK;
  errand_t errand = {{{load, load}}, context, frame, {0, load->n_tasks, cancel}};
  frame->weight_inputs = GED_NEW(&errand.program.memory, ged_place_t, plan->n_weights);
  for (size_t i = 0; i < plan->n_weights; i++)
    frame->weight_inputs[i] = (ged_place_t){{.memory = {(char *)weights[i]}}, plan->weights[i]};
  ged_preparer_t preparer = {frame, ged_packed_create(frame->device), 1};
  ged_status_t status = run_errand(&errand, &preparer, cancel);
  frame->weight_inputs = NULL;
  ged_program_destroy(&errand.program);
  ged_packed_destroy(preparer.packed);
  ged_frame_drop_arena(frame);
  return status;
}
