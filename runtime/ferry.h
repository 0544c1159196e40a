/* Carries the tensors of steps between the caller's memory and an accelerator's. Kernels always
 * find them at the same device addresses. Each step that is queued has a trip, with staging of its
 * own, so that its copies are queued with its kernels and the next step need not wait for them. */
#pragma once
#include "runtime/frame.h"

typedef struct ged_ferry ged_ferry_t;

/* It lies in `arena`. After a failure too, *out is to be destroyed. */
GED_MUST_USE ged_status_t ged_ferry_create(ged_frame_t *frame, ged_arena_t *arena,
                                           ged_ferry_t **out);
void ged_ferry_destroy(ged_ferry_t *ferry); /* Accepts NULL. */

/* After ged_frame_begin_step: puts device memory in the place of the caller's, and queues the
 * copies of the feeds, and of the inputs unless the device has them from the step before. */
GED_MUST_USE ged_status_t ged_ferry_depart(ged_ferry_t *ferry, bool has_inputs);

/* Once the types of a step's outputs are known: gets the staging that ged_ferry_return needs. */
GED_MUST_USE ged_status_t ged_ferry_reserve(ged_ferry_t *ferry);

/* After a step's last program: queues the copies of its outputs. */
GED_MUST_USE ged_status_t ged_ferry_return(ged_ferry_t *ferry, uint32_t gear);

/* Whether steps must be unloaded before another departs. */
bool ged_ferry_full(const ged_ferry_t *ferry);

/* While the device is idle: unloads the oldest step into `outputs`, which is as in ged_loop_t.
 * False if there is none that has finished. */
bool ged_ferry_unload(ged_ferry_t *ferry, void *const *outputs);

/* Forgets the steps that are not unloaded, and says how many they were. */
size_t ged_ferry_reset(ged_ferry_t *ferry);

/* Of the step that was unloaded last, until another ends. */
const ged_device_tensor_t *ged_ferry_output(const ged_ferry_t *ferry, size_t index);
uint32_t ged_ferry_gear(const ged_ferry_t *ferry);
