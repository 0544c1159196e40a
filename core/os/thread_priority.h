/* Scheduling priority for the threads that only pass calls along, such as the event loop and the
 * one that polls gRPC.
 *
 * They work for moments at a time, but kernels keep every core busy. At the usual priority each
 * hop of a call could wait out a kernel thread's time slice, and so delay even a health check. */
#pragma once

/* Asks that the calling thread, when it wakes, need not wait for a computing thread's turn on the
 * CPU to end: by short time slices, since Linux 6.12, and by a higher priority, if the process may
 * take one. Threads that it starts are not affected. */
void ged_raise_thread_priority(void);
