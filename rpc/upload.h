/* Lets concurrent uploads share too little memory without all failing.
 *
 * An upload reserves memory as its bytes arrive, so several may run out together, each half
 * done. One of them is then refused, and the others wait for its memory to come back. */
#pragma once
#include "rpc/call.h"

/* As ged_rpc_offload, for `work` that takes in the next `bytes` of an upload. If that fails with
 * GED_RESOURCE_EXHAUSTED it must have changed nothing, and may be called again. */
GED_MUST_USE ged_status_t ged_rpc_offload_upload(ged_rpc_t *rpc, size_t bytes, ged_handler_t *work,
                                                 ged_handler_t *then);

/* The two halves of ged_rpc_offload_upload, for a call that handles its own refusals. The first
 * notes that the upload has taken in bytes. The second is for one that has found no room: if it
 * returns true, `again` is called a little later, and otherwise the upload is to be refused. */
void ged_rpc_upload_advanced(ged_rpc_t *rpc);
bool ged_rpc_upload_waits(ged_rpc_t *rpc, ged_handler_t *again);
