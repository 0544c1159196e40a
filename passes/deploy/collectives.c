/* The steps for graphs that hold their collectives, as a group's rank does from the start. */
#include "passes/deploy/fusion/fusion.h"
#include "passes/deploy/shard/shard.h"
#include "passes/passes.h"

typedef struct {
  ged_deployment_t *deployment;
  size_t gears;
  ged_arena_t *arena;
} arranger_t;

/* One past the last class of a stage. */
static size_t stage_end(const ged_deployment_t *out, size_t first) {
  size_t end = first;
  while (end < out->classes.size && out->classes.data[end].stage == out->classes.data[first].stage)
    end++;
  return end;
}

/* A step for the graphs of one stage and gear, which issue the same collectives. */
typedef ged_status_t peers_fn(ged_graph_t *const *graphs, size_t count, ged_arena_t *scratch);

static ged_status_t for_all_peers(const arranger_t *a, peers_fn *step) {
  for (size_t first = 0, end; first < a->deployment->classes.size; first = end) {
    end = stage_end(a->deployment, first);
    for (size_t gear = 0; gear < a->gears; gear++) {
      ged_arena_t scratch = {.budget = a->arena->budget};
      ged_graph_t **peers = GED_NEW(&scratch, ged_graph_t *, end - first);
      for (size_t i = first; i < end; i++) peers[i - first] = a->deployment->classes.data[i].graphs[gear];
      ged_status_t status = step(peers, end - first, &scratch);
      ged_arena_clear(&scratch);
      GED_TRY(status);
    }
  }
  return GED_OK;
}

/* Returns whether any class has collectives. */
static bool count_unfused(const arranger_t *a) {
  bool any = false;
  for (size_t i = 0; i < a->deployment->classes.size; i++) {
    ged_rank_class_t *rank_class = &a->deployment->classes.data[i];
    for (size_t gear = 0; gear < a->gears; gear++) {
      uint32_t count = ged_count_collectives(rank_class->graphs[gear]);
      if (count > rank_class->unfused) rank_class->unfused = count;
      any |= count > 0;
    }
  }
  return any;
}

/* Classes are left in the order in which they were written, the only one that they surely share. */
static ged_status_t order_reductions(ged_graph_t *const *graphs, size_t count,
                                     ged_arena_t *scratch) {
  if (count == 1) ged_issue_when_ready(*graphs, scratch);
  return GED_OK;
}

/* A group's rank has been through no pass, so equal all-reduces may still have different inputs. */
static ged_status_t merge_equals(ged_graph_t *const *graphs, size_t count, ged_arena_t *scratch) {
  (void)count;
  return ged_pass_common_subexpressions(*graphs, scratch);
}

ged_status_t ged_arrange_collectives(ged_deployment_t *deployment, size_t gears,
                                     const ged_options_t *options, ged_arena_t *arena) {
  arranger_t a = {deployment, gears, arena};
  ged_shard_t level = options->deploy.shard;
  if (!level && !count_unfused(&a)) return GED_OK;
  if (options->deploy.devices == 1) GED_TRY(for_all_peers(&a, merge_equals));
  GED_TRY(for_all_peers(&a, order_reductions));
  if (level) {
    GED_TRY(ged_shard(deployment, gears, level, arena));
    count_unfused(&a);
  }
  return for_all_peers(&a, ged_fuse_collectives);
}
