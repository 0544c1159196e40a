#include "core/base/pages.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum {
  PREFAULT_AFTER = 32 << 20, /* Work that has mapped less is not worth a helper. */
  PREFAULT_BYTES = 16 << 20, /* The least that is then mapped at once. */
};

/* At the start of the pages that it describes. */
typedef struct span {
  struct span *next;
  size_t size;
} span_t;

/* New pages. Their owner takes them from the start, while a helper faults them in from the end. */
typedef struct {
  char *start, *next, *end;
  pthread_t helper;
  bool helped;
} prefault_t;

static _Thread_local span_t *kept;
static _Thread_local prefault_t prefault;
static _Thread_local size_t mapped; /* Since keeping began. */
static _Thread_local int keep_depth;

/* Single huge pages, for all threads. */
static struct {
  pthread_mutex_t lock;
  span_t *first;
  size_t count, wanted;
  atomic_bool was_asked; /* Whether anyone has asked for a page since the last refill. */
} spares = {PTHREAD_MUTEX_INITIALIZER};

/* NULL unless there are more than `keep`. The page is not zeroed. */
static void *pop_spare(size_t keep) {
  pthread_mutex_lock(&spares.lock);
  span_t *page = spares.count > keep ? spares.first : NULL;
  if (page) {
    spares.first = page->next;
    spares.count--;
  }
  pthread_mutex_unlock(&spares.lock);
  return page;
}

/* False if there are enough. */
static bool push_spare(span_t *page) {
  pthread_mutex_lock(&spares.lock);
  bool is_wanted = spares.count < spares.wanted;
  if (is_wanted) {
    page->next = spares.first;
    spares.first = page;
    spares.count++;
  }
  pthread_mutex_unlock(&spares.lock);
  return is_wanted;
}

/* Makes spares of the pages that are wanted, and unmaps the rest. */
static void release(char *memory, size_t size) {
  while (size && size % GED_HUGE_PAGE == 0 && push_spare((span_t *)(memory + size - GED_HUGE_PAGE)))
    size -= GED_HUGE_PAGE;
  if (size) ged_mapping_destroy(memory, size);
}

size_t ged_pages_spare_bytes(void) {
  pthread_mutex_lock(&spares.lock);
  size_t count = spares.count;
  pthread_mutex_unlock(&spares.lock);
  return count * GED_HUGE_PAGE;
}

void ged_pages_limit_spares(size_t count) {
  pthread_mutex_lock(&spares.lock);
  spares.wanted = count;
  pthread_mutex_unlock(&spares.lock);
  for (void *page; (page = pop_spare(count));) ged_mapping_destroy(page, GED_HUGE_PAGE);
}

void ged_pages_refill_spares(void) {
  if (!atomic_exchange(&spares.was_asked, false)) return;
  for (;;) {
    pthread_mutex_lock(&spares.lock);
    bool is_short = spares.count < spares.wanted;
    pthread_mutex_unlock(&spares.lock);
    char *page = is_short ? ged_mapping_create(GED_HUGE_PAGE) : NULL;
    if (!page) return;
    ged_mapping_populate(page, GED_HUGE_PAGE, NULL);
    release(page, GED_HUGE_PAGE);
  }
}

/* Takes the end of a span. */
static void *split_off(span_t **link, size_t size) {
  span_t *span = *link;
  span->size -= size;
  if (span->size == 0) *link = span->next;
  return (char *)span + span->size;
}

static void release_kept(size_t pages) {
  while (kept && pages) {
    size_t count = kept->size / GED_HUGE_PAGE < pages ? kept->size / GED_HUGE_PAGE : pages;
    release(split_off(&kept, count * GED_HUGE_PAGE), count * GED_HUGE_PAGE);
    pages -= count;
  }
}

static void *map(size_t size) {
  void *memory = ged_mapping_create(size);
  if (memory && keep_depth) mapped += size;
  return memory;
}

static void *fault_in(void *context) {
  const prefault_t *owners = context;
  for (char *page = owners->end; page > owners->start; page -= GED_HUGE_PAGE)
    ged_mapping_populate(page - GED_HUGE_PAGE, GED_HUGE_PAGE, NULL);
  return NULL;
}

/* What is left of it is kept. */
static void end_prefault(void) {
  if (prefault.helped) pthread_join(prefault.helper, NULL);
  if (prefault.next != prefault.end)
    ged_pages_give(prefault.next, (size_t)(prefault.end - prefault.next));
  prefault = (prefault_t){0};
}

static void *take_prefaulted(size_t size) {
  if (!prefault.next || size > (size_t)(prefault.end - prefault.next)) {
    end_prefault();
    size_t bytes = size > PREFAULT_BYTES ? size : PREFAULT_BYTES;
    char *start = map(bytes);
    if (!start) return NULL;
    prefault = (prefault_t){start, start, start + bytes};
    prefault.helped = pthread_create(&prefault.helper, NULL, fault_in, &prefault) == 0;
  }
  prefault.next += size;
  return prefault.next - size;
}

void *ged_pages_take_dirty(size_t size, bool *out_is_dirty) {
  *out_is_dirty = true;
  bool whole = size % GED_HUGE_PAGE == 0;
  for (span_t **link = &kept; *link && whole; link = &(*link)->next)
    if ((*link)->size >= size) return split_off(link, size);
  if (size == GED_HUGE_PAGE) spares.was_asked = true;
  void *spare = size == GED_HUGE_PAGE ? pop_spare(0) : NULL;
  if (spare) return spare;
  *out_is_dirty = false;
  release_kept((size + GED_HUGE_PAGE - 1) / GED_HUGE_PAGE);
  return whole && mapped >= PREFAULT_AFTER ? take_prefaulted(size) : map(size);
}

void *ged_pages_take(size_t size) {
  bool is_dirty;
  void *memory = ged_pages_take_dirty(size, &is_dirty);
  return is_dirty ? memset(memory, 0, size) : memory;
}

/* An arena's blocks are mostly neighbours and come back in order, so they join the latest span. */
void ged_pages_give(void *memory, size_t size) {
  if (!keep_depth || size % GED_HUGE_PAGE) {
    release(memory, size);
  } else if (kept && (char *)kept + kept->size == memory) {
    kept->size += size;
  } else {
    span_t *span = memory;
    *span = (char *)memory + size == (char *)kept ? (span_t){kept->next, size + kept->size}
                                                  : (span_t){kept, size};
    kept = span;
  }
}

void ged_pages_keep(void) { keep_depth++; }

void ged_pages_stop_keeping(void) {
  if (--keep_depth) return;
  end_prefault();
  release_kept(SIZE_MAX);
  mapped = 0;
}
