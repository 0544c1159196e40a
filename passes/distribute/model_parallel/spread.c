/* Spreads a split through the graph, breadth first. A value keeps the first split that reaches it,
 * and a node the first choice. */
#include "passes/distribute/model_parallel/seeder.h"

static void reach(ged_seeder_t *s, const ged_value_t *value, const ged_sharding_t *split) {
  struct ged_reached_value *reached = &s->values[value->id];
  if (reached->round == s->round) return;
  reached->round = s->round;
  reached->split = *split;
  if (split->outer == 1) reached->spread_axes |= 1U << split->axis;
  GED_PUSH(s->arena, &s->queue, value);
}

bool ged_start_at(ged_seeder_t *s, const ged_value_t *value, int axis, ged_dim_t outer) {
  ged_sharding_t split;
  if (!ged_split_evenly(&s->propagation, &value->type, axis, outer, &split)) return false;
  reach(s, value, &split);
  return true;
}

typedef struct {
  ged_seeder_t *s;
  bool through_parameters;
  ged_split_region_t region;
} spreader_t;

/* Attention that is spelled out has the sequence in both factors of its scores. Taking it from the
 * first factor alone splits the queries, and gathers the keys. */
static bool may_enter(const spreader_t *x, const ged_node_t *node, size_t operand) {
  if (node->op == GED_OP_VARIABLE || node->op == GED_OP_WEIGHT)
    return !ged_map_get(&x->s->kept_whole, node->origin.name);
  if (x->through_parameters) return true;
  if (ged_is_attention(node->op) || node->op == GED_OP_LOOP_SUM) return false;
  return !(ged_is_product(node) && node->input_count == 2 && operand > 0 &&
           ged_is_activation(x->s, ged_input(node, 0)) &&
           ged_is_activation(x->s, ged_input(node, 1)));
}

/* Exporters store equal biases once, so a constant vector with several readers may join dimensions
 * that have nothing to do with one another. It is small, and stays whole. */
static bool may_reach(const spreader_t *x, const ged_value_t *value) {
  const ged_value_t *source = x->s->step.nodes[value->producer->id].parameter;
  if (!source) return ged_is_activation(x->s, value);
  return x->through_parameters &&
         !(source->producer->op == GED_OP_WEIGHT && source->type.rank == 1 && value->use_count > 1);
}

static void enter(spreader_t *x, const ged_node_t *node, size_t operand,
                  const ged_sharding_t *split) {
  ged_seeder_t *s = x->s;
  ged_node_choice_t choice;
  if (!ged_try_split(&s->propagation, node, operand, split, s->arena, &choice)) return;
  ged_member_node_t *member = GED_NEW(s->arena, ged_member_node_t, 1);
  *member = (ged_member_node_t){node, choice};
  s->nodes[node->id] = (struct ged_reached_node){s->round, member};
  GED_PUSH(s->arena, &x->region.members, member);
  for (size_t i = 0; i < node->input_count + node->output_count; i++) {
    const ged_value_t *value = ged_operand(node, i);
    const ged_sharding_t *own = ged_operand_sharding(node, &choice, i);
    if (own->kind == GED_SPLIT && may_reach(x, value)) reach(s, value, own);
  }
}

/* Returns whether the node has that operand in that split. */
static bool visit(spreader_t *x, const ged_node_t *node, size_t operand,
                  const ged_sharding_t *split) {
  const struct ged_reached_node *reached = &x->s->nodes[node->id];
  if (reached->round != x->s->round && may_enter(x, node, operand)) enter(x, node, operand, split);
  return reached->round == x->s->round &&
         ged_same_sharding(ged_operand_sharding(node, &reached->member->choice, operand), split);
}

/* A rank takes its share of a whole value for nothing, unless that is an activation, which another
 * split may hold. */
static void spread_from(spreader_t *x, const ged_value_t *value) {
  const ged_sharding_t *split = &x->s->values[value->id].split;
  const ged_node_t *producer = value->producer;
  bool made =
      visit(x, producer, producer->input_count + (size_t)(value - producer->outputs), split);
  bool open = !made && ged_is_activation(x->s, value), returned = false;
  GED_EACH_USE (value, use) {
    if (ged_use_is_control(use) || use->node->op == GED_OP_ASSIGN) continue;
    if (use->node->op == GED_OP_OUTPUT)
      returned = true;
    else if (!visit(x, use->node, (size_t)(use - use->node->inputs), split))
      open |= made;
  }
  double bytes = ged_likely_bytes(x->s->propagation.graph, value);
  x->region.open_bytes += open ? bytes : 0;
  x->region.output_bytes += returned && made ? bytes : 0;
}

ged_split_region_t ged_spread(ged_seeder_t *s, bool through_parameters) {
  spreader_t x = {s, through_parameters};
  for (size_t i = 0; i < s->queue.size; i++) spread_from(&x, s->queue.data[i]);
  s->queue.size = 0;
  s->round++;
  return x.region;
}

void ged_seed_region(ged_seeder_t *s, const ged_split_region_t *region) {
  for (size_t i = 0; i < region->members.size; i++) {
    const ged_member_node_t *member = region->members.data[i];
    const ged_node_choice_t **seed = &s->propagation.seeds[member->node->id];
    if (!*seed) *seed = &member->choice;
  }
}
