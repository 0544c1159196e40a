/* Hurries a cancelled kernel that is slowed down by subnormal numbers.
 *
 * On x86, arithmetic on subnormals is some hundred times slower, so a call of oneDNN that was sized
 * for a tenth of a second, and cannot be interrupted, may take half a minute. Flushing them to zero
 * would change the results. But those of a cancelled kernel are thrown away, so a signal switches
 * its threads to flush-to-zero mode. */
#pragma once
#include <pthread.h>

/* Switches `thread`, which must be running a kernel, to flush-to-zero mode. Unless the kernel has
 * been cancelled, nothing happens. */
void ged_subnormals_flush(pthread_t thread);

/* Undoes that for the calling thread, whose ged_preemption (preempt.h) must be NULL by now. */
void ged_subnormals_restore(void);
