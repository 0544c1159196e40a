/* The workers, and the mailbox by which any thread reaches the loop.
 *
 * A free worker serves the job queue that has the fewest workers, and of those the one that has
 * waited longest. Within a job queue, jobs start in the order of their submission, and one that
 * asks to be called again goes to the back. Neither all runs together nor one job queue's compiles
 * take the last free worker of several.
 *
 * A run that keeps its worker for long, while other jobs wait, no longer counts: a new worker takes
 * that one's place. A job queue gets no more runs at once than there are places. */
#pragma once
#include <uv.h>

#include "session/loop/dispatcher.h"

typedef struct ged_pool ged_pool_t;

/* Each worker gets a context of the device, for life. */
GED_MUST_USE ged_status_t ged_pool_create(uv_loop_t *loop, ged_device_t *device, size_t workers,
                                          ged_pool_t **out);

ged_dispatcher_t *ged_pool_dispatcher(ged_pool_t *pool);

/* Lets go of the loop once every job is done, those that they submit included. */
void ged_pool_close(ged_pool_t *pool);

/* After the pool has been closed, the loop has ended, and every thread that posts but is no part of
 * a job has been joined. Accepts NULL. */
void ged_pool_destroy(ged_pool_t *pool);
