#include "core/base/blob.h"

#include <string.h>

#include "core/base/alloc.h"
#include "core/base/mapping.h"

enum { ALIGNMENT = 64, OVERHEAD = sizeof(ged_blob_t) + ALIGNMENT };

/* A large blob has a mapping of its own: it faults in by huge pages, and freeing it gives the
 * memory back to the system, which malloc would keep. */
static bool is_mapped(size_t size) { return size >= GED_HUGE_PAGE; }

static void *allocate(size_t size) {
  if (is_mapped(size)) return ged_mapping_create(size);
  void *data;
  return posix_memalign(&data, ALIGNMENT, size ? size : 1) ? NULL : data;
}

static void deallocate(void *data, size_t size) {
  if (is_mapped(size))
    ged_mapping_destroy(data, size);
  else
    free(data);
}

static void *reallocate(void *data, size_t size, size_t new_size) {
  if (is_mapped(size)) return ged_mapping_grow(data, size, new_size);
  void *larger = allocate(new_size);
  if (larger) {
    memcpy(larger, data, size);
    free(data);
  }
  return larger;
}

static ged_status_t system_refused(ged_budget_t *budget, size_t reserved, const char *what) {
  ged_budget_release(budget, reserved);
  return ged_error(GED_RESOURCE_EXHAUSTED, "%s needs %zu bytes, which the system refused", what,
                   reserved);
}

ged_status_t ged_blob_create(size_t size, ged_budget_t *budget, const char *what,
                             ged_blob_t **out) {
  *out = NULL;
  GED_TRY(ged_budget_reserve(budget, size, what));
  void *data = allocate(size);
  if (!data) return system_refused(budget, size, what);
  ged_budget_charge(budget, OVERHEAD); /* So that even empty blobs are bounded in number. */
  *out = GED_CALLOC(ged_blob_t);
  **out = (ged_blob_t){.data = data, .size = size, .budget = budget, .references = 1};
  return GED_OK;
}

size_t ged_upload_capacity(size_t arrived, size_t announced) {
  size_t ample = arrived < GED_HUGE_PAGE / 2
                     ? 2 * arrived
                     : (arrived + arrived / 8 + GED_HUGE_PAGE - 1) / GED_HUGE_PAGE * GED_HUGE_PAGE;
  return ample < announced ? ample : announced;
}

ged_status_t ged_blob_extend(ged_blob_t *blob, size_t arrived, size_t announced, const char *what) {
  if (arrived <= blob->size) return GED_OK;
  size_t size = ged_upload_capacity(arrived, announced), added = size - blob->size;
  GED_TRY(ged_budget_reserve(blob->budget, added, what));
  void *data = reallocate(blob->data, blob->size, size);
  if (!data) return system_refused(blob->budget, added, what);
  blob->data = data;
  blob->size = size;
  return GED_OK;
}

ged_status_t ged_blob_copy(const void *data, size_t size, ged_budget_t *budget, const char *what,
                           ged_blob_t **out) {
  GED_TRY(ged_blob_create(size, budget, what, out));
  if (size) memcpy((*out)->data, data, size);
  return GED_OK;
}

ged_status_t ged_blob_fit(ged_blob_t **blob, size_t size, ged_budget_t *budget, const char *what) {
  if (*blob && (*blob)->size >= size) return GED_OK;
  ged_blob_release(*blob);
  *blob = NULL;
  return ged_blob_create(size, budget, what, blob);
}

ged_blob_t *ged_blob_retain(ged_blob_t *blob) {
  if (blob) atomic_fetch_add(&blob->references, 1);
  return blob;
}

void ged_blob_release(ged_blob_t *blob) {
  if (!blob || atomic_fetch_sub(&blob->references, 1) > 1) return;
  deallocate(blob->data, blob->size);
  ged_budget_release(blob->budget, blob->size + OVERHEAD);
  free(blob);
}
