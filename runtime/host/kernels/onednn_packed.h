/* The packed weights of one model. A weight is packed once for each layout that a kernel wants. */
#pragma once
#include <dnnl.h>

#include "runtime/device/device.h"

typedef struct {
  const void *source;
  dnnl_memory_desc_t from, to;
} ged_packing_t;

/* Ranks share one, and may prepare kernels at once. The calls below are made under this lock. */
void ged_packed_lock(ged_packed_t *packed);
void ged_packed_unlock(ged_packed_t *packed);

/* NULL if it has not been added. */
void *ged_packed_find(const ged_packed_t *packed, const ged_packing_t *packing);

/* Memory for the result, which is added once it has been filled. */
GED_MUST_USE ged_status_t ged_packed_allocate(ged_packed_t *packed, const ged_packing_t *packing,
                                              void **out);
void ged_packed_add(ged_packed_t *packed, const ged_packing_t *packing, void *data);
