/* The last step of deploying, which issues collectives early, shards the optimiser if the options
 * ask for that, rolls accumulation loops, and fuses collectives into buckets.
 *
 * It also serves a graph for one device that arrives with its all-reduces, to run as one rank of a
 * *group* of sessions. Graphs whose collectives must match are *peers*, and are changed
 * together. */
#include "passes/distribute/accumulation/accumulation.h"
#include "passes/distribute/collectives/fusion.h"
#include "passes/distribute/zero_redundancy/shard.h"
#include "passes/passes.h"

typedef struct {
  ged_deployment_t *deployment;
  size_t gears;
  ged_arena_t *arena;
  bool in_group; /* Its ranks are sessions, each of which may run another gear or branch. */
  ged_cost_model_t costs;
  ged_shard_t level;
} arranger_t;

/* One past the last class of a stage. */
static size_t stage_end(const ged_deployment_t *out, size_t first) {
  size_t end = first;
  while (end < out->classes.size && out->classes.data[end].stage == out->classes.data[first].stage)
    end++;
  return end;
}

/* A transformation of peer graphs. */
typedef ged_status_t peers_fn(const arranger_t *a, ged_graph_t *const *graphs, size_t count,
                              ged_arena_t *scratch);

static ged_status_t run_on_peers(const arranger_t *a, peers_fn *transform,
                                 ged_graph_t *const *graphs, size_t count) {
  ged_arena_t scratch = {.budget = a->arena->budget};
  ged_status_t status = transform(a, graphs, count, &scratch);
  ged_arena_clear(&scratch);
  return status;
}

/* Peers are a group's gears, or else a stage's classes in one gear. */
static ged_status_t for_all_peer_graphs(const arranger_t *a, peers_fn *transform) {
  const ged_rank_class_t *classes = a->deployment->classes.data;
  if (a->in_group) return run_on_peers(a, transform, classes->graphs, a->gears);
  ged_graph_t **peers = GED_NEW(a->arena, ged_graph_t *, a->deployment->classes.size);
  for (size_t first = 0, end; first < a->deployment->classes.size; first = end) {
    end = stage_end(a->deployment, first);
    for (size_t gear = 0; gear < a->gears; gear++) {
      for (size_t i = first; i < end; i++) peers[i - first] = classes[i].graphs[gear];
      GED_TRY(run_on_peers(a, transform, peers, end - first));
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

/* A group's graph has been through no pass, so equal all-reduces may still have different inputs.
 */
static ged_status_t order(const arranger_t *a, ged_graph_t *const *graphs, size_t count,
                          ged_arena_t *scratch) {
  for (size_t i = 0; i < count && a->in_group; i++)
    GED_TRY(ged_pass_common_subexpressions(graphs[i], scratch));
  ged_issue_when_ready(graphs, count, scratch);
  return GED_OK;
}

static ged_status_t fuse(const arranger_t *a, ged_graph_t *const *graphs, size_t count,
                         ged_arena_t *scratch) {
  for (size_t i = 0; i < count; i++) ged_merge_sums(graphs[i], &a->deployment->mesh);
  return ged_fuse_collectives(graphs, count, !a->in_group, &a->costs, scratch);
}

static ged_status_t prepare_loops(const arranger_t *a, ged_graph_t *const *graphs, size_t count,
                                  ged_arena_t *scratch) {
  for (size_t i = 0; i < count; i++) {
    if (a->level >= GED_SHARD_GRADIENT) GED_TRY(ged_reduce_terms(graphs[i]));
    GED_TRY(ged_sink_invariants(graphs[i], scratch));
  }
  return GED_OK;
}

static ged_status_t roll_loops(const arranger_t *a, ged_graph_t *const *graphs, size_t count,
                               ged_arena_t *scratch) {
  (void)a, (void)scratch;
  for (size_t i = 0; i < count; i++) GED_TRY(ged_roll_loops(graphs[i]));
  return GED_OK;
}

ged_status_t ged_arrange_collectives(ged_deployment_t *deployment, size_t gears,
                                     const ged_options_t *options, ged_arena_t *arena) {
  const ged_deploy_options_t *given = &options->deploy;
  arranger_t a = {deployment,  gears, arena, given->devices == 1, ged_cost_model(options),
                  given->shard};
  bool communicates = a.level || count_unfused(&a);
  if (communicates) GED_TRY(for_all_peer_graphs(&a, order));
  GED_TRY(for_all_peer_graphs(&a, prepare_loops));
  if (a.level) {
    GED_TRY(ged_shard(deployment, gears, a.level, arena));
    count_unfused(&a);
  }
  GED_TRY(for_all_peer_graphs(&a, roll_loops));
  return communicates ? for_all_peer_graphs(&a, fuse) : GED_OK;
}
