/* GraphEngine's MultiBatchPass, for a graph that arrives with a copy of its work for each of
 * several input sizes, or *gears*. core/ir/gears.h shows the two forms of such a graph.
 *
 * The pass labels each node with the gear that runs it, by following the edges from each SwitchN up
 * to the Merge nodes. It then replaces all SwitchN nodes by one StreamSwitchN, which picks the gear
 * in a run. take_gear.c uses the labels to make a separate graph for each gear. */
#include "core/ir/sizes.h"
#include "passes/gears/multi_batch_check.h"
#include "passes/passes.h"

typedef struct {
  ged_graph_t *graph;
  ged_arena_t *scratch;
  ged_nodes_t switches; /* The SwitchN nodes. */
  size_t gear_count;
  ged_nodes_t *heads; /* For each gear, the nodes at which its labels start. */
} pass_t;

static void label_cases(const ged_graph_t *graph) {
  GED_EACH_NODE (&graph->root, node)
    for (size_t gear = 0; ged_is_gear_case(node) && node->subgraphs[gear]; gear++)
      GED_EACH_NODE (&node->subgraphs[gear]->root, inner) inner->batch_label = (uint8_t)(gear + 1);
}

static void push_readers(pass_t *p, const ged_value_t *value, ged_nodes_t *nodes) {
  GED_EACH_USE (value, use) GED_PUSH(p->scratch, nodes, use->node);
}

/* Marks a node, and says whether the label goes on to its successors. */
typedef ged_status_t label_fn(pass_t *p, ged_node_t *node, size_t gear, bool *propagates);

static ged_status_t set_batch_label(pass_t *p, ged_node_t *node, size_t gear, bool *propagates) {
  (void)p;
  *propagates = node->op != GED_OP_MERGE && node->batch_label != gear + 1;
  if (!*propagates) return GED_OK;
  if (node->op == GED_OP_OUTPUT)
    return ged_invalid("gear %zu reaches output \"%s\" without a Merge", gear, node->origin.name);
  if (node->batch_label || node->op == GED_OP_SWITCH_N)
    return ged_invalid("gear %zu reaches node \"%s\", which belongs to another gear", gear,
                       node->origin.name);
  node->batch_label = (uint8_t)(gear + 1);
  return GED_OK;
}

static ged_status_t set_stream_label(pass_t *p, ged_node_t *node, size_t gear, bool *propagates) {
  *propagates = !node->stream_label;
  if (*propagates)
    node->stream_label =
        ged_intern(p->graph, ged_arena_printf(p->scratch, "stream_label_batch_%zu", gear));
  return GED_OK;
}

static ged_status_t propagate_label(pass_t *p, size_t gear, label_fn *label) {
  ged_nodes_t stack = {0};
  for (size_t i = 0; i < p->heads[gear].size; i++)
    GED_PUSH(p->scratch, &stack, p->heads[gear].data[i]);
  while (stack.size) {
    ged_node_t *node = stack.data[--stack.size];
    bool propagates;
    GED_TRY(label(p, node, gear, &propagates));
    for (uint32_t i = 0; propagates && i < node->output_count; i++)
      push_readers(p, &node->outputs[i], &stack);
  }
  return ged_graph_poll(p->graph);
}

static ged_status_t check_merge(const ged_node_t *merge) {
  for (uint32_t i = 0; i < merge->input_count; i++) {
    uint32_t label = ged_input(merge, i)->producer->batch_label;
    if (label && label != i + 1)
      return ged_invalid("input %u of Merge \"%s\" belongs to another gear, %u", i,
                         merge->origin.name, label - 1);
  }
  return GED_OK;
}

static ged_status_t attach_labels(pass_t *p) {
  for (size_t gear = 0; gear < p->gear_count; gear++) {
    GED_TRY(propagate_label(p, gear, set_batch_label));
    GED_TRY(propagate_label(p, gear, set_stream_label));
  }
  GED_EACH_NODE (&p->graph->root, node)
    if (node->op == GED_OP_MERGE) GED_TRY(check_merge(node));
  return GED_OK;
}

/* A Merge takes each gear's result at that gear's input. */
static ged_status_t find_heads(pass_t *p, const ged_node_t *switch_n) {
  for (size_t gear = 0; gear < p->gear_count; gear++) {
    GED_EACH_USE (&switch_n->outputs[gear], use)
      if (use->node->op == GED_OP_MERGE && !ged_use_is_control(use) &&
          use != &use->node->inputs[gear])
        return ged_invalid("gear %zu reaches an input of Merge \"%s\" that belongs to another gear",
                           gear, use->node->origin.name);
    push_readers(p, &switch_n->outputs[gear], &p->heads[gear]);
  }
  return GED_OK;
}

static ged_status_t start(pass_t *p) {
  if (!p->graph->geared) return GED_OK;
  GED_EACH_NODE (&p->graph->root, node)
    if (node->op == GED_OP_SWITCH_N) GED_PUSH(p->scratch, &p->switches, node);
  GED_TRY(ged_check_switches(p->graph, &p->switches));
  label_cases(p->graph);
  p->gear_count = p->switches.size ? (*p->switches.data)->output_count : 0;
  p->heads = GED_NEW(p->scratch, ged_nodes_t, p->gear_count);
  return GED_OK;
}

static ged_status_t label_gears(pass_t *p) {
  for (size_t i = 0; i < p->switches.size; i++) GED_TRY(find_heads(p, p->switches.data[i]));
  return attach_labels(p);
}

ged_status_t ged_pass_multi_batch_labels(ged_graph_t *graph, ged_arena_t *scratch) {
  pass_t p = {graph, scratch};
  GED_TRY(start(&p));
  return p.gear_count ? label_gears(&p) : GED_OK;
}

static void order_after(pass_t *p, ged_node_t *node, ged_value_t *value) {
  for (uint32_t i = 0; i < node->control_count; i++)
    if (ged_input(node, node->input_count + i) == value) return;
  ged_node_add_control(p->graph, node, value);
}

static void take_controls(pass_t *p, ged_node_t *node, const ged_node_t *from) {
  for (uint32_t i = 0; i < from->control_count; i++)
    order_after(p, node, ged_input(from, from->input_count + i));
}

static bool only_orders(const ged_node_t *node) {
  if (node->op != GED_OP_IDENTITY) return false;
  GED_EACH_USE (node->outputs, use)
    if (!ged_use_is_control(use)) return false;
  return true;
}

/* An Identity that only carries control edges out of a gear's result hands them to the result. */
static void drop_identities(pass_t *p, ged_value_t *result) {
  ged_nodes_t readers = {0};
  push_readers(p, result, &readers);
  for (size_t i = 0; i < readers.size; i++) {
    ged_node_t *node = readers.data[i];
    if (!node->block || !only_orders(node) || ged_input(node, 0) != result) continue;
    while (node->outputs->uses) {
      ged_node_t *successor = node->outputs->uses->node;
      ged_use_set(node->outputs->uses, result);
      take_controls(p, successor, node);
    }
    ged_node_erase(node);
  }
}

static ged_value_t *add_switch(pass_t *p, ged_builder_t *b) {
  const ged_node_t *first = *p->switches.data;
  ged_value_t *selector = ged_input(first, 1);
  b->origin = ged_intern(
      p->graph, ged_arena_printf(p->scratch, "%s_StreamSwitchN", selector->producer->origin.name));
  ged_value_t *index = ged_emit_gear_op(b, GED_OP_STREAM_SWITCH_N, &selector, 1,
                                        &(ged_type_t){GED_I32}, 1, first->attrs);
  if (index) index->name = b->origin;
  return index;
}

/* The data as one gear knows it: where that fixes extents, a view, with what it takes for granted.
 * Those nodes are the gear's own. */
static ged_status_t narrow(pass_t *p, ged_node_t *switch_n, size_t gear, ged_value_t **out) {
  ged_builder_t b = ged_builder_before(p->graph, switch_n);
  ged_value_t *data = ged_input(switch_n, 0), *result = &switch_n->outputs[gear];
  uint32_t first_id = p->graph->node_ids;
  for (int axis = 0; axis < data->type.rank; axis++)
    if (!ged_emit_require(&b, GED_EQUALS, data->type.dims[axis], result->type.dims[axis]))
      ged_builder_accept(&b, ged_invalid("axis %d never has the extent of gear %zu", axis, gear));
  *out = ged_emit_reshape(&b, data, result->type.dims, (size_t)result->type.rank);
  if (*out && *out != data) (*out)->name = result->name;
  for (ged_node_t *node = switch_n->previous; node->id >= first_id; node = node->previous)
    node->batch_label = (uint8_t)(gear + 1);
  return ged_status_wrap(ged_builder_finish(&b), "node \"%s\"", switch_n->origin.name);
}

static ged_status_t bypass(pass_t *p, ged_node_t *switch_n, ged_value_t *index) {
  order_after(p, index->producer, ged_input(switch_n, 0));
  take_controls(p, index->producer, switch_n);
  for (size_t gear = 0; gear < p->gear_count; gear++) {
    ged_value_t *result = &switch_n->outputs[gear], *data = NULL;
    GED_TRY(narrow(p, switch_n, gear, &data));
    while (result->uses) {
      ged_node_t *reader = result->uses->node;
      ged_use_set(result->uses, ged_use_is_control(result->uses) ? index : data);
      order_after(p, reader, index);
    }
  }
  ged_node_erase(switch_n);
  return GED_OK;
}

static bool follows(const ged_node_t *node, const bool *marked) {
  for (uint32_t i = 0; i < node->input_count + node->control_count; i++)
    if (marked[ged_input(node, i)->producer->id]) return true;
  return false;
}

/* The switch was added last. All that waits for it, and all outputs, move behind it in order. */
static ged_status_t sort_around(pass_t *p, ged_node_t *gear_switch) {
  bool *waits = GED_NEW(p->scratch, bool, p->graph->node_ids);
  waits[gear_switch->id] = true;
  GED_EACH_NODE (&p->graph->root, node) {
    if (node == gear_switch) break;
    waits[node->id] = node->op == GED_OP_OUTPUT || follows(node, waits);
    if (waits[node->id]) ged_node_move(node, &p->graph->root, NULL);
  }
  if (!follows(gear_switch, waits)) return GED_OK;
  return ged_invalid("a SwitchN waits for what the gears compute; all must come before them");
}

ged_status_t ged_pass_multi_batch(ged_graph_t *graph, ged_arena_t *scratch) {
  pass_t p = {graph, scratch};
  GED_TRY(start(&p));
  if (!p.gear_count) return GED_OK;
  for (size_t i = 0; i < p.switches.size; i++)
    for (size_t gear = 0; gear < p.gear_count; gear++)
      drop_identities(&p, &p.switches.data[i]->outputs[gear]);
  GED_TRY(label_gears(&p));
  ged_builder_t b = ged_builder(graph);
  ged_value_t *index = add_switch(&p, &b);
  if (!index) return ged_builder_finish(&b);
  for (size_t i = 0; i < p.switches.size; i++) GED_TRY(bypass(&p, p.switches.data[i], index));
  return sort_around(&p, index->producer);
}
