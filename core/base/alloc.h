/* malloc for small objects of a fixed size, such as one struct. The caller frees them with
 * free().
 *
 * These allocations abort the process instead of returning NULL, so callers need no error path.
 * A system that cannot give a few bytes leaves no way to go on. Memory whose size depends on a
 * client's input must come from an arena (arena.h) or a blob (blob.h), which a budget can
 * refuse. */
#pragma once
#include <stdio.h>
#include <stdlib.h>

/* Passes an allocator's result through, and ends the process if there is none. */
static inline void *ged_allocated(void *memory) {
  if (memory) return memory;
  fputs("ged: the system is out of memory\n", stderr);
  abort();
}

#define GED_CALLOC(type) ((type *)ged_allocated(calloc(1, sizeof(type))))
