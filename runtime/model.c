/* Loads plans onto a device. */
#include "runtime/model.h"

#include "core/alloc.h"
#include "core/resolve.h"
#include "core/task.h"
#include "core/tensor_info.h"

/* A program that runs once. */
typedef struct {
  ged_program_t program;
  ged_context_t *context;
  const ged_frame_t *frame;
  bool issued;
} errand_t;

static ged_status_t issue_once(void *data, bool *out_done) {
  errand_t *errand = data;
  *out_done = errand->issued;
  if (!errand->issued) ged_program_issue(&errand->program, errand->context, errand->frame, NULL);
  errand->issued = true;
  return GED_OK;
}

static ged_status_t run_errand(errand_t *errand, ged_preparer_t *preparer,
                               const ged_cancel_t *cancel) {
  const Ged__V1__Program *message = errand->program.message;
  GED_TRY(ged_program_prepare(&errand->program, preparer, cancel));
  GED_TRY(ged_frame_fit_program(preparer->frame, message->arena_bytes,
                                ged_program_scratch_bytes(&errand->program)));
  ged_context_reserve(errand->context, message->stream_count, message->event_count,
                      message->n_tasks);
  return ged_context_run(errand->context, issue_once, errand, cancel);
}

/* The load program leaves nothing behind but the weight region. */
static ged_status_t fill_weights(ged_model_t *model, ged_context_t *context,
                                 const void *const *weights, const ged_cancel_t *cancel) {
  ged_frame_t *frame = &model->frame;
  const Ged__V1__Plan *plan = frame->plan;
  GED_TRY(ged_region_alloc(frame->device, plan->weight_bytes, "the weights", &frame->weights));
  ged_region_write(&frame->weights, 0, plan->constants.data, plan->constants.len);
  const Ged__V1__Program *load = ged_plan_program(model->plan, GED__V1__ROLE__ROLE_LOAD);
  if (!load) return GED_OK;
  errand_t errand = {{load, load}, context, frame};
  frame->weight_inputs = GED_NEW(&errand.program.memory, ged_place_t, plan->n_weights);
  for (size_t i = 0; i < plan->n_weights; i++)
    frame->weight_inputs[i] = (ged_place_t){{.memory = {(char *)weights[i]}}, plan->weights[i]};
  ged_preparer_t preparer = {frame, ged_packed_create(frame->device)};
  ged_status_t status = run_errand(&errand, &preparer, cancel);
  frame->weight_inputs = NULL;
  ged_program_destroy(&errand.program);
  ged_packed_destroy(preparer.packed);
  ged_frame_drop_arena(frame);
  return status;
}

static void add_routine(ged_model_t *model, const Ged__V1__Program *message) {
  uint32_t number = (uint32_t)model->routine_count++;
  ged_routine_t *routine = &model->routines[number];
  routine->message = message;
  routine->control = ged_program_control(message);
  for (size_t i = 0; i < message->n_tasks; i++) {
    const Ged__V1__Task *task = message->tasks[i];
    routine->span_count += task->kind == GED__V1__TASK_KIND__TASK_KIND_KERNEL ||
                           task->kind == GED__V1__TASK_KIND__TASK_KIND_PROFILER_TRACE;
  }
  for (size_t i = 0; routine->control && i < routine->control->n_targets; i++)
    model->iterates |= routine->control->targets[i] && routine->control->targets[i] <= number;
  if (ged_program_open(message))
    routine->template = ged_template_create(model->frame.plan, number, &model->memory);
  ged_weights_count_readers(&model->preparer, message, &model->memory);
  if (message->stream_count > model->stream_count) model->stream_count = message->stream_count;
  if (message->event_count > model->event_count) model->event_count = message->event_count;
  if (message->n_tasks > model->task_count) model->task_count = message->n_tasks;
}

/* Prepares the programs of known shapes, and gives them all the memory that they share. */
static ged_status_t prepare_routines(ged_model_t *model, const ged_cancel_t *cancel) {
  size_t arena_bytes = 0, scratch_bytes = 0;
  for (size_t i = 0; i < model->routine_count; i++) {
    ged_routine_t *routine = &model->routines[i];
    if (routine->template) continue;
    routine->prepared = (ged_program_t){routine->message, routine->message};
    GED_TRY(ged_program_prepare(&routine->prepared, &model->preparer, cancel));
    size_t scratch = ged_program_scratch_bytes(&routine->prepared);
    if (scratch > scratch_bytes) scratch_bytes = scratch;
    if (routine->message->arena_bytes > arena_bytes) arena_bytes = routine->message->arena_bytes;
  }
  return ged_frame_fit_program(&model->frame, arena_bytes, scratch_bytes);
}

static ged_status_t load(ged_model_t *model, ged_context_t *context, const void *const *weights,
                         const ged_cancel_t *cancel) {
  const Ged__V1__Plan *plan = model->frame.plan;
  GED_TRY(fill_weights(model, context, weights, cancel));
  model->routines = GED_NEW(&model->memory, ged_routine_t, plan->n_programs);
  for (size_t i = 0; i < plan->n_programs; i++)
    if (plan->programs[i]->role != GED__V1__ROLE__ROLE_LOAD) add_routine(model, plan->programs[i]);
  for (size_t i = 0; i < plan->n_variables; i++) model->assigns |= plan->variables[i]->assigned;
  model->feeds = GED_NEW(&model->memory, const void *, ged_feed_count(plan));
  GED_TRY(prepare_routines(model, cancel));
  return ged_region_alloc(model->frame.device, GED_COUNTER_COUNT * sizeof(int64_t),
                          "the loop's counters", &model->frame.counters);
}

ged_status_t ged_model_load(ged_context_t *context, ged_plan_t *plan, const void *const *weights,
                            const ged_cancel_t *cancel, ged_model_t **out) {
  if (ged_plan_message(plan)->deployment)
    return ged_error(GED_UNIMPLEMENTED, "a plan for several devices cannot run yet");
  ged_device_t *device = ged_context_device(context);
  ged_model_t *model = GED_CALLOC(ged_model_t);
  *model = (ged_model_t){ged_plan_retain(plan), .stream_count = 1, .task_count = 1};
  ged_frame_init(&model->frame, ged_plan_message(plan), device, &model->memory);
  model->preparer = (ged_preparer_t){&model->frame, ged_packed_create(device)};
  ged_instances_init(&model->instances, &model->preparer, ged_device_budget(device));
  ged_status_t status = load(model, context, weights, cancel);
  if (status) ged_model_destroy(model);
  *out = status ? NULL : model;
  return status;
}

void ged_model_destroy(ged_model_t *model) {
  if (!model) return;
  ged_instances_drop_spares(&model->instances);
  for (size_t i = 0; i < model->routine_count; i++) {
    ged_template_destroy(model->routines[i].template);
    ged_program_destroy(&model->routines[i].prepared);
  }
  ged_packed_destroy(model->preparer.packed);
  ged_frame_destroy(&model->frame);
  ged_arena_clear(&model->memory);
  ged_plan_release(model->plan);
  free(model);
}

const ged_device_tensor_t *ged_model_output(const ged_model_t *model, size_t index) {
  return &model->frame.outputs[index].tensor;
}

uint32_t ged_model_gear(const ged_model_t *model) { return model->gear; }

uint64_t ged_model_take_resolved(ged_model_t *model) {
  uint64_t count = model->instances.made;
  model->instances.made = 0;
  return count;
}
