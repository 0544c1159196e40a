/* The allocator of arenas' large blocks: zeroed memory in 2 MiB huge pages.
 *
 * A compile fills and frees several arenas. If each block came fresh from the kernel
 * (mapping.h), page faults would take much of its time. So freed pages can be cleared and used
 * again, at two levels: by one thread during one compile, and from a small pool of spare pages
 * that all threads share. */
#pragma once
#include "core/base/mapping.h"

/* These allocate a zeroed block, and free it. Taking gives NULL if the system refuses. Any thread
 * may give a block back. */
void *ged_pages_take(size_t size);
void ged_pages_give(void *memory, size_t size);

/* ged_pages_take for a caller that zeroes only what it uses. *out_is_dirty says whether that is
 * needed. */
void *ged_pages_take_dirty(size_t size, bool *out_is_dirty);

/* Between these two calls, which nest, the whole huge pages that this thread gives back are kept
 * for its next takes, since clearing a page costs far less than a fault. For each page that it
 * maps, a kept one is unmapped, so keeping does not raise the peak. Once the thread has mapped
 * much, a helper thread faults pages in up to 16 MiB ahead of it. */
void ged_pages_keep(void);
void ged_pages_stop_keeping(void);

/* Lets the process keep up to `count` of the huge pages that are given back, for any thread's
 * next takes, and unmaps those beyond. The limit is 0 at first. A fault of a huge page can cost
 * a virtual machine a millisecond, and a small compile would have several. */
void ged_pages_limit_spares(size_t count);

/* Faults in new spare pages up to the limit, if pages have been taken since the last call. A cached
 * plan keeps its pages, so without this each compile would fault in that many for itself. */
void ged_pages_refill_spares(void);

/* What the spare pages hold now. Whoever sets their limit accounts for it. */
size_t ged_pages_spare_bytes(void);
