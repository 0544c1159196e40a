/* The kernels that oneDNN computes. Its API, which version 3 changes, is confined to onednn*.c. */
#pragma once
#include "runtime/host/kernels/kernel.h"

/* A device's engine and primitives. It is to be closed even if opening fails. */
GED_MUST_USE ged_status_t ged_onednn_open(ged_budget_t *budget, struct ged_onednn_cache **out);
void ged_onednn_close(struct ged_onednn_cache *cache); /* Accepts NULL. */

/* The primitives of one set of kernels. It lies in `arena`. */
struct ged_onednn *ged_onednn_create(const ged_host_t *device, ged_packed_t *packed,
                                     ged_arena_t *arena);
void ged_onednn_destroy(struct ged_onednn *onednn);

/* What making them added to the device's budget. */
size_t ged_onednn_footprint(const struct ged_onednn *onednn);

/* Each adds no stage if oneDNN cannot take the dtype, the layout or the attributes. */
ged_prepare_fn ged_onednn_matmul, ged_onednn_conv, ged_onednn_pool;
ged_prepare_fn ged_onednn_filter_gradient;
