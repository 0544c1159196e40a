/* Reads a plan's declarations of its inputs, outputs, weights and variables (TensorInfo
 * messages), and checks a caller's tensors against them.
 *
 * A declared extent is either fixed or "open" (-1), which lets each run choose it. A plan may
 * instead be compiled for a list of shapes, its gears (shape buckets); a run's tensors must then
 * match one of them. */
#pragma once
#include "core/ir/type.h"
#include "ged/v1/plan.pb-c.h"

/* The declared type, from a verified plan. An open extent is -1. */
ged_type_t ged_tensor_info_type(const Ged__V1__TensorInfo *info);

/* The same for a message that is not verified: it refuses an invalid element type, rank or size. */
GED_MUST_USE ged_status_t ged_tensor_info_read(const Ged__V1__TensorInfo *info, ged_type_t *out);

/* How many extents are -1, in one tensor and in several. */
size_t ged_tensor_info_open(const Ged__V1__TensorInfo *info);
size_t ged_tensor_infos_open(Ged__V1__TensorInfo *const *infos, size_t count);

/* The tensor's size, or 0 if an extent is open. */
size_t ged_tensor_info_bytes(const Ged__V1__TensorInfo *info);

/* Refuses a type that differs in more than the open extents. */
GED_MUST_USE ged_status_t ged_tensor_info_accept(const Ged__V1__TensorInfo *info,
                                                 const ged_type_t *given);

/* How many tensors one execution of the graph takes from the plan's input queues, over all
 * queues. */
size_t ged_feed_count(const Ged__V1__Plan *plan);

/* Finds the index of the gear that a run's tensors match. `types` has those of the inputs, and
 * then those of all queues' tensors. If none matches, the error lists the gears. */
GED_MUST_USE ged_status_t ged_gear_of(const Ged__V1__Plan *plan, const ged_type_t *types,
                                      uint32_t *out);

/* Writes a gear's values as its option lists them: "8", or "224,224". */
void ged_gear_print(FILE *out, const int64_t *values, size_t count);
