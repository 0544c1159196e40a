/* Loads a plan for one device. */
#include "runtime/exec/rank.h"

#include "core/base/alloc.h"
#include "core/plan/specialize.h"
#include "core/plan/task.h"
#include "core/plan/tensor_info.h"

static void add_program(ged_rank_t *rank, const Ged__V1__Program *message) {
  uint32_t number = (uint32_t)rank->program_count++;
  ged_loaded_program_t *loaded = &rank->programs[number];
  loaded->message = message;
  loaded->prepared =
      (ged_program_t){{message, message}, .memory.budget = rank->frame.device->budget};
  loaded->control = ged_program_control(message);
  loaded->ends_step = ged_program_ends_step(rank->frame.plan, number);
  for (size_t i = 0; i < message->n_tasks; i++) {
    const Ged__V1__Task *task = message->tasks[i];
    loaded->span_count += task->kind == GED__V1__TASK_KIND__TASK_KIND_KERNEL ||
                          task->kind == GED__V1__TASK_KIND__TASK_KIND_PROFILER_TRACE;
  }
  for (size_t i = 0; loaded->control && i < loaded->control->n_targets; i++)
    rank->iterates |= loaded->control->targets[i] && loaded->control->targets[i] <= number;
  if (ged_program_is_open(message))
    loaded->template = ged_template_create(rank->frame.plan, number, &rank->memory);
  if (message->n_tasks > rank->task_count) rank->task_count = message->n_tasks;
}

/* Prepares the programs of known shapes, and gives them all the memory that they share. */
static ged_status_t prepare_programs(ged_rank_t *rank, const ged_cancel_t *cancel) {
  for (; rank->programs_prepared < rank->program_count; rank->programs_prepared++) {
    ged_loaded_program_t *loaded = &rank->programs[rank->programs_prepared];
    if (!loaded->template) GED_TRY(ged_program_prepare(&loaded->prepared, &rank->preparer, cancel));
  }
  ged_program_bytes_t most = {0};
  for (size_t i = 0; i < rank->program_count; i++) {
    const ged_program_bytes_t *needs = &rank->programs[i].prepared.needs;
    if (needs->arena > most.arena) most.arena = needs->arena;
    if (needs->host_arena > most.host_arena) most.host_arena = needs->host_arena;
    if (needs->scratch > most.scratch) most.scratch = needs->scratch;
  }
  return ged_frame_fit_program(&rank->frame, &most);
}

static void add_programs(ged_rank_t *rank) {
  const Ged__V1__Plan *plan = rank->frame.plan;
  rank->programs = GED_NEW(&rank->memory, ged_loaded_program_t, plan->n_programs);
  for (size_t i = 0; i < plan->n_programs; i++)
    if (plan->programs[i]->role != GED__V1__ROLE__ROLE_LOAD) add_program(rank, plan->programs[i]);
  for (size_t i = 0; i < rank->program_count && !rank->shares_weights; i++)
    ged_weights_count_readers(&rank->preparer, rank->programs[i].message, &rank->memory);
  for (size_t i = 0; i < plan->n_variables; i++) rank->assigns |= plan->variables[i]->assigned;
  rank->transacts = rank->assigns;
  rank->feeds = GED_NEW(&rank->memory, const void *, ged_feed_count(plan));
}

/* All that follows the weights. On the host it may be called again after a failure. */
static ged_status_t prepare(ged_rank_t *rank, const ged_cancel_t *cancel) {
  if (!rank->programs) add_programs(rank);
  GED_TRY(prepare_programs(rank, cancel));
  GED_TRY(ged_cancel_check(cancel));
  if (rank->frame.device->memory->transfers)
    GED_TRY(ged_staging_create(&rank->frame, &rank->memory, &rank->staging));
  return ged_region_alloc(rank->frame.device, (size_t)GED_COUNTER_COUNT * GED_COUNTER_STRIDE,
                          "the loop's counters", &rank->frame.counters);
}

static ged_rank_t *create(ged_device_t *device, const Ged__V1__Plan *plan,
                          const ged_rank_sharing_t *sharing) {
  const ged_rank_t *weights_owner = sharing->weights_owner;
  ged_rank_t *rank = GED_CALLOC(ged_rank_t);
  *rank = (ged_rank_t){.shares_weights = weights_owner, .task_count = 1};
  ged_frame_init(&rank->frame, plan, device, &rank->memory);
  ged_transaction_init(&rank->transaction, &rank->frame, &rank->memory);
  if (weights_owner) rank->frame.weights = weights_owner->frame.weights;
  rank->preparer = (ged_preparer_t){&rank->frame,
                                    weights_owner ? weights_owner->preparer.packed
                                                  : device->backend->create_packed(device),
                                    sharing->concurrent_ranks};
  ged_instances_init(&rank->instances, &rank->preparer, device->budget);
  return rank;
}

/* The owner has discarded the weights that it packed. A rank that shares them prepares the same
 * programs in the same way, and so needs only those packed forms. This checks that it did. */
static ged_status_t prepare_on_shared_weights(ged_rank_t *rank, const ged_rank_t *weights_owner,
                                              const ged_cancel_t *cancel) {
  const ged_backend_t *backend = rank->frame.device->backend;
  size_t forms = backend->packed_count(rank->preparer.packed);
  GED_TRY(prepare(rank, cancel));
  bool same = forms == backend->packed_count(rank->preparer.packed);
  for (size_t i = 0; i < rank->program_count; i++) {
    const ged_program_t *own = &rank->programs[i].prepared,
                        *shared = &weights_owner->programs[i].prepared;
    for (size_t task = 0; task < own->tasks_prepared; task++)
      same &= own->work.launches[task].absorbed == shared->work.launches[task].absorbed;
  }
  return same ? GED_OK
              : ged_error(GED_INTERNAL, "ranks of one class pack their weights differently");
}

ged_status_t ged_rank_load(ged_context_t *context, const Ged__V1__Plan *plan,
                           const void *const *weights, const ged_rank_sharing_t *sharing,
                           const ged_cancel_t *cancel, ged_rank_t **out) {
  ged_rank_t *rank = create(context->device, plan, sharing);
  rank->frame.cancel = cancel;
  ged_status_t status =
      rank->shares_weights
          ? prepare_on_shared_weights(rank, sharing->weights_owner, cancel)
          : ged_weights_load(&rank->frame, context, weights, cancel, &rank->memory);
  if (!status && !rank->shares_weights) status = prepare(rank, cancel);
  rank->frame.cancel = NULL;
  if (status) ged_rank_destroy(rank);
  *out = status ? NULL : rank;
  return status;
}

ged_status_t ged_rank_resume_load(ged_context_t *context, const Ged__V1__Plan *plan,
                                  const void *const *weights, ged_blob_t **blobs,
                                  const ged_cancel_t *cancel, ged_rank_t **rank) {
  if (!*rank) *rank = create(context->device, plan, &(ged_rank_sharing_t){1});
  ged_frame_t *frame = &(*rank)->frame;
  frame->cancel = cancel;
  ged_status_t status = (*rank)->programs ? GED_OK
                                          : ged_weights_stream(frame, context, weights, blobs,
                                                               cancel, &(*rank)->load_progress);
  if (!status) {
    status = prepare(*rank, cancel);
    if (status) ged_frame_drop_arena(frame);
  }
  frame->cancel = NULL;
  return status;
}

void ged_rank_destroy(ged_rank_t *rank) {
  if (!rank) return;
  ged_instances_drop_spares(&rank->instances);
  for (size_t i = 0; i < rank->program_count; i++) {
    ged_template_destroy(rank->programs[i].template);
    ged_program_destroy(&rank->programs[i].prepared);
  }
  if (rank->shares_weights)
    rank->frame.weights = (ged_region_t){0};
  else
    rank->frame.device->backend->destroy_packed(rank->preparer.packed);
  ged_status_free(rank->load_progress.failure);
  ged_staging_destroy(rank->staging);
  ged_transaction_destroy(&rank->transaction);
  ged_frame_destroy(&rank->frame);
  ged_arena_clear(&rank->memory);
  free(rank);
}
