#include "runtime/host/kernels/onednn/packed.h"

#include <pthread.h>

#include "core/base/alloc.h"
#include "core/base/map.h"
#include "core/target/target.h"
#include "runtime/host/kernels/onednn/cache.h"

enum {
  PAGE = 4096,
  POOL_BYTES = 16 << 20, /* Packed weights share large regions, for the huge pages. */
};

typedef struct form {
  ged_packing_t packing;
  void *data;
  struct form *next; /* Of the same source. */
} form_t;

struct ged_packed {
  ged_device_t *device;
  pthread_mutex_t mutex;
  ged_arena_t arena;
  ged_map_t forms; /* By source. */
  GED_VEC(ged_region_t) pools;
  GED_VEC(dnnl_memory_desc_t) layouts; /* One for each form. */
  size_t pool_used;
};

ged_packed_t *ged_packed_create(ged_device_t *device) {
  ged_packed_t *packed = GED_CALLOC(ged_packed_t);
  *packed = (ged_packed_t){device->host, PTHREAD_MUTEX_INITIALIZER, .arena.budget = device->budget};
  return packed;
}

void ged_packed_destroy(ged_packed_t *packed) {
  for (size_t i = 0; i < packed->pools.size; i++)
    ged_region_free(packed->device, &packed->pools.data[i]);
  for (size_t i = 0; i < packed->layouts.size; i++)
    dnnl_memory_desc_destroy(packed->layouts.data[i]);
  ged_arena_clear(&packed->arena);
  pthread_mutex_destroy(&packed->mutex);
  free(packed);
}

size_t ged_packed_bytes(const ged_packed_t *packed) {
  size_t bytes = 0;
  for (size_t i = 0; i < packed->pools.size; i++)
    bytes += ged_region_held_bytes(&packed->pools.data[i]);
  return bytes;
}

size_t ged_packed_count(const ged_packed_t *packed) { return packed->layouts.size; }

void ged_packed_lock(ged_packed_t *packed) { pthread_mutex_lock(&packed->mutex); }
void ged_packed_unlock(ged_packed_t *packed) { pthread_mutex_unlock(&packed->mutex); }

void *ged_packed_find(const ged_packed_t *packed, const ged_packing_t *packing) {
  const form_t *form = ged_map_find(&packed->forms, &packing->source, sizeof packing->source);
  for (; form; form = form->next)
    if (dnnl_memory_desc_equal(form->packing.to, packing->to) &&
        memcmp(&form->packing.from, &packing->from, sizeof packing->from) == 0)
      return form->data;
  return NULL;
}

ged_status_t ged_packed_allocate(ged_packed_t *packed, const ged_packing_t *packing, void **out) {
  size_t bytes =
      (size_t)ged_round_up((int64_t)dnnl_memory_desc_get_size(packing->to), GED_TENSOR_ALIGNMENT);
  size_t last = packed->pools.size ? packed->pools.data[packed->pools.size - 1].bytes : 0;
  if (packed->pool_used + bytes + PAGE > last) {
    /* Pools double up to their full size. A page is spare, as kernels prefetch past the end. */
    size_t room = 2 * last < POOL_BYTES ? 2 * last : POOL_BYTES;
    ged_region_t pool;
    GED_TRY(ged_region_alloc(packed->device, (bytes > room ? bytes : room) + PAGE,
                             "the packed weights", &pool));
    if (last > packed->pool_used + PAGE) /* The rest of the last one will never be used. */
      ged_region_discard(&packed->pools.data[packed->pools.size - 1], packed->pool_used + PAGE,
                         last - packed->pool_used - PAGE);
    GED_PUSH(&packed->arena, &packed->pools, pool);
    packed->pool_used = 0;
  }
  *out = packed->pools.data[packed->pools.size - 1].base + packed->pool_used;
  packed->pool_used += bytes;
  return GED_OK;
}

ged_status_t ged_packed_add(ged_packed_t *packed, const ged_packing_t *packing, void *data) {
  dnnl_memory_desc_t to;
  GED_TRY(ged_onednn_status(dnnl_memory_desc_clone(&to, packing->to)));
  GED_PUSH(&packed->arena, &packed->layouts, to);
  form_t *form = ged_arena_copy(
      &packed->arena, &(form_t){{packing->source, packing->from, to}, data}, sizeof *form);
  void **first =
      ged_map_slot(&packed->forms, &packed->arena, &form->packing.source, sizeof packing->source);
  form->next = *first;
  *first = form;
  return GED_OK;
}
