#include "taskgen/search/strategy.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/base/proto.h"

static int64_t value_of(const ged_strategy_t *strategy, ged_strategy_option_t option) {
  switch (option) {
  case GED_OPTION_PIPELINE_STAGES: return strategy->stages;
  case GED_OPTION_VIRTUAL_STAGES: return strategy->virtual_stages;
  case GED_OPTION_MICRO_BATCHES: return strategy->micro_batches;
  case GED_OPTION_SHARD: return strategy->shard;
  default: return strategy->mesh.sizes[option];
  }
}

ged_strategy_t ged_given_strategy(const ged_options_t *options) {
  const ged_deploy_options_t *d = &options->deploy;
  return (ged_strategy_t){d->mesh, d->stages, d->virtual_stages, d->micro_batches, d->shard};
}

bool ged_strategy_allows(const ged_options_t *options, ged_strategy_option_t option,
                         int64_t value) {
  ged_strategy_t given = ged_given_strategy(options);
  return options->deploy.searched >> option & 1 || value == value_of(&given, option);
}

ged_options_t ged_strategy_options(const ged_options_t *options, const ged_strategy_t *strategy) {
  ged_options_t own = *options;
  own.deploy.devices = strategy->stages * ged_mesh_size(&strategy->mesh, GED_ALL_AXES);
  own.deploy.mesh = strategy->mesh;
  own.deploy.stages = strategy->stages;
  own.deploy.virtual_stages = strategy->virtual_stages;
  own.deploy.micro_batches = strategy->micro_batches;
  own.deploy.shard = strategy->shard;
  own.deploy.searches = false;
  own.deploy.searched = 0;
  return own;
}

Ged__V1__BuildOptions *ged_strategy_message(const ged_options_t *options,
                                            const ged_strategy_t *strategy, ged_arena_t *arena) {
  Ged__V1__BuildOptions *message = ged_message_new(arena, &ged__v1__build_options__descriptor);
  message->tensor_parallel = (uint32_t)strategy->mesh.sizes[GED_AXIS_TENSOR];
  message->context_parallel = (uint32_t)strategy->mesh.sizes[GED_AXIS_CONTEXT];
  message->expert_parallel = (uint32_t)strategy->mesh.sizes[GED_AXIS_EXPERT];
  message->pipeline_stages = (uint32_t)strategy->stages;
  message->virtual_stages = (uint32_t)strategy->virtual_stages;
  message->micro_batches = (uint32_t)strategy->micro_batches;
  message->shard = (char *)ged_shard_words[strategy->shard];
  message->recompute = (char *)ged_recompute_words[options->recompute];
  return message;
}

const char *ged_strategy_text(const ged_strategy_t *strategy, ged_arena_t *arena) {
  static const char *const names[] = {"tensor_parallel", "context_parallel", "expert_parallel",
                                      "pipeline_stages", "virtual_stages",   "micro_batches"};
  const char *text = "";
  for (ged_strategy_option_t option = 0; option < GED_OPTION_SHARD; option++)
    if (value_of(strategy, option) > 1)
      text = ged_arena_printf(arena, "%s%s%s=%" PRId64, text, *text ? ", " : "", names[option],
                              value_of(strategy, option));
  if (strategy->shard)
    text = ged_arena_printf(arena, "%s%sshard=%s", text, *text ? ", " : "",
                            ged_shard_words[strategy->shard]);
  return *text ? text : "no further option";
}

static int doublings(int64_t a, int64_t b) {
  return abs(__builtin_clzll((uint64_t)a | 1) - __builtin_clzll((uint64_t)b | 1));
}

/* To use a kind of parallelism at all counts for more than its degree does. */
int ged_strategy_distance(const ged_strategy_t *a, const ged_strategy_t *b) {
  static const int weights[] = {3, 3, 3, 4, 2, 3};
  int distance = 2 * abs((int)a->shard - (int)b->shard);
  for (ged_strategy_option_t option = 0; option < GED_OPTION_SHARD; option++) {
    int64_t x = value_of(a, option), y = value_of(b, option);
    if (x != y)
      distance += (int)ged_max(doublings(x, y), 1) + ((x > 1) != (y > 1)) * weights[option];
  }
  return distance + doublings(a->mesh.sizes[GED_AXIS_DATA], b->mesh.sizes[GED_AXIS_DATA]) / 2;
}
