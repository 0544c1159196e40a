/* Finds the tensors whose values a compile may need, because a shape or a branch depends on them.
 */
#pragma once
#include "core/base/map.h"
#include "onnx/onnx.pb-c.h"

/* Zero-initialise it. Names are taken without their scopes, which can only keep more. */
typedef struct {
  ged_map_t limits;
} onnx_demand_t;

void onnx_demand_trace(onnx_demand_t *demand, const Onnx__ModelProto *model, ged_arena_t *arena);

/* Whether a tensor of this name and size must stay in the graph. */
bool onnx_demand_keeps(const onnx_demand_t *demand, const char *name, int64_t elements);
