/* Large zeroed memory straight from the kernel, by mmap, in transparent huge pages. Blobs,
 * device memory and arenas' large blocks use it, since huge pages need far fewer page faults
 * than malloc's small ones. Thread-safe.
 *
 * A system call that faults in or frees pages holds the process's mmap lock. Any other thread's
 * mmap or large malloc waits for that lock, even the event loop's. So these functions work
 * through a large range in pieces. */
#pragma once
#include <stddef.h>

#include "core/base/cancel.h"

enum { GED_HUGE_PAGE = 2 << 20 };

/* Maps that many zeroed bytes. NULL if the system refuses. */
void *ged_mapping_create(size_t bytes);
void ged_mapping_destroy(void *memory, size_t bytes);

/* Grows a mapping without copying it, and returns its new address. NULL if the system refuses,
 * which changes nothing. */
void *ged_mapping_grow(void *memory, size_t bytes, size_t new_bytes);

/* Faults in the pages of any writable bytes. It stops early once `cancel` is set. */
void ged_mapping_populate(void *memory, size_t bytes, const ged_cancel_t *cancel);

/* Frees the whole pages among some bytes, which then read as zero. Returns their size. */
size_t ged_mapping_discard(void *memory, size_t bytes);
