#include "core/blob.h"

#include <string.h>
#include <sys/mman.h>

#include "core/alloc.h"

enum { ALIGNMENT = 64, OVERHEAD = sizeof(ged_blob_t) + ALIGNMENT, HUGE_PAGE = 2 << 20 };

/* A large blob has a mapping of its own: it faults in by huge pages, and freeing it gives the
 * memory back to the system, which malloc would keep. */
static void *allocate(size_t size) {
  void *data;
  if (size < HUGE_PAGE) return posix_memalign(&data, ALIGNMENT, size ? size : 1) ? NULL : data;
  data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return NULL;
  madvise(data, size, MADV_HUGEPAGE);
  return data;
}

static void deallocate(void *data, size_t size) {
  if (size < HUGE_PAGE)
    free(data);
  else
    munmap(data, size);
}

ged_status_t ged_blob_create(size_t size, ged_budget_t *budget, const char *what,
                             ged_blob_t **out) {
  *out = NULL;
  GED_TRY(ged_budget_reserve(budget, size, what));
  void *data = allocate(size);
  if (!data) {
    ged_budget_release(budget, size);
    return ged_error(GED_RESOURCE_EXHAUSTED, "%s needs %zu bytes, which the system refused", what,
                     size);
  }
  ged_budget_charge(budget, OVERHEAD); /* So that even empty blobs are bounded in number. */
  *out = GED_CALLOC(ged_blob_t);
  **out = (ged_blob_t){.data = data, .size = size, .budget = budget, .references = 1};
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
