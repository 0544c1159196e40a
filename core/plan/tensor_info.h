/* The tensors that a verified plan lists, and the shapes that a run may give them. */
#pragma once
#include "core/ir/type.h"
#include "ged/v1/plan.pb-c.h"

/* An extent that changes from run to run is -1. */
ged_type_t ged_tensor_info_type(const Ged__V1__TensorInfo *info);

/* The same for one from outside, as ged_type_make checks it. */
GED_MUST_USE ged_status_t ged_tensor_info_read(const Ged__V1__TensorInfo *info, ged_type_t *out);

/* How many extents are -1, in one tensor and in several. */
size_t ged_tensor_info_open(const Ged__V1__TensorInfo *info);
size_t ged_tensor_infos_open(Ged__V1__TensorInfo *const *infos, size_t count);

/* 0 if an extent is open. */
size_t ged_tensor_info_bytes(const Ged__V1__TensorInfo *info);

/* Refuses a type that differs in more than the open extents. */
GED_MUST_USE ged_status_t ged_tensor_info_accept(const Ged__V1__TensorInfo *info,
                                                 const ged_type_t *given);

/* How many tensors all queues have. */
size_t ged_feed_count(const Ged__V1__Plan *plan);

/* The gear of some types: those of the inputs, and then of all queues' tensors. The error lists the
 * gears. */
GED_MUST_USE ged_status_t ged_gear_of(const Ged__V1__Plan *plan, const ged_type_t *types,
                                      uint32_t *out);

/* Writes a gear's values as its option lists them: "8", or "224,224". */
void ged_gear_print(FILE *out, const int64_t *values, size_t count);
