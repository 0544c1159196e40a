/* Reads the IR's text form, which core/ir/text/text.h describes, so that tests can write graphs as
 * text. The product only prints that form: a dump cuts long constants and holds nodes that passes
 * made, so it cannot be compiled again. */
#pragma once
#include "core/ir/text/text.h"

/* Whether an op is one of those that choose between gears: the listed input shapes that a graph is
 * compiled for (core/ir/gears.h). */
static inline bool ged_is_gear_op(ged_opcode_t op) {
  return op >= GED_OP_GEAR_VALUES && op <= GED_OP_MERGE;
}

/* Adds the nodes of a text in the GED_TEXT_BRIEF form to a graph, except those that passes make:
 * fusion groups, transfers and flow control. Each is named after its first value. */
GED_MUST_USE ged_status_t ged_graph_parse(ged_graph_t *graph, const char *text);
