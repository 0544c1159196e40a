/* Rewrites graphs to send the buckets that buckets.c chose. A node that reads a member's result
 * before the bucket is complete moves behind the bucket. */
#include "passes/distribute/collectives/buckets.h"

typedef GED_VEC(ged_node_t *) nodes_t;

typedef struct {
  ged_graph_t *graph;
  const ged_collectives_t *list;
  const ged_bucket_choice_t *choices;
  ged_arena_t *scratch;
  /* By number. */
  ged_value_t **parts; /* What a member puts in its bucket. */
  nodes_t *waiting;    /* For the bucket that is issued there. */
  /* By node id. */
  uint32_t *awaited; /* How many collectives must have been passed before it can run. */
  bool *passed;
  uint32_t node_ids;
} packer_t;

/* An all-reduce's members lie end to end, and the others' side by side along their last axis. */
static ged_value_t *as_part(ged_builder_t *b, const ged_node_t *member) {
  ged_value_t *x = ged_input(member, 0);
  if (member->op != GED_OP_ALL_REDUCE) return x;
  return ged_emit_reshape(b, x, &(ged_dim_t){ged_type_elements(&x->type)}, 1);
}

static ged_value_t *send_bucket(packer_t *p, ged_builder_t *b, const ged_bucket_t *bucket) {
  const ged_node_t *first = p->list->data[*bucket->members.data];
  ged_value_t **parts = GED_NEW(p->scratch, ged_value_t *, bucket->members.size);
  for (size_t i = 0; i < bucket->members.size; i++) parts[i] = p->parts[bucket->members.data[i]];
  ged_value_t *joined =
      ged_emit(b, GED_OP_CONCAT, parts, bucket->members.size, &GED_INT((*parts)->type.rank - 1));
  return ged_emit(b, first->op, &joined, 1, first->attrs);
}

/* Issues a bucket before `place`, which is one of its members. */
static ged_status_t issue(packer_t *p, const ged_bucket_t *bucket, ged_node_t *place) {
  ged_builder_t b = ged_builder_before(p->graph, place);
  ged_value_t *all = send_bucket(p, &b, bucket);
  int64_t start = 0;
  for (size_t i = 0; i < bucket->members.size && !b.status; i++) {
    const ged_node_t *member = p->list->data[bucket->members.data[i]];
    const ged_type_t *part = &p->parts[bucket->members.data[i]]->type,
                     *type = &member->outputs->type;
    int64_t width = part->dims[part->rank - 1];
    b.origin = member->origin.name;
    ged_value_t *result = ged_emit_slice(&b, all, all->type.rank - 1, start, 1, width);
    result = ged_emit_reshape(&b, result, type->dims, (size_t)type->rank);
    if (result) ged_replace_uses(member->outputs, result);
    if (member != place) ged_node_add_origins(p->graph, all->producer, member);
    start += width;
  }
  return ged_builder_finish(&b);
}

/* Moves a variable, or a chain of ops on one, before a node. */
static void hoist(packer_t *p, ged_node_t *node, ged_node_t *before) {
  if (p->passed[node->id]) return;
  if (node->input_count) hoist(p, ged_input(node, 0)->producer, before);
  ged_node_move(node, before->block, before);
  p->passed[node->id] = true;
}

static ged_status_t pack_early(packer_t *p, const ged_bucket_t *bucket, uint32_t number) {
  if (number != *bucket->members.data) return GED_OK;
  for (size_t i = 0; i < bucket->members.size; i++) {
    uint32_t member = bucket->members.data[i];
    p->parts[member] = ged_input(p->list->data[member], 0);
    hoist(p, p->parts[member]->producer, p->list->data[number]);
  }
  return issue(p, bucket, p->list->data[number]);
}

static ged_status_t pack_late(packer_t *p, const ged_bucket_t *bucket, uint32_t number) {
  ged_node_t *node = p->list->data[number];
  uint32_t last = bucket->members.data[bucket->members.size - 1];
  ged_builder_t b = ged_builder_before(p->graph, node);
  p->parts[number] = as_part(&b, node);
  GED_TRY(ged_builder_finish(&b));
  p->awaited[node->id] = last + 1;
  if (number != last) return GED_OK;
  GED_TRY(issue(p, bucket, node));
  for (size_t i = 0; i < p->waiting[last].size; i++)
    ged_node_move(p->waiting[last].data[i], node->block, node);
  return GED_OK;
}

static uint32_t awaited_by_inputs(const packer_t *p, const ged_node_t *node) {
  uint32_t awaited = 0;
  for (uint32_t i = 0; i < node->input_count + node->control_count; i++) {
    uint32_t id = ged_input(node, i)->producer->id;
    if (id < p->node_ids && p->awaited[id] > awaited) awaited = p->awaited[id];
  }
  return awaited;
}

static ged_status_t pack(packer_t *p) {
  uint32_t number = 0, by_outputs = 0;
  for (ged_node_t *node = p->graph->root.first; node; node = node->next) {
    p->passed[node->id] = true;
    if (ged_is_among_replicas(node)) {
      const ged_bucket_t *bucket = p->choices[number].bucket;
      if (bucket) GED_TRY((bucket->early ? pack_early : pack_late)(p, bucket, number));
      number++;
      continue;
    }
    uint32_t awaited = awaited_by_inputs(p, node);
    if (node->op == GED_OP_OUTPUT) /* They keep their order. */
      awaited = by_outputs = awaited > by_outputs ? awaited : by_outputs;
    p->awaited[node->id] = awaited;
    if (awaited > number) GED_PUSH(p->scratch, &p->waiting[awaited - 1], node);
  }
  return GED_OK;
}

static ged_status_t rewrite(ged_graph_t *graph, const ged_collectives_t *list,
                            const ged_bucket_choice_t *choices, ged_arena_t *scratch) {
  for (uint32_t i = 0; i < list->size; i++) {
    if (choices[i].original == i) continue;
    ged_replace_uses(list->data[i]->outputs, list->data[choices[i].original]->outputs);
    ged_node_add_origins(graph, list->data[choices[i].original], list->data[i]);
  }
  packer_t p = {graph,
                list,
                choices,
                scratch,
                GED_NEW(scratch, ged_value_t *, list->size),
                GED_NEW(scratch, nodes_t, list->size),
                GED_NEW(scratch, uint32_t, graph->node_ids),
                GED_NEW(scratch, bool, graph->node_ids),
                graph->node_ids};
  GED_TRY(pack(&p));
  for (uint32_t i = 0; i < list->size; i++)
    if (choices[i].bucket || choices[i].original != i) ged_node_erase(list->data[i]);
  return ged_graph_poll(graph);
}

typedef GED_VEC(ged_graph_t *) graphs_t;

static bool has_replica_collectives(const ged_graph_t *graph) {
  GED_EACH_NODE (&graph->root, node) {
    if (ged_is_among_replicas(node)) return true;
    for (size_t i = 0; node->subgraphs && node->subgraphs[i]; i++)
      if (has_replica_collectives(node->subgraphs[i])) return true;
  }
  return false;
}

static void list_contents(const ged_graph_t *graph, ged_collectives_t *collectives,
                          graphs_t *subgraphs, ged_arena_t *scratch) {
  GED_EACH_NODE (&graph->root, node) {
    if (ged_is_among_replicas(node)) GED_PUSH(scratch, collectives, node);
    for (size_t i = 0; node->subgraphs && node->subgraphs[i]; i++)
      if (has_replica_collectives(node->subgraphs[i]))
        GED_PUSH(scratch, subgraphs, node->subgraphs[i]);
  }
}

ged_status_t ged_fuse_collectives(ged_graph_t *const *graphs, size_t count, bool same_branches,
                                  const ged_cost_model_t *costs, ged_arena_t *scratch) {
  ged_collectives_t *lists = GED_NEW(scratch, ged_collectives_t, count);
  graphs_t *subgraphs = GED_NEW(scratch, graphs_t, count);
  for (size_t i = 0; i < count; i++) {
    list_contents(graphs[i], &lists[i], &subgraphs[i], scratch);
    if (lists[i].size != lists->size || subgraphs[i].size != subgraphs->size) return GED_OK;
  }
  ged_graph_t **peers = GED_NEW(scratch, ged_graph_t *, count);
  for (size_t j = 0; j < subgraphs->size && same_branches; j++) {
    for (size_t i = 0; i < count; i++) peers[i] = subgraphs[i].data[j];
    GED_TRY(ged_fuse_collectives(peers, count, true, costs, scratch));
  }
  if (lists->size < 2) return GED_OK;
  const ged_bucket_choice_t *choices = ged_choose_buckets(graphs, lists, count, costs, scratch);
  for (size_t i = 0; i < count; i++) GED_TRY(rewrite(graphs[i], &lists[i], choices, scratch));
  ged_prefetch_gathers(graphs, count, scratch);
  return GED_OK;
}

uint32_t ged_count_collectives(const ged_graph_t *graph) {
  uint32_t count = 0;
  GED_EACH_NODE (&graph->root, node) {
    count += ged_op_is(node->op, GED_COLLECTIVE);
    for (size_t i = 0; node->subgraphs && node->subgraphs[i]; i++)
      count += ged_count_collectives(node->subgraphs[i]);
  }
  return count;
}
