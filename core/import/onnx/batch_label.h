/* Picks one gear's nodes from an ONNX model that has a copy of its nodes for each.
 *
 * A *gear* is one of a fixed list of input sizes, for each of which a model is imported and
 * compiled apart (core/ir/gear_table.h). Where the copies differ in more than their shapes, a node
 * names its gear in the attribute _batch_label, as in GraphEngine. A node without one belongs to
 * every gear. */
#pragma once
#include "core/import/onnx/operator.h"
#include "core/target/options.h"

/* Drops the main graph's nodes whose attribute _batch_label names another gear, and takes it off
 * the rest. So nodes of different gears may define the same tensor. If there are labels, *model
 * becomes a copy in `arena`, since the gears share the original. */
GED_MUST_USE ged_status_t onnx_select_gear(const Onnx__ModelProto **model,
                                           const ged_options_t *options, ged_arena_t *arena);
