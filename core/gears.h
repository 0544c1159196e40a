/* Gears in the IR: a graph that serves a fixed set of input shapes, with a copy of its work for
 * each. The inputs have open extents, and the copies stand in one of GE's two forms:
 *
 *     %s = GearValues                           %s = GearValues
 *     %i = StreamSwitchN %s                     %x0, %x1 = SwitchN %x %s
 *     %y = Case %i %x {gear 0} {gear 1}         %y0 = ... %x0
 *                                               %y1 = ... %x1
 *                                               %y = Merge %y0 %y1
 *
 * Such a Case is no ordinary one. Its branches take known shapes for open ones, may assign to
 * variables and read queues, and may have dimension tables of their own. No pass but
 * ged_pass_multi_batch meets it, nor does the cut: each gear is then taken out as a whole graph
 * and compiled like any other, and their programs are linked behind one switch. */
#pragma once
#include "core/builder.h"
#include "core/options.h"

/* Attributes of SwitchN and StreamSwitchN. The last two have a row for each gear. */
enum {
  GED_SWITCH_TYPE,     /* A ged_gear_kind_t. */
  GED_SWITCH_ORDER,    /* The inputs that have gears, by number, in the user's order. */
  GED_SWITCH_VALUES,   /* What the selector holds in that gear. */
  GED_SWITCH_COMBINED, /* The extents that the gear gives those inputs. */
};
