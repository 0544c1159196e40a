#include "passes/gears/multi_batch_check.h"

#include <inttypes.h>

static ged_status_t blame(ged_status_t status, const ged_node_t *node) {
  return ged_status_wrap(status, "node \"%s\" (%s)", node->origin.name, ged_ops[node->op].name);
}

static bool same_ints(const int64_t *a, const int64_t *b, size_t count) {
  return count == 0 || memcmp(a, b, count * sizeof *a) == 0;
}

static bool same_attr(const ged_node_t *a, const ged_node_t *b, int attr) {
  return a->attrs[attr].count == b->attrs[attr].count &&
         same_ints(a->attrs[attr].ints, b->attrs[attr].ints, (size_t)a->attrs[attr].count);
}

static ged_status_t check_selector(const ged_value_t *selector) {
  if (selector->producer->op == GED_OP_GEAR_VALUES) return GED_OK;
  return ged_invalid(
      "its selector comes from \"%s\", and must be GearValues: a run's shapes choose "
      "the gear",
      selector->producer->origin.name);
}

static ged_status_t check_positive(const ged_node_t *node, int attr) {
  for (int i = 0; i < node->attrs[attr].count; i++)
    if (node->attrs[attr].ints[i] < 1 || node->attrs[attr].ints[i] > GED_DIM_LIMIT)
      return ged_invalid("entry %d of %s is no whole number of at least 1", i,
                         ged_ops[node->op].attrs[attr].name);
  return GED_OK;
}

static ged_status_t check_table(const ged_node_t *node, const ged_value_t *selector, size_t gears) {
  int64_t type = ged_attr_int(node, GED_SWITCH_TYPE);
  size_t width = (size_t)selector->type.dims[0];
  const ged_attr_t *values = &node->attrs[GED_SWITCH_VALUES];
  size_t combined = (size_t)node->attrs[GED_SWITCH_COMBINED].count;
  if (type < GED_GEARS_BATCH || type > GED_GEARS_DIMS)
    return ged_invalid("its type is %" PRId64 ", and may be 1 (batch), 2 (image) or 3 (dims)",
                       type);
  if (!node->attrs[GED_SWITCH_ORDER].count) return ged_invalid("its order names no input");
  if (gears < GED_MIN_GEARS || gears > GED_MAX_GEARS)
    return ged_invalid("it must have %d to %d gears, and has %zu", GED_MIN_GEARS, GED_MAX_GEARS,
                       gears);
  if ((size_t)values->count != gears * width)
    return ged_invalid("it has %d values, and needs %zu for each of %zu gears", values->count,
                       width, gears);
  if (!combined || combined % gears)
    return ged_invalid("its %zu combined extents are not equally many for each of %zu gears",
                       combined, gears);
  GED_TRY(check_positive(node, GED_SWITCH_VALUES));
  GED_TRY(check_positive(node, GED_SWITCH_COMBINED));
  for (size_t gear = 0; gear < gears; gear++)
    for (size_t other = 0; other < gear; other++)
      if (same_ints(values->ints + gear * width, values->ints + other * width, width))
        return ged_invalid("gear %zu is a duplicate of gear %zu", gear, other);
  return GED_OK;
}

static ged_status_t check_switch_n(const ged_node_t *node, const ged_node_t *first) {
  if (node->input_count != 2) return ged_invalid("it takes its data and a selector");
  const char *differs = NULL;
  if (ged_input(node, 1) != ged_input(first, 1))
    differs = "selector";
  else if (!same_attr(node, first, GED_SWITCH_TYPE))
    differs = "type";
  else if (!same_attr(node, first, GED_SWITCH_ORDER))
    differs = "order";
  else if (node->output_count != first->output_count)
    differs = "number of results";
  else if (!same_attr(node, first, GED_SWITCH_VALUES))
    differs = "table of values";
  if (differs)
    return ged_invalid("its %s differs from that of \"%s\"", differs, first->origin.name);
  GED_TRY(check_selector(ged_input(node, 1)));
  return check_table(node, ged_input(node, 1), node->output_count);
}

static size_t branch_count(const ged_node_t *node) {
  size_t count = 0;
  while (node->subgraphs[count]) count++;
  return count;
}

/* `gears` is 0 until a switch has been met. */
static ged_status_t check_node(const ged_node_t *node, size_t *gears) {
  if (node->op == GED_OP_STREAM_SWITCH_N) {
    if (*gears) return ged_invalid("the graph has another switch of gears already");
    GED_TRY(check_selector(ged_input(node, 0)));
    *gears = ged_gear_table(node).count;
    return check_table(node, ged_input(node, 0), *gears);
  }
  if (node->op == GED_OP_MERGE && node->input_count != *gears)
    return ged_invalid("it has %u inputs for %zu gears", node->input_count, *gears);
  if (ged_is_gear_case(node) && branch_count(node) != *gears)
    return ged_invalid("it has %zu branches for %zu gears", branch_count(node), *gears);
  return GED_OK;
}

ged_status_t ged_check_switches(const ged_graph_t *graph, const ged_nodes_t *switches) {
  for (size_t i = 0; i < switches->size; i++)
    GED_TRY(blame(check_switch_n(switches->data[i], *switches->data), switches->data[i]));
  size_t gears = switches->size ? (*switches->data)->output_count : 0;
  const ged_node_t *selector = NULL;
  GED_EACH_NODE (&graph->root, node) {
    GED_TRY(blame(check_node(node, &gears), node));
    if (node->op == GED_OP_GEAR_VALUES) selector = node;
  }
  return selector && !gears ? blame(ged_invalid("no switch gives it gears"), selector) : GED_OK;
}
