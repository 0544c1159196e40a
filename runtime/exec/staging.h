/* Copies each step's inputs and batches from the caller's memory to an accelerator's, and its
 * outputs back, by way of pinned host memory. A *step* is one run of a plan (model.h), and its
 * *feeds* are the tensors of its batches.
 *
 * Kernels always find those tensors at the same device addresses, so recorded launches can be
 * replayed (runtime/accelerator/capture.h). Each step that is queued has pinned buffers of its own,
 * so its copies are queued with its kernels, and the next step is queued without waiting for them.
 * A flag behind the last copy tells which steps have finished. It uses only the device's
 * ged_transfers_t, and so serves any accelerator. The CPU device needs none of this. */
#pragma once
#include "runtime/exec/frame.h"

typedef struct ged_staging ged_staging_t;

/* *out lies in `arena`. Destroy it even if this fails. */
GED_MUST_USE ged_status_t ged_staging_create(ged_frame_t *frame, ged_arena_t *arena,
                                             ged_staging_t **out);
void ged_staging_destroy(ged_staging_t *staging); /* Accepts NULL. */

/* After ged_frame_begin_step: puts device memory in the place of the caller's, and queues the
 * copies of the feeds, and of the inputs unless `has_inputs` says that the device has them from the
 * step before. */
GED_MUST_USE ged_status_t ged_staging_copy_in(ged_staging_t *staging, bool has_inputs);

/* Once the types of a step's outputs are known: gets the pinned memory that ged_staging_copy_out
 * needs. */
GED_MUST_USE ged_status_t ged_staging_reserve(ged_staging_t *staging);

/* After a step's last program: queues the copies of its outputs. `gear` says which of the plan's
 * sets of input shapes the step took, and is kept for ged_staging_gear. */
GED_MUST_USE ged_status_t ged_staging_copy_out(ged_staging_t *staging, uint32_t gear);

/* Whether steps must be collected before another is queued. */
bool ged_staging_full(const ged_staging_t *staging);

/* *Collects* the oldest step: copies its results into `outputs`, as ged_loop_t (model.h) describes
 * them. The device must be idle. Returns false if no step has finished. */
bool ged_staging_collect(ged_staging_t *staging, void *const *outputs);

/* Forgets the steps that are not collected, and says how many they were. */
size_t ged_staging_reset(ged_staging_t *staging);

/* An output and the gear of the step that was collected last. They hold until another step ends. */
const ged_device_tensor_t *ged_staging_output(const ged_staging_t *staging, size_t index);
uint32_t ged_staging_gear(const ged_staging_t *staging);
