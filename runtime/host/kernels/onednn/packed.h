/* The packed weights of one model (a loaded plan): copies of its constant filters in the blocked
 * layouts that oneDNN's kernels read fastest.
 *
 * oneDNN chooses a layout by the op's shape, so a weight is packed once for each layout that is
 * asked for, and the model's plans for all input shapes share those copies. They count against the
 * device's memory budget, and last until the model is unloaded. */
#pragma once
#include "core/ir/kernel.h"
#include "runtime/host/device.h"
#include "runtime/host/kernels/onednn/api.h"

/* Names one packed copy. */
typedef struct {
  const void *source;          /* The weight's address. */
  ged_tensor_t from;           /* The weight's type and strides. */
  const_dnnl_memory_desc_t to; /* The packed layout. Borrowed for the call. */
} ged_packing_t;

/* The ranks of a model may prepare kernels at once, so the calls below are made under this lock. */
void ged_packed_lock(ged_packed_t *packed);
void ged_packed_unlock(ged_packed_t *packed);

/* The packed copy, or NULL if it has not been added. */
void *ged_packed_find(const ged_packed_t *packed, const ged_packing_t *packing);

/* Memory for a packed copy. The caller fills it, and then adds it. */
GED_MUST_USE ged_status_t ged_packed_allocate(ged_packed_t *packed, const ged_packing_t *packing,
                                              void **out);
GED_MUST_USE ged_status_t ged_packed_add(ged_packed_t *packed, const ged_packing_t *packing,
                                         void *data);
