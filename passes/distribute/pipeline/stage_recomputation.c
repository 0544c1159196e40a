/* Recomputation (passes/recompute/recompute.h) within a pipeline's stages. It comes after stage
 * assignment, so that each copy lies in the backward pass of its original's stage, and so that what
 * a stage has received is kept and never sent twice. */
#include "passes/distribute/pipeline/stage_recomputation.h"

static ged_recompute_stages_t describe_stages(const ged_stage_assignment_t *p, ged_arena_t *arena) {
  int64_t *stages = GED_NEW(arena, int64_t, p->graph->node_ids);
  bool *backward = GED_NEW(arena, bool, p->graph->node_ids);
  GED_EACH_NODE (&p->graph->root, node) {
    const ged_node_stage_t *own = ged_node_stage(p, node);
    bool per_batch = !own->duplicated && (!p->loops || own->phase == GED_IN_LOOP);
    stages[node->id] = per_batch ? own->chunk : -1;
    backward[node->id] = own->backward || own->chunk == p->chunks - 1;
  }
  return (ged_recompute_stages_t){stages, backward, p->loops && p->stages > 1};
}

/* A longer copy of an array. */
static void *grown(ged_arena_t *arena, const void *old, size_t old_count, size_t count,
                   size_t size) {
  return memcpy(GED_NEW(arena, char, count *size), old, old_count * size);
}

static void extend_propagation(ged_propagation_t *propagation, const ged_node_copies_t *copies,
                               ged_arena_t *arena) {
  const ged_graph_t *graph = propagation->graph;
  const ged_node_t *first = copies->data->copy;
  propagation->nodes =
      grown(arena, propagation->nodes, first->id, graph->node_ids, sizeof *propagation->nodes);
  propagation->values = grown(arena, propagation->values, first->outputs->id, graph->value_ids,
                              sizeof *propagation->values);
  for (const ged_node_copy_t *each = copies->data; each < copies->data + copies->size; each++) {
    propagation->nodes[each->copy->id] = propagation->nodes[each->original->id];
    for (uint32_t i = 0; i < each->copy->output_count; i++)
      propagation->values[each->copy->outputs[i].id] =
          propagation->values[each->original->outputs[i].id];
  }
}

static void extend_assignment(ged_stage_assignment_t *p, const ged_node_copies_t *copies,
                              ged_arena_t *arena) {
  p->node_stages = grown(arena, p->node_stages, copies->data->copy->id, p->graph->node_ids,
                         sizeof *p->node_stages);
  for (const ged_node_copy_t *each = copies->data; each < copies->data + copies->size; each++) {
    ged_node_stage_t *own = ged_node_stage(p, each->copy);
    *own = *ged_node_stage(p, each->original);
    if (own->base)
      own->base = ged_view_base(p, ged_input(each->copy, 0));
    else
      own->backward = own->chunk < p->chunks - 1;
  }
}

ged_status_t ged_recompute_in_stages(ged_stage_assignment_t *assignment,
                                     ged_propagation_t *by_replica, const ged_options_t *options,
                                     ged_arena_t *arena) {
  ged_recompute_stages_t stages = describe_stages(assignment, arena);
  ged_node_copies_t copies;
  GED_TRY(ged_recompute(assignment->graph, options, &stages, arena, &copies));
  if (!copies.size) return GED_OK;
  extend_assignment(assignment, &copies, arena);
  if (assignment->propagation && assignment->propagation != by_replica) {
    ged_propagation_t *own = ged_arena_copy(arena, assignment->propagation, sizeof *own);
    extend_propagation(own, &copies, arena);
    assignment->propagation = own;
  }
  extend_propagation(by_replica, &copies, arena);
  return ged_arena_check(arena);
}
