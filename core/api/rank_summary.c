#include "core/api/rank_summary.h"

#include "core/base/proto.h"
#include "core/plan/ranks.h"

static char *port_name(const Ged__V1__Plan *plan, size_t port) {
  if (port < plan->n_inputs) return plan->inputs[port]->name;
  Ged__V1__PlanQueue *const *queue = plan->queues;
  for (port -= plan->n_inputs; port >= (*queue)->n_tensors; queue++) port -= (*queue)->n_tensors;
  return (*queue)->tensors[port]->name;
}

static bool follows(const Ged__V1__Rank *before, const Ged__V1__Rank *rank) {
  return rank->rank_class == before->rank_class && rank->device == before->device + 1 &&
         !rank->returns_results && !before->returns_results;
}

static Ged__V1__RankGroup *start_group(const Ged__V1__Deployment *deployment, uint32_t number,
                                       ged_arena_t *arena) {
  const Ged__V1__Rank *rank = deployment->ranks[number];
  Ged__V1__RankGroup *group = ged_message_new(arena, &ged__v1__rank_group__descriptor);
  group->first_rank = number;
  group->first_device = rank->device;
  group->stage = number / deployment->replicas;
  group->rows = rank->rows;
  group->n_rows = rank->n_rows;
  group->returns_results = rank->returns_results;
  group->figures =
      ged_arena_copy(arena, deployment->classes[rank->rank_class], sizeof *group->figures);
  group->figures->plan = NULL;
  return group;
}

Ged__V1__DeploymentSummary *ged_summarize_ranks(const Ged__V1__Plan *whole, ged_arena_t *arena) {
  const Ged__V1__Deployment *deployment = whole->deployment;
  Ged__V1__DeploymentSummary *summary =
      ged_message_new(arena, &ged__v1__deployment_summary__descriptor);
  summary->cut = deployment->cut;
  summary->reason = deployment->reason;
  summary->devices = (uint32_t)deployment->n_ranks;
  summary->stages = summary->devices / deployment->replicas;
  summary->replicas = deployment->replicas;
  summary->micro_batches = deployment->micro_batches;
  ged_mesh_t mesh = ged_deployment_mesh(deployment);
  summary->data_parallel = (uint32_t)mesh.sizes[GED_AXIS_DATA];
  summary->tensor_parallel = (uint32_t)mesh.sizes[GED_AXIS_TENSOR];
  summary->context_parallel = (uint32_t)mesh.sizes[GED_AXIS_CONTEXT];
  summary->expert_parallel = (uint32_t)mesh.sizes[GED_AXIS_EXPERT];
  summary->virtual_stages = (uint32_t)ged_max(deployment->virtual_stages, 1);
  summary->shard = deployment->shard;
  summary->shared = GED_NEW(arena, Ged__V1__SharedTensor *, deployment->n_shared);
  for (size_t i = 0; i < deployment->n_shared; i++) {
    Ged__V1__SharedTensor *shared = ged_message_new(arena, &ged__v1__shared_tensor__descriptor);
    shared->name = port_name(whole, deployment->shared[i]->port);
    shared->axis = deployment->shared[i]->axis;
    summary->shared[summary->n_shared++] = shared;
  }
  GED_VEC(Ged__V1__RankGroup *) groups = {0};
  for (uint32_t i = 0; i < deployment->n_ranks; i++) {
    if (i == 0 || !follows(deployment->ranks[i - 1], deployment->ranks[i]))
      GED_PUSH(arena, &groups, start_group(deployment, i, arena));
    groups.data[groups.size - 1]->count++;
  }
  summary->ranks = groups.data;
  summary->n_ranks = groups.size;
  return summary;
}
