/* Fork and join for CPU kernels. A *parallel region* calls one function once for each of several
 * numbered *parts*, on the calling thread and on *helper* threads.
 *
 * The caller offers each part but the first to a helper of its own, runs the first, and then takes
 * back every part that has not been started. So it never waits for a helper that has no core, and
 * since the parts are the same whoever runs them, so are the results. An offer stands for as long
 * as the caller is busy, so parts may also wait for one another, as some of oneDNN's do. */
#pragma once
#include "core/base/status.h"

/* A pool of helpers that several callers share. */
typedef struct ged_helpers ged_helpers_t;

ged_helpers_t *ged_helpers_create(void);
void ged_helpers_destroy(ged_helpers_t *helpers); /* While no region runs. */

/* Starts `count` more helpers. After a failure none is added. */
GED_MUST_USE ged_status_t ged_helpers_add(ged_helpers_t *helpers, int count);
void ged_helpers_remove(ged_helpers_t *helpers, int count); /* That many must be idle. */

/* Lets the calling thread's regions take these helpers. Whoever runs regions must see to it that
 * there are enough: a part that gets none is run by the caller, after its own. */
void ged_helpers_use(ged_helpers_t *helpers);

/* Calls `run` once for each part, with the caller's ged_preemption (preempt.h), and returns when
 * all have. */
void ged_parallel(int parts, void (*run)(void *data, int part), void *data);

/* Sends a signal to the helpers that work for the calling thread. A signal handler may call it. */
void ged_parallel_signal_helpers(int number);

/* Returns once every part of the calling thread's region has come here. */
void ged_parallel_barrier(void);
