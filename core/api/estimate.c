#include "core/api/estimate.h"

#include "core/api/step_summary.h"
#include "core/base/proto.h"
#include "core/target/options.h"

static Ged__V1__BuildOptions *chosen_options(const Ged__V1__Plan *whole, ged_arena_t *arena) {
  Ged__V1__BuildOptions *options = ged_message_new(arena, &ged__v1__build_options__descriptor);
  const Ged__V1__Deployment *deployment = whole->deployment;
  if (whole->search && whole->search->n_candidates && whole->search->candidates[0]->options)
    *options = *whole->search->candidates[0]->options;
  options->recompute = whole->recompute;
  if (!deployment) return options;
  if (deployment->cut >= GED__V1__CUT__CUT_N && deployment->cut <= GED__V1__CUT__CUT_ALL)
    options->cut = (char *)ged_cut_words[deployment->cut - GED__V1__CUT__CUT_NONE];
  options->shard = deployment->shard;
  options->pipeline_stages = (uint32_t)deployment->n_ranks / deployment->replicas;
  options->micro_batches = (uint32_t)ged_max(deployment->micro_batches, 1);
  options->tensor_parallel = (uint32_t)ged_max(deployment->tensor_parallel, 1);
  options->context_parallel = (uint32_t)ged_max(deployment->context_parallel, 1);
  options->expert_parallel = (uint32_t)ged_max(deployment->expert_parallel, 1);
  options->virtual_stages = (uint32_t)ged_max(deployment->virtual_stages, 1);
  return options;
}

Ged__V1__Estimate *ged_estimate_plan(const Ged__V1__Plan *whole, uint64_t device_bytes,
                                     ged_arena_t *arena) {
  Ged__V1__Estimate *estimate = ged_message_new(arena, &ged__v1__estimate__descriptor);
  estimate->device_bytes = device_bytes;
  estimate->memory = whole->memory;
  ged_summarize_step(whole, arena, estimate);
  estimate->options = chosen_options(whole, arena);
  return estimate;
}
