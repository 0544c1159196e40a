#include "passes/distribute/spmd/propagation.h"

#include "core/ir/accumulation.h"
#include "passes/distribute/spmd/node_choice.h"

typedef struct {
  ged_propagation_t *s;
  ged_dim_table_t *dims;
  ged_arena_t *arena;
  ged_map_t norms; /* The names of the user's nodes that are norms or their gradients. */
} propagator_t;

ged_propagation_t ged_propagation(ged_graph_t *graph, ged_arena_t *arena) {
  return (ged_propagation_t){graph, .values = GED_NEW(arena, ged_sharding_t, graph->value_ids),
                             .nodes = GED_NEW(arena, ged_node_sharding_t, graph->node_ids)};
}

static const ged_sharding_t *sharding_of(const propagator_t *p, const ged_node_t *node,
                                         size_t input) {
  return &p->s->values[ged_input(node, input)->id];
}

/* A result that stays split is better than a sum, and then a larger input that stays as it is. */
static bool follow_splits(const propagator_t *p, const ged_node_t *node, ged_node_choice_t *best) {
  enum { MAX_TRIES = 4 };
  int64_t best_score = -1;
  for (uint32_t i = 0, tries = 0; i < node->input_count && tries < MAX_TRIES; i++) {
    ged_node_choice_t choice;
    if (sharding_of(p, node, i)->kind != GED_SPLIT) continue;
    tries++;
    if (!ged_try_split(p->s, node, i, sharding_of(p, node, i), p->arena, &choice)) continue;
    int64_t score = ged_type_guess(p->dims, &ged_input(node, i)->type) +
                    (choice.results->kind == GED_SPLIT ? GED_MAX_TENSOR_BYTES : 0);
    if (score > best_score) *best = choice, best_score = score;
  }
  return best_score >= 0;
}

/* A sum can wait until after a linear op, if nothing else needs it and it grows no larger. A loop's
 * total is summed as it is, so that sharding finds its all-reduce. */
static bool may_defer_sum(const propagator_t *p, const ged_node_t *node, size_t input) {
  const ged_value_t *x = ged_input(node, input);
  return sharding_of(p, node, input)->kind == GED_PARTIAL_SUM && x->use_count == 1 &&
         x->producer->op != GED_OP_LOOP_SUM &&
         ged_type_guess(p->dims, &node->outputs->type) <= ged_type_guess(p->dims, &x->type);
}

/* Whether a node is a cast on the way to a loop's sum. To sum over ranks after it changes only the
 * rounding, and saves an all-reduce in each iteration. */
static bool casts_term(const ged_node_t *node) {
  enum { MAX_STEPS = 16 };
  for (int i = 0; i < MAX_STEPS && (i || node->op == GED_OP_CAST); i++) {
    if (node->op == GED_OP_LOOP_SUM) return true;
    const ged_sharding_rule_t *rule = ged_ops[node->op].sharding;
    if (!(node->op == GED_OP_CAST || (rule && rule->linear)) || node->outputs->use_count != 1)
      return false;
    node = node->outputs->uses->node;
  }
  return false;
}

/* A loop adds up each rank's partial terms, and leaves the sum over ranks until it has ended. */
static void follow_terms(const propagator_t *p, const ged_node_t *node, ged_node_choice_t *out) {
  for (uint32_t i = GED_LOOP_TERM; i < node->input_count; i++)
    if (sharding_of(p, node, i)->kind != GED_PARTIAL_SUM) return;
  for (uint32_t i = GED_LOOP_TERM; i < node->input_count; i++)
    out->work.input_shardings[i].kind = GED_PARTIAL_SUM;
  p->s->values[node->outputs->id].kind = GED_PARTIAL_SUM;
}

static void follow_sums(const propagator_t *p, const ged_node_t *node, ged_node_choice_t *out) {
  if (node->op == GED_OP_ALL_REDUCE && sharding_of(p, node, 0)->kind == GED_PARTIAL_SUM &&
      ged_input(node, 0)->use_count == 1) {
    out->work.kind = GED_WORK_WIDENS_SUM;
    out->work.input_shardings->kind = GED_PARTIAL_SUM;
    return;
  }
  const ged_sharding_rule_t *rule = ged_ops[node->op].sharding;
  if (!rule || !ged_dtype_in(node->outputs->type.dtype, GED_FLOATS)) return;
  uint32_t deferred = 0;
  for (uint32_t i = 0; i < node->input_count; i++) {
    bool linear = rule->linear == GED_LINEAR_IN_ALL ||
                  (rule->linear == GED_LINEAR_IN_EACH && !deferred) ||
                  (rule->linear == GED_LINEAR_IN_FIRST && i == 0) ||
                  (casts_term(node) && ged_dtype_in(ged_input(node, 0)->type.dtype, GED_FLOATS));
    if (linear && may_defer_sum(p, node, i)) deferred |= 1U << i;
  }
  if (!deferred || (rule->linear == GED_LINEAR_IN_ALL && deferred + 1 != 1U << node->input_count))
    return;
  out->results->kind = GED_PARTIAL_SUM;
  for (uint32_t i = 0; i < node->input_count; i++)
    if (deferred >> i & 1) out->work.input_shardings[i].kind = GED_PARTIAL_SUM;
}

/* A norm, or its gradient, is a node of the user's that takes a covariance. They are found ahead,
 * since a gradient reads the forward op's statistics before it takes its own. */
static void find_norms(propagator_t *p) {
  GED_EACH_NODE (&p->s->graph->root, node)
    if (node->op == GED_OP_COVARIANCE) ged_map_put(&p->norms, p->arena, node->origin.name, p);
}

/* Whether a node is of a kind by which an earlier axis of the mesh reshards or merges statistics.
 * Averaging can wait until after it. One such node may serve both a norm and other readers. */
static bool reshards(const ged_node_t *node, const ged_node_choice_t *choice) {
  bool moves = ged_ops[node->op].view || ged_op_is(node->op, GED_COLLECTIVE) ||
               node->op == GED_OP_GATHER || node->op == GED_OP_CONCAT;
  return moves && choice->results->kind == GED_WHOLE;
}

/* A rank's own statistics stay its own within the norms, and are averaged for anything else. */
static void follow_statistics(propagator_t *p, const ged_node_t *node, ged_node_choice_t *choice) {
  bool applies = (ged_op_is(node->op, GED_ELEMENTWISE) || ged_ops[node->op].view) &&
                 choice->results->kind != GED_PARTIAL_SUM &&
                 ged_map_get(&p->norms, node->origin.name);
  if (!applies && !reshards(node, choice)) return;
  for (uint32_t i = 0; i < node->input_count; i++) {
    if (sharding_of(p, node, i)->kind != GED_LOCAL_STATISTIC ||
        choice->work.input_shardings[i].kind != GED_WHOLE)
      continue;
    choice->work.input_shardings[i].kind = GED_LOCAL_STATISTIC;
    if (choice->results->kind == GED_WHOLE) choice->results->kind = GED_LOCAL_STATISTIC;
  }
}

static void adopt(const propagator_t *p, const ged_node_t *node, const ged_node_choice_t *choice) {
  p->s->nodes[node->id] = choice->work;
  for (uint32_t i = 0; i < node->output_count; i++)
    p->s->values[node->outputs[i].id] = choice->results[i];
}

static bool takes_seed(const propagator_t *p, const ged_node_t *node) {
  const ged_node_choice_t *seed = p->s->seeds ? p->s->seeds[node->id] : NULL;
  bool takes = seed && !seed->if_input_divided;
  for (uint32_t i = 0; seed && i < node->input_count; i++)
    takes |= sharding_of(p, node, i)->kind != GED_WHOLE;
  if (takes) adopt(p, node, seed);
  return takes;
}

static void propagate_forward(propagator_t *p, const ged_node_t *node) {
  if (takes_seed(p, node)) return;
  ged_node_choice_t choice = ged_whole_choice(node, p->arena);
  if (ged_op_is(node->op, GED_BOUNDARY)) {
    if (node->op == GED_OP_LOOP_SUM) follow_terms(p, node, &choice);
    for (int i = 0; node->op == GED_OP_ASSIGN && i < 2; i++)
      choice.work.input_shardings[i] = *sharding_of(p, node, 0);
    p->s->nodes[node->id] = choice.work;
    return;
  }
  if (!follow_splits(p, node, &choice)) follow_sums(p, node, &choice);
  if (p->s->local_statistics) follow_statistics(p, node, &choice);
  adopt(p, node, &choice);
}

/* The sharding that all readers want of a value, or NULL. */
static const ged_sharding_t *wanted_by_all(const propagator_t *p, const ged_value_t *value) {
  const ged_sharding_t *wanted = NULL;
  GED_EACH_USE (value, use) {
    if (ged_use_is_control(use)) continue;
    const ged_sharding_t *want =
        &p->s->nodes[use->node->id].input_shardings[use - use->node->inputs];
    if (wanted && !ged_same_sharding(want, wanted)) return NULL;
    wanted = want;
  }
  return wanted;
}

/* Whether a split result that is only read whole is better computed whole. All views of a value
 * then share its one gather, and a sum needs an all-reduce in place of two collectives. */
static bool is_better_whole(const propagator_t *p, const ged_node_t *node) {
  if (!p->s->even_ranks) return false;
  if (ged_ops[node->op].view) return node->op != GED_OP_SLICE;
  for (uint32_t i = 0; i < node->input_count; i++)
    if (sharding_of(p, node, i)->kind == GED_SPLIT || sharding_of(p, node, i)->kind == GED_ROUTED)
      return false;
  return ged_op_is(node->op, GED_ELEMENTWISE);
}

/* A whole value of which only shares are read, such as a dropout mask, is made in shares. */
static void propagate_backward(const propagator_t *p, const ged_node_t *node) {
  if (node->output_count != 1 || ged_op_is(node->op, GED_BOUNDARY) ||
      p->s->nodes[node->id].kind != GED_WORK_AS_IS)
    return;
  ged_sharding_kind_t held = p->s->values[node->outputs->id].kind;
  const ged_sharding_t *wanted = wanted_by_all(p, node->outputs);
  if (!wanted) return;
  ged_node_choice_t choice;
  if (held == GED_WHOLE && wanted->kind == GED_SPLIT &&
      ged_try_split(p->s, node, node->input_count, wanted, p->arena, &choice))
    adopt(p, node, &choice);
  bool read_whole = wanted->kind == GED_WHOLE || wanted->kind == GED_ROUTED;
  if (held == GED_SPLIT && read_whole && is_better_whole(p, node)) {
    choice = ged_whole_choice(node, p->arena);
    adopt(p, node, &choice);
  }
}

void ged_propagate_shardings(ged_propagation_t *propagation, ged_arena_t *arena) {
  propagator_t p = {propagation, propagation->graph->dims, arena};
  if (propagation->local_statistics) find_norms(&p);
  GED_EACH_NODE (&propagation->graph->root, node) propagate_forward(&p, node);
  GED_EACH_NODE_REVERSED (&propagation->graph->root, node) propagate_backward(&p, node);
}
