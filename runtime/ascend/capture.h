/* Programs that have been captured, to be replayed with one call. A capture belongs to an ACL
 * context, and has frozen the addresses of the program's buffers. It must not outlive anything that
 * it uses, so whoever ends one of those, on any thread, drops it first. */
#pragma once
#include "runtime/ascend/kernels.h"

/* Queues a replay, and captures the program first if need be. It may leave the program to be
 * launched instead: where CANN cannot capture it, and where its addresses keep changing. */
GED_MUST_USE ged_status_t ged_capture_replay(ged_ascend_context_t *context,
                                             const ged_device_program_t *work, bool *out_replayed);

/* These may change the thread's current context to that of a capture's ACL context. */
void ged_captures_drop_acl_context(const ged_acl_context_t *acl_context);
void ged_captures_drop_kernels(const ged_ascend_kernels_t *set);
void ged_captures_drop_users(ged_ascend_devices_t *all, const char *base, size_t bytes);
