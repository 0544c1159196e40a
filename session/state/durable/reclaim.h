/* Makes room in the daemon's memory budget when a reservation does not fit, so that a request is
 * refused only as a last resort. It first hurries the frees that are still queued. Then, with a
 * state folder, it unloads idle sessions to disk (unload.h), the least recently used first.
 *
 * A worker that reserves waits until the memory is free. The event loop cannot wait, so what it
 * reserves may exceed the budget by the bytes that are being freed. Unloading needs only the
 * event loop and the disk threads, so it goes on even when every worker waits. */
#pragma once
#include "session/state/session.h"

/* Creates service->reclaimer, which the service's budget calls from now on when it is short. Call
 * it on the event loop's thread. */
void ged_reclaimer_start(ged_service_t *service);

/* On the event loop, before the dispatcher closes: nothing more is unloaded. These two accept NULL.
 */
void ged_reclaimer_stop(ged_reclaimer_t *reclaimer);
void ged_reclaimer_destroy(ged_reclaimer_t *reclaimer); /* Once no other thread reserves. */

/* On the event loop: tell the reclaimer that an unload that will free about `bytes` has begun, or
 * has ended. */
void ged_reclaimer_begin_unload(ged_reclaimer_t *reclaimer, size_t bytes);
void ged_reclaimer_end_unload(ged_reclaimer_t *reclaimer, size_t bytes);
