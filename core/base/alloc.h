/* Heap objects of small, fixed size. As with an arena's bookkeeping, allocating one cannot fail. */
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
