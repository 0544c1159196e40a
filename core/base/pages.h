/* The allocator of arenas' large blocks: zeroed memory in 2 MiB huge pages.
 *
 * A compile fills and frees several arenas. If each block came fresh from the kernel
 * (mapping.h), page faults would take much of its time. So freed pages can be cleared and used
 * again, at two levels: by one thread during one compile, and from a small pool of spare pages
 * that all threads share. */
#pragma once
#include "core/base/mapping.h"

/* NULL if the system refuses. Any thread may give a block back. */
void *ged_pages_take(size_t size);
void ged_pages_give(void *memory, size_t size);

/* Between these two, which nest, the whole huge pages that this thread gives back are kept for its
 * next takes, since clearing a page costs far less than a fault. For each page that it maps, a kept
 * one is unmapped, so keeping does not raise the peak. Once it has mapped much, a helper thread
 * faults pages in up to 16 MiB ahead of it. */
void ged_pages_keep(void);
void ged_pages_stop_keeping(void);

/* Has the process hold that many spare huge pages, faulted in, for any thread's next takes. A fault
 * can cost a virtual machine a millisecond, and a small compile would have several. Pages that are
 * given back refill the spares; so does this call, which is slow and is made in the background. */
void ged_pages_set_spares(size_t count);

/* What the spare pages hold now. No budget counts it. */
size_t ged_pages_spare_bytes(void);
