#include "core/pages.h"

#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

/* At the start of the pages that it describes. */
typedef struct span {
  struct span *next;
  size_t size;
} span_t;

static _Thread_local span_t *kept;
static _Thread_local int keepers;

/* Takes the end of a span. */
static void *cut(span_t **link, size_t size) {
  span_t *span = *link;
  span->size -= size;
  if (span->size == 0) *link = span->next;
  return (char *)span + span->size;
}

static void unmap_kept(size_t pages) {
  while (kept && pages) {
    size_t count = kept->size / GED_HUGE_PAGE < pages ? kept->size / GED_HUGE_PAGE : pages;
    munmap(cut(&kept, count * GED_HUGE_PAGE), count * GED_HUGE_PAGE);
    pages -= count;
  }
}

void *ged_pages_take(size_t size) {
  for (span_t **link = &kept; *link && size % GED_HUGE_PAGE == 0; link = &(*link)->next)
    if ((*link)->size >= size) return memset(cut(link, size), 0, size);
  unmap_kept((size + GED_HUGE_PAGE - 1) / GED_HUGE_PAGE);
  void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return NULL;
  madvise(memory, size, MADV_HUGEPAGE);
  return memory;
}

/* An arena's blocks are mostly neighbours and come back in order, so they join the latest span. */
void ged_pages_give(void *memory, size_t size) {
  if (!keepers || size % GED_HUGE_PAGE) {
    munmap(memory, size);
  } else if (kept && (char *)kept + kept->size == memory) {
    kept->size += size;
  } else {
    span_t *span = memory;
    *span = (char *)memory + size == (char *)kept ? (span_t){kept->next, size + kept->size}
                                                  : (span_t){kept, size};
    kept = span;
  }
}

void ged_pages_keep(void) { keepers++; }

void ged_pages_stop_keeping(void) {
  if (--keepers == 0) unmap_kept(SIZE_MAX);
}
