/* Makes room in the daemon's memory budget whenever a reservation does not fit: by freeing what has
 * been let go of and, with a store, by unloading idle sessions, the least recently used first.
 *
 * A thread other than the loop waits until the memory is free. The loop cannot wait, so what it
 * reserves may exceed the budget by the bytes that are being freed. Unloading needs only the loop
 * and the disk threads, so it goes on when every worker waits. */
#pragma once
#include "session/state/session.h"

/* On the loop's thread. From now on the service's budget calls the reclaimer. */
void ged_reclaimer_start(ged_service_t *service);

/* On the loop, before the dispatcher closes: nothing more is unloaded. These two accept NULL. */
void ged_reclaimer_stop(ged_reclaimer_t *reclaimer);
void ged_reclaimer_destroy(ged_reclaimer_t *reclaimer); /* Once no other thread reserves. */

/* On the loop: an unload that will free about `bytes` has begun, or has ended. */
void ged_reclaimer_begin_unload(ged_reclaimer_t *reclaimer, size_t bytes);
void ged_reclaimer_end_unload(ged_reclaimer_t *reclaimer, size_t bytes);
