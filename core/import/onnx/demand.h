/* Decides which of a model's stored tensors a compile may need the values of.
 *
 * Weights are split from a model before it is compiled (onnx.h), so that a new checkpoint finds the
 * same plan. But ONNX stores a Reshape's target shape or a loop's count just as it does a weight.
 * This module traces back from the inputs that operators read at compile time, and the tensors that
 * it reaches stay in the graph if they are small enough. */
#pragma once
#include "core/base/map.h"
#include "onnx/onnx.pb-c.h"

/* The tensors whose values a compile may need. Zero-initialise it. Equal names in different
 * subgraphs are not told apart, which at worst keeps a tensor needlessly. */
typedef struct {
  ged_map_t limits; /* By name: the most elements with which that tensor is kept. */
} onnx_demand_t;

/* Fills `demand` from the whole model, with its subgraphs and functions. */
void onnx_demand_trace(onnx_demand_t *demand, const Onnx__ModelProto *model, ged_arena_t *arena);

/* Whether a tensor of this name and size must stay in the graph. */
bool onnx_demand_keeps(const onnx_demand_t *demand, const char *name, int64_t elements);
