/* Prints a graph as text, for `--dump` and for tests, which also parse it (tests/support/ir_text/).
 * Each line is a node: its results, op, inputs and attributes. `after` marks a control edge.
 *
 *     %x = Input f32[batch,4]
 *     %c = Const f32[2] [1,2.5]
 *     %y = Transpose %x perm=[1,0] after %c label="copies" : f32[4,batch]
 *     Output "result" %y
 *     %v = Variable f32[4]
 *     %a, %b = GetNext "queue" f32[4] i64[]
 *     Assign %v %a
 *
 * Types after the colon are for the reader. A name with unusual characters is quoted, and a
 * fusion group's body follows it in braces. So do subgraphs, which see none of the values outside:
 *
 *     Measure %sizes symbols=[rows,columns]
 *     Require relation=2 sizes=[(rows*columns),min(batch,8)]
 *     %r = Case %index %x {
 *       %x = Input f32[batch,4]
 *       Output "r" %x
 *     } {
 *       ...
 *     } f32[n,4]
 *     %last, %all = While %go %x carried=1 {
 *       ...
 *     } f32[batch,4] f32[trips,batch,4]
 *
 * A new name in an Input, a Measure or the optional types after a brace is a new symbol, until the
 * end of its graph. `signed` after a Measure allows negative values. # starts a comment line.
 *
 * The ops for gears (shape buckets; core/ir/gears.h) state their results' types, and `batch` is the
 * number of a node's gear:
 *
 *     %s = GearValues i64[1]
 *     %x0, %x1 = SwitchN %x %s f32[1,4] f32[2,4] type=1 order=[0] values=[1,2] combined=[1,2]
 *     %y0 = Neg %x0 batch=0
 *     %y = Merge %y0 %x1 f32[batch,4] */
#pragma once
#include "core/ir/graph.h"

typedef enum {
  GED_TEXT_BRIEF,    /* Nodes and attributes, which is all that the tests' parser needs. */
  GED_TEXT_DETAILED, /* Also types, layouts and users' node names; long constants are cut. */
} ged_text_style_t;

/* The graph as text, which the caller frees. NULL if memory runs out. */
char *ged_graph_text(const ged_graph_t *graph, ged_text_style_t style);
