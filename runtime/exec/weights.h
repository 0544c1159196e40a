/* Puts a plan's weights on the device, in the form that its kernels read.
 *
 * It takes the caller's weights, in row-major bytes, and fills the *weight region*, the device
 * memory that a loaded plan keeps for them. That region is part of the *frame*, all the memory that
 * the plan's programs (lists of tasks) work in (frame.h).
 *
 * The plan's own constants are copied into the region. The rest is written by the plan's load
 * program, which runs once and does all that depends on weights alone, such as folding a batch norm
 * into a filter. So a compiled plan holds no weights, and serves any checkpoint. A large model can
 * be streamed, so that its weights are not in memory twice. */
#pragma once
#include "core/base/blob.h"
#include "runtime/exec/program.h"

/* How far the load program has come. Zero-initialise it, and free `failure` in the end. */
typedef struct {
  size_t tasks_done;
  ged_status_t failure; /* Set if tasks failed that cannot safely be run again. */
} ged_load_progress_t;

/* Fills the weight region at once. `weights` points to the bytes of each of the plan's weights, in
 * the plan's order and at any alignment; they are not needed afterwards. `arena` must outlive the
 * frame. */
GED_MUST_USE ged_status_t ged_weights_load(ged_frame_t *frame, ged_context_t *context,
                                           const void *const *weights, const ged_cancel_t *cancel,
                                           ged_arena_t *arena);

/* Whether a plan can be loaded by ged_weights_stream, and is large enough to gain by it. */
bool ged_weights_can_stream(const Ged__V1__Plan *plan, const ged_device_t *device);

/* As ged_weights_load, but a few tasks at a time. The weight region grows as they write it, and
 * blobs[i], the reference-counted buffer that holds weights[i], is released and set to NULL once
 * that weight has been read. After a failure, calling it again goes on from `progress`, or returns
 * progress->failure if that is set. */
GED_MUST_USE ged_status_t ged_weights_stream(ged_frame_t *frame, ged_context_t *context,
                                             const void *const *weights, ged_blob_t **blobs,
                                             const ged_cancel_t *cancel,
                                             ged_load_progress_t *progress);
