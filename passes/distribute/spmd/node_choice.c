#include "passes/distribute/spmd/node_choice.h"

#include "core/ir/accumulation.h"
#include "core/ir/composites/grouped.h"

static const ged_type_t *operand_type(const ged_node_t *node, size_t operand) {
  return &ged_operand(node, operand)->type;
}

static size_t operand_count(const ged_node_t *node) {
  return node->input_count + node->output_count;
}

bool ged_split_evenly(const ged_propagation_t *propagation, const ged_type_t *type, int axis,
                      ged_dim_t outer, ged_sharding_t *out) {
  ged_dim_table_t *dims = propagation->graph->dims;
  *out = (ged_sharding_t){GED_SPLIT, axis, outer, propagation->even_ranks};
  return type->dims[axis] != 0 &&
         ged_dim_divides(dims, type->dims[axis], ged_dim_mul(dims, outer, out->extent),
                         &out->inner);
}

/* Carries a split through a reshape. False unless the shared factor falls within one axis. */
static bool reshape_split(ged_dim_table_t *dims, const ged_type_t *from,
                          const ged_sharding_t *split, const ged_type_t *to, ged_sharding_t *out) {
  int after = split->axis + 1;
  ged_dim_t outer = ged_dim_mul(dims, ged_dim_product(dims, from->dims, split->axis), split->outer);
  ged_dim_t inner = ged_dim_mul(dims, ged_dim_product(dims, from->dims + after, from->rank - after),
                                split->inner);
  *out = *split;
  for (out->axis = 0; out->axis < to->rank; out->axis++) {
    after = out->axis + 1;
    if (ged_dim_divides(dims, outer, ged_dim_product(dims, to->dims, out->axis), &out->outer) &&
        ged_dim_divides(dims, inner, ged_dim_product(dims, to->dims + after, to->rank - after),
                        &out->inner) &&
        to->dims[out->axis] ==
            ged_dim_product(dims, (ged_dim_t[]){out->outer, out->extent, out->inner}, 3))
      return true;
  }
  return false;
}

static ged_operand_axes_t label_axes(const ged_call_t *call, const ged_node_t *node,
                                     size_t operand) {
  ged_operand_axes_t axes = {call, &node->outputs->type, operand, operand_type(node, operand)};
  for (int axis = 0; axis < GED_MAX_RANK; axis++) axes.labels[axis] = GED_NO_LABEL;
  ged_ops[node->op].sharding->label(&axes);
  return axes;
}

static int find_label(const ged_call_t *call, const ged_node_t *node, size_t operand, int label) {
  ged_operand_axes_t axes = label_axes(call, node, operand);
  for (int axis = 0; axis < GED_MAX_RANK; axis++)
    if (axes.labels[axis] == label) return axis;
  return -1;
}

/* A halo can be made from rows that lie in groups, as an upsampled image's do. */
static ged_sharding_t window_operand(const ged_propagation_t *p, const ged_node_t *node,
                                     size_t operand, int axis) {
  bool has_halo =
      operand < node->input_count && (node->op != GED_OP_CONV_FILTER_GRADIENT || operand == 1);
  const ged_sharding_t *now = has_halo ? &p->values[ged_input(node, operand)->id] : NULL;
  if (now && now->kind == GED_SPLIT && now->axis == axis && now->outer == 1 &&
      ged_dim_known(now->inner))
    return *now;
  return ged_split_along(operand_type(node, operand), axis);
}

/* What is left of a result once the split axis is reduced. */
static bool reduce(const ged_propagation_t *p, const ged_node_t *node, const ged_sharding_t *split,
                   ged_node_choice_t *out) {
  if (out->work.kind == GED_WORK_AS_IS) out->work.kind = GED_WORK_REDUCES;
  ged_dtype_t dtype = node->outputs->type.dtype;
  out->results->kind = GED_PARTIAL_SUM;
  switch (ged_ops[node->op].sharding->combine) {
  case GED_COMBINE_SUM: return true;
  case GED_COMBINE_MEAN: return ged_dtype_in(dtype, GED_FLOATS);
  case GED_COMBINE_SCATTER:
    return ged_attr_int(node, GED_SCATTER_REDUCTION) == GED_SCATTER_ADD && dtype != GED_BOOL;
  case GED_COMBINE_COVARIANCE:
    out->results->kind = p->local_statistics && !p->halos && split->extent == p->batch
                             ? GED_LOCAL_STATISTIC
                             : GED_WHOLE;
    if (out->results->kind == GED_LOCAL_STATISTIC) out->work.kind = GED_WORK_AS_IS;
    for (uint32_t i = 1; i < node->output_count; i++) out->results[i] = *out->results;
    return true;
  case GED_COMBINE_AGAIN: out->results->kind = GED_WHOLE; return true;
  default: return false;
  }
}

/* Beside a first result that stays split, one that lacks the label must be a sum over it, as a
 * parameter's gradient is. */
static bool sum_the_rest(const ged_node_t *node, ged_node_choice_t *out) {
  for (uint32_t i = 1; i < node->output_count; i++) {
    if (out->results[i].kind == GED_SPLIT || ged_type_elements(&node->outputs[i].type) == 0)
      continue;
    if (ged_ops[node->op].sharding->combine != GED_COMBINE_SUM) return false;
    out->results[i].kind = GED_PARTIAL_SUM;
  }
  return true;
}

/* Whether a slice's start and a pad's widths along an axis are multiples of a period. */
static bool keeps_periods(const ged_node_t *node, int axis, int64_t period) {
  if (node->op == GED_OP_CONCAT) return true;
  ged_dim_t first = node->attrs[0].ints[axis], second = node->attrs[1].ints[axis];
  if (!ged_dim_known(first) || !ged_dim_known(second) || first % period) return false;
  return node->op == GED_OP_SLICE ? second == 1 : node->op == GED_OP_PAD && second % period == 0;
}

/* A slice, a pad or a concatenation along the split axis, if it moves only whole periods of the
 * split. So a rank can hold its columns of each part of a fused product, such as q, k and v. */
static bool follow_periods(const ged_propagation_t *p, const ged_node_t *node,
                           const ged_sharding_t *split, ged_node_choice_t *out) {
  bool moves = node->op == GED_OP_SLICE || node->op == GED_OP_PAD || node->op == GED_OP_CONCAT;
  if (!moves || !p->even_ranks || !ged_dim_known(split->inner)) return false;
  int64_t period = split->extent * split->inner;
  for (size_t i = 0; i < operand_count(node); i++) {
    const ged_type_t *type = operand_type(node, i);
    if (node->op == GED_OP_PAD && i == 1) continue;
    ged_dim_t extent = type->dims[split->axis];
    if (extent <= 0 || extent % period) return false;
    *ged_operand_sharding(node, out, i) =
        (ged_sharding_t){GED_SPLIT, split->axis, extent / period, split->extent, split->inner};
  }
  return keeps_periods(node, split->axis, period);
}

/* The rows of a grouped product go to the ranks that have their experts. */
static void route_rows(const ged_node_t *node, const ged_sharding_t *experts,
                       ged_node_choice_t *out) {
  ged_sharding_t routed = {GED_ROUTED, .inner = experts->inner, ged_input(node, GED_GROUPED_GROUP)};
  for (size_t i = 0; i < operand_count(node); i++)
    if (operand_type(node, i)->rank == 2) *ged_operand_sharding(node, out, i) = routed;
}

/* Completes a choice in which the split axis is the one that indices select from. */
static bool follow_indices(const ged_node_t *node, const ged_sharding_t *split,
                           ged_node_choice_t *out) {
  out->work.kind = GED_WORK_INDEXES;
  bool is_real = ged_dtype_in(node->outputs->type.dtype, GED_FLOATS);
  if (split->outer != 1 || !ged_dim_known(split->inner) || !is_real) return false;
  switch (ged_ops[node->op].sharding->combine) {
  case GED_COMBINE_SCATTER: return ged_attr_int(node, GED_SCATTER_REDUCTION) == GED_SCATTER_ADD;
  case GED_COMBINE_LOOKUP: out->results->kind = GED_PARTIAL_SUM; return true;
  case GED_COMBINE_CLASSES: return true;
  default: route_rows(node, split, out); return true;
  }
}

/* The sharding of an operand whose heads are shared by those of the queries. With fewer of them
 * than ranks, it stays whole, and each rank takes the one that its queries need. */
static bool follow_heads(const ged_propagation_t *p, const ged_type_t *type,
                         const ged_sharding_t *split, ged_sharding_t *out,
                         ged_node_sharding_t *work) {
  if (!p->even_ranks || !ged_dim_known(type->dims[split->axis])) return false;
  if (ged_split_evenly(p, type, split->axis, split->outer, out)) return true;
  *out = (ged_sharding_t){GED_WHOLE};
  work->kind = GED_WORK_TAKES_HEAD;
  return split->outer == 1 && p->even_ranks % type->dims[split->axis] == 0;
}

static bool follow_label(const ged_propagation_t *p, const ged_call_t *call, const ged_node_t *node,
                         size_t given, const ged_sharding_t *split, ged_node_choice_t *out) {
  int label = label_axes(call, node, given).labels[split->axis];
  bool slides = label >= GED_WINDOW_LABEL;
  if (label == GED_NO_LABEL || (slides && !p->halos)) return follow_periods(p, node, split, out);
  if (label == GED_INDEXED_LABEL && !p->even_ranks) return false;
  if (slides)
    out->work = (ged_node_sharding_t){GED_WORK_SLIDES, split->axis, out->work.input_shardings};
  for (size_t i = 0; i < operand_count(node); i++) {
    int axis = find_label(call, node, i, label);
    if (axis < 0) continue;
    const ged_type_t *type = operand_type(node, i);
    ged_sharding_t *sharding = ged_operand_sharding(node, out, i);
    *sharding = slides ? window_operand(p, node, i, axis) : *split;
    sharding->axis = axis;
    if (slides ? ged_may_exceed_one(type->dims[axis])
               : type->dims[axis] == operand_type(node, given)->dims[split->axis])
      continue;
    if (label != GED_HEADS_LABEL || !follow_heads(p, type, split, sharding, &out->work))
      return false;
  }
  if (label == GED_INDEXED_LABEL) return follow_indices(node, split, out);
  return out->results->kind == GED_SPLIT ? sum_the_rest(node, out) : reduce(p, node, split, out);
}

/* A parameter may be kept in blocks, and so may a loop's sum of its gradient. */
static bool follow_boundary(const ged_node_t *node, const ged_sharding_t *split,
                            ged_node_choice_t *out) {
  *out->results = *split;
  for (uint32_t i = GED_LOOP_TERM; i < node->input_count; i++)
    out->work.input_shardings[i] = *split;
  return node->op == GED_OP_LOOP_SUM || node->op == GED_OP_VARIABLE || node->op == GED_OP_WEIGHT;
}

/* A Gather of an image's rows by a constant table, as a resize is, needs only a halo. */
static bool follow_table(const ged_propagation_t *p, const ged_node_t *node, size_t operand,
                         const ged_sharding_t *split, ged_node_choice_t *out) {
  ged_reach_t reach;
  if (!p->halos || node->op != GED_OP_GATHER || operand != 0 ||
      split->axis != ged_attr_int(node, 0) || !ged_table_reach(node, &reach))
    return false;
  out->work = (ged_node_sharding_t){GED_WORK_SLIDES, split->axis, out->work.input_shardings};
  out->work.input_shardings[0] = window_operand(p, node, 0, split->axis);
  *out->results = ged_split_along(&node->outputs->type, split->axis);
  return true;
}

/* A reshape that cuts an image's height into groups of rows, as a resize's gradient does, takes its
 * input split between whole groups. */
static bool follow_groups(const ged_propagation_t *p, const ged_node_t *node,
                          const ged_sharding_t *split, ged_node_choice_t *out) {
  const ged_type_t *from = operand_type(node, 0), *to = &node->outputs->type;
  ged_dim_t height = from->dims[split->axis];
  if (!p->halos || split->outer != 1 || !ged_dim_known(height)) return false;
  for (int axis = 0; axis < to->rank; axis++) {
    ged_dim_t groups = to->dims[axis];
    if (groups < ged_max(p->mesh.sizes[GED_AXIS_DATA], 2) || height % groups) continue;
    ged_sharding_t *grouped = out->work.input_shardings;
    *grouped = (ged_sharding_t){GED_SPLIT, split->axis, 1, groups, height / groups};
    if (reshape_split(p->graph->dims, from, grouped, to, out->results) && out->results->outer == 1)
      return true;
  }
  return false;
}

bool ged_try_split(const ged_propagation_t *propagation, const ged_node_t *node, size_t operand,
                   const ged_sharding_t *split, ged_arena_t *arena, ged_node_choice_t *out) {
  const ged_sharding_rule_t *rule = ged_ops[node->op].sharding;
  bool is_boundary = ged_op_is(node->op, GED_BOUNDARY) && propagation->even_ranks;
  if (!(rule || is_boundary) || !node->output_count || ged_type_elements(&node->outputs->type) == 0)
    return false;
  *out = ged_whole_choice(node, arena);
  if (!rule) return follow_boundary(node, split, out);
  if (follow_table(propagation, node, operand, split, out)) return true;
  if (rule->label) {
    ged_call_t call = ged_node_call(propagation->graph, node, arena);
    return follow_label(propagation, &call, node, operand, split, out);
  }
  *ged_operand_sharding(node, out, operand) = *split;
  return reshape_split(propagation->graph->dims, operand_type(node, operand), split,
                       operand_type(node, !operand), ged_operand_sharding(node, out, !operand)) ||
         (operand == 0 && follow_groups(propagation, node, split, out));
}
