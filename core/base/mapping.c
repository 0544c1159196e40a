#include "core/base/mapping.h"

#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

enum { FREED_AT_ONCE = 16 << 20 };

static size_t page_bytes(void) { return (size_t)sysconf(_SC_PAGESIZE); }

/* Pieces end at multiples of their size, so that none splits a huge page. */
static void advise(char *start, const char *end, int advice, size_t piece,
                   const ged_cancel_t *cancel) {
  while (start < end && !ged_cancelled(cancel)) {
    size_t bytes = piece - (uintptr_t)start % piece;
    if (bytes > (size_t)(end - start)) bytes = (size_t)(end - start);
    madvise(start, bytes, advice);
    start += bytes;
  }
}

void *ged_mapping_create(size_t bytes) {
  void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return NULL;
  madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

void ged_mapping_destroy(void *memory, size_t bytes) {
  if (bytes > FREED_AT_ONCE) ged_mapping_discard(memory, bytes);
  munmap(memory, bytes);
}

/* The kernel aligns only a mapping of whole huge pages, and a move to any other address would split
 * those that it has. */
void *ged_mapping_grow(void *memory, size_t bytes, size_t new_bytes) {
  size_t kept = new_bytes + -new_bytes % page_bytes();
  size_t whole = new_bytes < GED_HUGE_PAGE ? kept : new_bytes + -new_bytes % GED_HUGE_PAGE;
  char *grown = mremap(memory, bytes, whole, MREMAP_MAYMOVE);
  if (grown == MAP_FAILED) return NULL;
  if (kept < whole) munmap(grown + kept, whole - kept);
  return grown;
}

void ged_mapping_populate(void *memory, size_t bytes, const ged_cancel_t *cancel) {
  char *start = memory;
  advise(start - (uintptr_t)start % page_bytes(), start + bytes, MADV_POPULATE_WRITE, GED_HUGE_PAGE,
         cancel);
}

size_t ged_mapping_discard(void *memory, size_t bytes) {
  size_t page = page_bytes(), skipped = -(uintptr_t)memory % page;
  if (bytes < skipped) return 0;
  char *start = (char *)memory + skipped;
  bytes = (bytes - skipped) / page * page;
  advise(start, start + bytes, MADV_DONTNEED, FREED_AT_ONCE, NULL);
  return bytes;
}
