/* Models that bring a copy of their nodes for each gear. */
#pragma once
#include "core/import/onnx/operator.h"
#include "core/target/options.h"

/* Drops the main graph's nodes whose attribute _batch_label names another gear, and takes it off
 * the rest. So nodes of different gears may define the same tensor. If there are labels, *model
 * becomes a copy in `arena`, since the gears share the original. */
GED_MUST_USE ged_status_t onnx_select_gear(const Onnx__ModelProto **model,
                                           const ged_options_t *options, ged_arena_t *arena);
