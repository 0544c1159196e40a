/* For the threads that pass calls along, and work only for moments. */
#pragma once

/* Asks that the calling thread, when it wakes, need not wait for a computing thread's turn on the
 * CPU to end: by short time slices, since Linux 6.12, and by a higher priority, if the process may
 * take one. Threads that it starts are not affected. */
void ged_raise_thread_priority(void);
