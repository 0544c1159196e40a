/* The ops with which a graph holds a separate copy of its work for each *gear*, which is one of a
 * fixed list of input sizes (gear_table.h). GraphEngine's files may come so, and gears from build
 * options are put into the same form.
 *
 * The graph's inputs have symbolic extents. The *selector*, the result of GearValues, holds the
 * sizes of the current run. The copies stand in one of two forms, as a Case's branches or between
 * SwitchN and Merge:
 *
 *     %s = GearValues                           %s = GearValues
 *     %i = StreamSwitchN %s                     %x0, %x1 = SwitchN %x %s
 *     %y = Case %i %x {gear 0} {gear 1}         %y0 = ... %x0
 *                                               %y1 = ... %x1
 *                                               %y = Merge %y0 %y1
 *
 * A Case of gears is freer than others (subgraph.h). Its branches take known shapes for symbolic
 * ones, and may assign to variables and read queues. If the root does nothing but hand its inputs
 * to the Case and its results on, they may also have their own tables of symbolic dimensions. Only
 * the first passes meet these ops: each gear is then taken out as a whole graph (ged_take_gear) and
 * compiled like any other, and their programs are linked behind one switch. */
#pragma once
#include "core/ir/builder.h"
#include "core/ir/gear_table.h"

/* Attributes of SwitchN and StreamSwitchN. The last two have a row for each gear. */
enum {
  GED_SWITCH_TYPE,     /* A ged_gear_kind_t. */
  GED_SWITCH_ORDER,    /* The inputs that have gears, by number, in the user's order. */
  GED_SWITCH_VALUES,   /* What the selector holds in that gear. */
  GED_SWITCH_COMBINED, /* The extents that the gear gives those inputs. */
};

/* Whether two types are the same but for open extents (those that only a run knows), which a gear
 * may fix. */
bool ged_types_may_match(const ged_type_t *a, const ged_type_t *b);

/* Adds a GearValues, SwitchN, StreamSwitchN or Merge with results of the given types, and returns
 * the first. Whether the nodes of a graph agree is for ged_pass_multi_batch to check. */
ged_value_t *ged_emit_gear_op(ged_builder_t *b, ged_opcode_t op, ged_value_t *const *inputs,
                              size_t input_count, const ged_type_t *results, size_t result_count,
                              const ged_attr_t *attrs);

typedef GED_VEC(ged_value_t *) ged_values_t;

/* The values that a run feeds to the graph, in the order in which GED_SWITCH_ORDER numbers them:
 * the inputs, then the tensors of all queues. */
ged_values_t ged_gear_ports(const ged_graph_t *graph, ged_arena_t *arena);

/* The first StreamSwitchN of a root, or NULL. */
ged_node_t *ged_gear_switch(const ged_graph_t *graph);

/* The table of the gears among which a StreamSwitchN node chooses. */
ged_gear_table_t ged_gear_table(const ged_node_t *gear_switch);

/* Whether a value is the number of the run's gear. */
static inline bool ged_is_gear_index(const ged_value_t *value) {
  return value->producer->op == GED_OP_STREAM_SWITCH_N;
}

/* Whether a node is a Case with a branch for each gear. */
static inline bool ged_is_gear_case(const ged_node_t *node) {
  return node->op == GED_OP_CASE && ged_is_gear_index(ged_input(node, 0));
}

/* Puts the gear's values before an error's message. */
GED_MUST_USE ged_status_t ged_blame_gear(ged_status_t status, const ged_gear_table_t *gears,
                                         size_t gear);
