#include "runtime/exec/model.h"

#include "core/base/alloc.h"
#include "runtime/exec/multi_rank/multi_rank.h"

/* One rank or, for a deployed plan, several. */
struct ged_model {
  ged_plan_t *plan;
  ged_rank_t *rank;
  ged_multi_rank_t *multi_rank;
  ged_context_t *group_context; /* In which it runs as a group's rank. NULL until it first does. */
};

ged_status_t ged_model_resume_load(ged_context_t *context, ged_plan_t *plan,
                                   const void *const *weights, ged_blob_t **blobs,
                                   const ged_cancel_t *cancel, ged_model_t **model) {
  const Ged__V1__Plan *message = ged_plan_message(plan);
  const ged_target_t *target;
  GED_TRY(ged_target_find(message->target, &target));
  if (!target->accelerator) context = ged_context_on(context, context->device->host);
  if (!*model) {
    *model = GED_CALLOC(ged_model_t);
    (*model)->plan = ged_plan_retain(plan);
  }
  if (blobs && ged_weights_can_stream(message, context->device))
    return ged_rank_resume_load(context, message, weights, blobs, cancel, &(*model)->rank);
  ged_status_t status =
      message->deployment
          ? ged_multi_rank_load(context, message, weights, cancel, &(*model)->multi_rank)
          : ged_rank_load(context, message, weights, &(ged_rank_sharing_t){1}, cancel,
                          &(*model)->rank);
  if (!status) return GED_OK;
  ged_model_destroy(*model);
  *model = NULL;
  return status;
}

ged_status_t ged_model_load(ged_context_t *context, ged_plan_t *plan, const void *const *weights,
                            const ged_cancel_t *cancel, ged_model_t **out) {
  *out = NULL;
  return ged_model_resume_load(context, plan, weights, NULL, cancel, out);
}

void ged_model_destroy(ged_model_t *model) {
  if (!model) return;
  ged_rank_destroy(model->rank);
  ged_context_destroy(model->group_context);
  ged_multi_rank_destroy(model->multi_rank);
  ged_plan_release(model->plan);
  free(model);
}

static ged_status_t check_loop(const ged_model_t *model, const ged_loop_t *loop) {
  const Ged__V1__Plan *plan = ged_plan_message(model->plan);
  if ((plan->n_variables && !loop->variables) || (plan->n_queues && !loop->before_step))
    return ged_error(GED_FAILED_PRECONDITION, "the plan needs a session's variables or queues");
  return plan->n_gears && !loop->types ? ged_invalid("a plan with gears needs shapes") : GED_OK;
}

ged_status_t ged_model_loop(ged_model_t *model, ged_context_t *context, const ged_loop_t *loop,
                            uint64_t *out_steps) {
  *out_steps = 0;
  GED_TRY(check_loop(model, loop));
  if (loop->iterations == 0) return GED_OK;
  if (model->multi_rank) return ged_multi_rank_loop(model->multi_rank, loop, out_steps);
  ged_progress_t run;
  context = ged_context_on(context, model->rank->frame.device);
  ged_rank_start(model->rank, context, loop, &run);
  ged_coordinator_finish(&(ged_coordinator_t){&run, &context, 1});
  *out_steps = run.steps;
  return run.status;
}

static ged_status_t prepare_for_group(ged_model_t *model, const ged_loop_t *loop) {
  if (!model->rank) return ged_invalid("a deployed plan cannot be one rank of a group");
  GED_TRY(check_loop(model, loop));
  return model->group_context
             ? GED_OK
             : ged_context_create(model->rank->frame.device, &model->group_context);
}

/* If one rank cannot start, none does, and all fail. */
static bool prepare_group(ged_communicator_t *communicator, ged_group_loop_t *ranks,
                          uint32_t count) {
  ged_status_t status = GED_OK;
  for (uint32_t i = 0; i < count && !status; i++)
    status = ged_status_wrap(prepare_for_group(ranks[i].model, ranks[i].loop), "rank %u", i);
  for (uint32_t i = 0; i < count; i++) {
    ranks[i].steps = 0;
    ranks[i].status = ged_status_clone(status);
  }
  if (status) ged_communicator_abort(communicator, status);
  return !status;
}

void ged_models_loop(ged_communicator_t *communicator, ged_group_loop_t *ranks, uint32_t count) {
  if (!prepare_group(communicator, ranks, count)) return;
  ged_arena_t scratch = {0};
  ged_coordinator_t coordinator = {GED_NEW(&scratch, ged_progress_t, count),
                                   GED_NEW(&scratch, ged_context_t *, count), count};
  for (uint32_t i = 0; i < count; i++) {
    ged_rank_t *rank = ranks[i].model->rank;
    rank->communicator = communicator;
    rank->number = i;
    coordinator.contexts[i] = ranks[i].model->group_context;
    ged_rank_start(rank, coordinator.contexts[i], ranks[i].loop, &coordinator.runs[i]);
  }
  ged_coordinator_finish(&coordinator);
  for (uint32_t i = 0; i < count; i++) {
    ranks[i].model->rank->communicator = NULL;
    ranks[i].model->rank->number = 0;
    ranks[i].steps = coordinator.runs[i].steps;
    ranks[i].status = coordinator.runs[i].status;
  }
  ged_arena_clear(&scratch);
}

const ged_device_tensor_t *ged_model_output(const ged_model_t *model, size_t index) {
  static const ged_device_tensor_t elsewhere = {{GED_U8, 1}};
  const ged_rank_t *rank = model->multi_rank ? model->multi_rank->result_rank : model->rank;
  if (!rank) return &elsewhere;
  return rank->staging ? ged_staging_output(rank->staging, index)
                       : &rank->frame.outputs[index].tensor;
}

uint32_t ged_model_gear(const ged_model_t *model) {
  if (model->multi_rank) return model->multi_rank->gear;
  return model->rank->staging ? ged_staging_gear(model->rank->staging) : model->rank->gear;
}

const char *ged_model_describe_device(const ged_model_t *model, ged_arena_t *arena) {
  const ged_device_t *device =
      model->multi_rank ? model->multi_rank->device : model->rank->frame.device;
  const Ged__V1__Plan *plan = ged_plan_message(model->plan);
  const char *text = ged_arena_strdup(arena, device->description);
  if (strcmp(plan->target, device->target->name) != 0)
    text = ged_arena_printf(arena, "%s, in place of %s", text, plan->target);
  if (model->multi_rank && model->multi_rank->count > 1 && !ged_is_accelerator(device))
    text = ged_arena_printf(arena, "%s, shared by all %zu ranks", text,
                            (size_t)model->multi_rank->count);
  return text;
}

static size_t rank_bytes(const ged_rank_t *rank) {
  const ged_frame_t *frame = &rank->frame;
  size_t bytes = frame->arena.bytes + frame->host.arena.bytes + frame->scratch.bytes +
                 frame->stashes.swapped.bytes;
  for (const ged_frame_tensor_t *place = frame->outputs;
       place < frame->slots + frame->plan->n_slots; place++)
    if (place->pooled) bytes += place->tensor.memory.bytes;
  for (size_t i = 0; i < frame->plan->n_variables; i++) bytes += frame->placements[i].copy.bytes;
  bytes += ged_transaction_bytes(&rank->transaction);
  if (rank->shares_weights) return bytes;
  return bytes + ged_region_held_bytes(&frame->weights) + frame->host.weights.bytes +
         frame->device->backend->packed_bytes(rank->preparer.packed);
}

size_t ged_model_bytes(const ged_model_t *model) {
  if (model->rank) return rank_bytes(model->rank);
  size_t bytes = 0;
  for (size_t i = 0; i < model->multi_rank->count; i++) {
    const ged_member_t *member = &model->multi_rank->members[i];
    bytes += rank_bytes(member->rank);
    for (size_t j = 0; j < member->plan->n_variables; j++)
      bytes += member->variable_shards[j].own.bytes;
  }
  return bytes;
}

void ged_model_charge_growth(ged_model_t *model, ged_model_charge_t *charge) {
  if (model->rank) model->rank->frame.charge = charge;
  for (size_t i = 0; model->multi_rank && i < model->multi_rank->count; i++)
    model->multi_rank->members[i].rank->frame.charge = charge;
}

static bool take_flag(bool *flag) {
  bool was_set = *flag;
  *flag = false;
  return was_set;
}

bool ged_model_take_torn(ged_model_t *model) {
  if (model->rank) return take_flag(&model->rank->torn);
  bool torn = take_flag(&model->multi_rank->torn);
  for (size_t i = 0; i < model->multi_rank->count; i++)
    torn |= take_flag(&model->multi_rank->members[i].rank->torn);
  return torn;
}

static uint64_t take_resolved(ged_rank_t *rank) {
  uint64_t count = rank->instances.made;
  rank->instances.made = 0;
  return count;
}

uint64_t ged_model_take_specialized(ged_model_t *model) {
  if (model->rank) return take_resolved(model->rank);
  uint64_t count = 0;
  for (size_t i = 0; i < model->multi_rank->count; i++)
    count += take_resolved(model->multi_rank->members[i].rank);
  return count;
}
