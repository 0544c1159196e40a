/* The pool of worker threads, and the queue by which any thread posts events to the libuv event
 * loop. Together they implement session/loop/dispatcher.h.
 *
 * A *job* is a function for a worker to call, and a *run* here is a job that executes a graph. Each
 * session has a job queue, and workers are shared fairly among the queues. A free worker serves the
 * queue that has the fewest workers, and of those the one that has waited longest. Within a queue,
 * jobs start in the order of their submission, and one that asks to be called again goes to the
 * back. If there are several workers, the last free one is kept from runs, and from a queue's
 * further compiles, so that short calls are always served.
 *
 * A run that keeps its worker for long while other jobs wait stops counting as one of the pool: a
 * new thread takes that worker's place. One queue never has more runs at once than the pool has
 * workers. */
#pragma once
#include <uv.h>

#include "session/loop/dispatcher.h"

typedef struct ged_pool ged_pool_t;

/* Starts the workers. Each keeps a ged_context_t of the device for as long as it lives. */
GED_MUST_USE ged_status_t ged_pool_create(uv_loop_t *loop, ged_device_t *device, size_t workers,
                                          ged_pool_t **out);

ged_dispatcher_t *ged_pool_dispatcher(ged_pool_t *pool);

/* Closes the pool's libuv handles, so that the event loop can end, once every job is done, those
 * that they submit included. */
void ged_pool_close(ged_pool_t *pool);

/* Frees the pool, after it has been closed, the event loop has ended, and every thread that posts
 * but is no part of a job has been joined. Accepts NULL. */
void ged_pool_destroy(ged_pool_t *pool);
