/* For the threads that pass calls along, and work only for moments. */
#pragma once

/* Asks that the calling thread, when it wakes, need not wait for a computing thread's turn on the
 * CPU to end. It gets no larger share of the CPU, and threads that it starts are not affected.
 * Linux before 6.12 ignores this. */
void ged_wake_promptly(void);
