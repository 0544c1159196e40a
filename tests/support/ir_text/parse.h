/* Reads the IR's text form, which core/ir/text/text.h describes, so that tests can write graphs as
 * text. The product only prints that form: a dump cuts long constants and holds nodes that passes
 * made, so it cannot be compiled again. */
#pragma once
#include "core/ir/text/text.h"

/* Adds the brief form's nodes to a graph, except those that passes make: fusion groups, transfers
 * and flow control. Each is named after its first value. */
GED_MUST_USE ged_status_t ged_graph_parse(ged_graph_t *graph, const char *text);
