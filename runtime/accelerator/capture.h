/* Capture and replay: the launches of a program (a plan's straight list of tasks) are recorded
 * once, and later runs queue them all with one call of the driver, as with a CUDA graph. That
 * spares the host a call for each kernel.
 *
 * A capture holds one range of a program's tasks on one stream set (stream_set.h), with the
 * addresses that the buffers had at the time. It is found again by those three. It must not outlive
 * anything that it uses, so whoever destroys a stream set, a kernel set (kernels.h) or a region of
 * memory, on any thread, drops its captures first. */
#pragma once
#include "runtime/accelerator/kernels.h"

/* Queues a replay, and captures the program first if need be. *out_replayed is false if the caller
 * must launch the kernels itself: where the driver cannot capture it, and where its addresses keep
 * changing. */
GED_MUST_USE ged_status_t ged_capture_replay(ged_accelerator_context_t *context,
                                             const ged_device_program_t *work, bool *out_replayed);

/* These drop the captures that use a stream set, a kernel set, or some bytes of memory. They may
 * change the thread's current context. */
void ged_captures_drop_stream_set(const ged_stream_set_t *stream_set);
void ged_captures_drop_kernels(const ged_accelerator_kernels_t *set);
void ged_captures_drop_users(ged_platform_t *platform, const char *base, size_t bytes);
