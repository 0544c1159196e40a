/* Makes a separate graph for each gear. A *gear* is one of the sets of input sizes that a plan is
 * compiled for, such as a batch of 1, 4 or 8; a run takes the gear that matches its inputs. Each
 * gets known shapes throughout, and so is planned as well as a model of fixed sizes.
 *
 * Gears come from build options, and the model is then imported once for each, or they are in the
 * graph already (core/ir/gears.h). Both functions work on the gears in parallel, and an error is
 * that of the first gear that fails. */
#pragma once
#include "taskgen/compile.h"

/* Imports a skeleton once for each of the options' gears, as the branches of a Case in `root`,
 * which must be empty. */
GED_MUST_USE ged_status_t ged_expand_gears(const Onnx__ModelProto *model,
                                           const ged_options_t *options,
                                           const ged_compile_hooks_t *hooks, ged_graph_t *root);

/* After ged_pass_multi_batch. Gives a graph for each gear of *out_gears, or just the root if it has
 * none. They have known and different shapes for the same inputs and queues, the same outputs, and
 * dimension tables of their own, and are destroyed with the root. */
GED_MUST_USE ged_status_t ged_take_gears(ged_graph_t *root, const ged_compile_hooks_t *hooks,
                                         ged_gear_table_t *out_gears, ged_graph_t ***out_graphs);
