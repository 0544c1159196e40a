/* Loads a plan for one device. */
#include "runtime/rank.h"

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
static ged_status_t fill_weights(ged_rank_t *rank, ged_context_t *context,
                                 const void *const *weights, const ged_cancel_t *cancel) {
  ged_frame_t *frame = &rank->frame;
  const Ged__V1__Plan *plan = frame->plan;
  GED_TRY(ged_region_alloc(frame->device, plan->weight_bytes, "the weights", &frame->weights));
  GED_TRY(ged_region_write(&frame->weights, 0, plan->constants.data, plan->constants.len));
  const Ged__V1__Program *load = plan->programs[plan->n_programs - 1];
  if (load->role != GED__V1__ROLE__ROLE_LOAD) return GED_OK;
  errand_t errand = {{load, load}, context, frame};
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

static void add_routine(ged_rank_t *rank, const Ged__V1__Program *message) {
  uint32_t number = (uint32_t)rank->routine_count++;
  ged_routine_t *routine = &rank->routines[number];
  routine->message = message;
  routine->control = ged_program_control(message);
  for (size_t i = 0; i < message->n_tasks; i++) {
    const Ged__V1__Task *task = message->tasks[i];
    routine->span_count += task->kind == GED__V1__TASK_KIND__TASK_KIND_KERNEL ||
                           task->kind == GED__V1__TASK_KIND__TASK_KIND_PROFILER_TRACE;
  }
  for (size_t i = 0; routine->control && i < routine->control->n_targets; i++)
    rank->iterates |= routine->control->targets[i] && routine->control->targets[i] <= number;
  if (ged_program_open(message))
    routine->template = ged_template_create(rank->frame.plan, number, &rank->memory);
  if (message->stream_count > rank->stream_count) rank->stream_count = message->stream_count;
  if (message->event_count > rank->event_count) rank->event_count = message->event_count;
  if (message->n_tasks > rank->task_count) rank->task_count = message->n_tasks;
}

/* Prepares the programs of known shapes, and gives them all the memory that they share. */
static ged_status_t prepare_routines(ged_rank_t *rank, const ged_cancel_t *cancel) {
  size_t arena_bytes = 0, scratch_bytes = 0;
  for (size_t i = 0; i < rank->routine_count; i++) {
    ged_routine_t *routine = &rank->routines[i];
    if (routine->template) continue;
    routine->prepared = (ged_program_t){routine->message, routine->message};
    GED_TRY(ged_program_prepare(&routine->prepared, &rank->preparer, cancel));
    size_t scratch = ged_program_scratch_bytes(&routine->prepared);
    if (scratch > scratch_bytes) scratch_bytes = scratch;
    if (routine->message->arena_bytes > arena_bytes) arena_bytes = routine->message->arena_bytes;
  }
  return ged_frame_fit_program(&rank->frame, arena_bytes, scratch_bytes);
}

static ged_status_t load(ged_rank_t *rank, ged_context_t *context, const void *const *weights,
                         bool lends, const ged_cancel_t *cancel) {
  const Ged__V1__Plan *plan = rank->frame.plan;
  if (!rank->borrows) GED_TRY(fill_weights(rank, context, weights, cancel));
  rank->routines = GED_NEW(&rank->memory, ged_routine_t, plan->n_programs);
  for (size_t i = 0; i < plan->n_programs; i++)
    if (plan->programs[i]->role != GED__V1__ROLE__ROLE_LOAD) add_routine(rank, plan->programs[i]);
  for (size_t i = 0; i < rank->routine_count && !lends; i++)
    ged_weights_count_readers(&rank->preparer, rank->routines[i].message, &rank->memory);
  for (size_t i = 0; i < plan->n_variables; i++) rank->assigns |= plan->variables[i]->assigned;
  rank->feeds = GED_NEW(&rank->memory, const void *, ged_feed_count(plan));
  GED_TRY(prepare_routines(rank, cancel));
  return ged_region_alloc(rank->frame.device, GED_COUNTER_COUNT * sizeof(int64_t),
                          "the loop's counters", &rank->frame.counters);
}

ged_status_t ged_rank_load(ged_context_t *context, const Ged__V1__Plan *plan,
                           const void *const *weights, const ged_company_t *company,
                           const ged_cancel_t *cancel, ged_rank_t **out) {
  ged_device_t *device = ged_context_device(context);
  const ged_rank_t *lender = company->lender;
  ged_rank_t *rank = GED_CALLOC(ged_rank_t);
  *rank = (ged_rank_t){.borrows = lender, .stream_count = 1, .task_count = 1};
  ged_frame_init(&rank->frame, plan, device, &rank->memory);
  if (lender) rank->frame.weights = lender->frame.weights;
  rank->preparer = (ged_preparer_t){
      &rank->frame, lender ? lender->preparer.packed : ged_packed_create(device), company->abreast};
  ged_instances_init(&rank->instances, &rank->preparer, ged_device_budget(device));
  ged_status_t status = load(rank, context, weights, company->lends, cancel);
  if (status) ged_rank_destroy(rank);
  *out = status ? NULL : rank;
  return status;
}

void ged_rank_destroy(ged_rank_t *rank) {
  if (!rank) return;
  ged_instances_drop_spares(&rank->instances);
  for (size_t i = 0; i < rank->routine_count; i++) {
    ged_template_destroy(rank->routines[i].template);
    ged_program_destroy(&rank->routines[i].prepared);
  }
  if (rank->borrows)
    rank->frame.weights = (ged_region_t){0};
  else
    ged_packed_destroy(rank->preparer.packed);
  ged_frame_destroy(&rank->frame);
  ged_arena_clear(&rank->memory);
  free(rank);
}
