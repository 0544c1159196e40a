/* Makes a separate graph for each gear. A *gear* is one of the sets of input sizes that a plan is
 * compiled for, such as a batch of 1, 4 or 8; a run takes the gear that matches its inputs. Each
 * gets known shapes throughout, and so is planned as well as a model of fixed sizes.
 *
 * Gears come from build options, and the model is then imported once for each, or they are in the
 * graph already (core/ir/gears.h). Both functions work on the gears in parallel, and an error is
 * that of the first gear that fails. */
#pragma once
#include "taskgen/compile.h"

/* Imports a model (an ONNX file without its weights' data) once for each of the options' gears, as
 * the branches of a Case in `root`, which must be empty. */
GED_MUST_USE ged_status_t ged_expand_gears(const Onnx__ModelProto *model,
                                           const ged_options_t *options,
                                           const ged_compile_hooks_t *hooks, ged_graph_t *root);

/* Lists the root's gears in *out_gears, and gives a graph for each, or just the root if it has
 * none. Call it after ged_pass_multi_batch. The graphs have the same inputs, queues and outputs,
 * the inputs and queues at known shapes that differ by gear. Each has its own table of symbolic
 * dimensions, and is destroyed with the root. */
GED_MUST_USE ged_status_t ged_take_gears(ged_graph_t *root, const ged_compile_hooks_t *hooks,
                                         ged_gear_table_t *out_gears, ged_graph_t ***out_graphs);
