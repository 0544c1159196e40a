/* The daemon's threading model, as the code under session/ and rpc/ sees it.
 *
 * One thread, the event loop, owns every session and call, so those need no mutex, and it never
 * blocks. Whatever takes time (parsing, compiling, running, waiting for the disk) is a job for a
 * worker thread, which reports back by posting an event to the event loop. A dispatcher is the
 * table of functions that post events, submit jobs and set timers. daemon/pool.c implements it
 * with libuv, and tests with a queue that they drain by hand. */
#pragma once
#include <sys/queue.h>

#include "core/base/blob.h"
#include "runtime/runtime.h"

/* An event: a function for the event loop to call. */
typedef struct ged_event {
  void (*handle)(void *data);
  void *data;
  STAILQ_ENTRY(ged_event) link;
} ged_event_t;

/* A queue of jobs. Job queues take turns at the workers, and each session has one. Zero-initialise
 * it; its members are the dispatcher's. */
typedef struct ged_job_queue {
  TAILQ_HEAD(, ged_job) waiting;
  size_t working, compiling; /* Its jobs now on a worker, and the compiles among those. */
  TAILQ_ENTRY(ged_job_queue) link;
} ged_job_queue_t;

/* A job: a function for a worker to call. It never waits for a queued job or for a client. */
typedef struct ged_job {
  /* `data` is done.data. Returning true asks to be called again, which may be later and on another
   * worker. */
  bool (*work)(void *data, ged_context_t *context);
  ged_event_t done; /* Posted after the last call, and after whatever `work` posted. */
  /* Whether the job runs a graph. Such jobs leave one worker free for other jobs. */
  bool is_run;
  /* Whether it is a compile, or another long job that cannot pause. A queue's further compiles
   * leave one worker free too. */
  bool is_compile;
  ged_job_queue_t *job_queue; /* Borrowed. NULL means the daemon's own queue. */
  /* The job mostly waits, so it runs on a disk thread, which no compile or run holds up. It is
   * called once, and gets no context. */
  bool is_disk_work;
  TAILQ_ENTRY(ged_job) link;
} ged_job_t;

typedef struct ged_alarm ged_alarm_t;

/* Events and jobs are borrowed until their `handle` is called. */
typedef struct ged_dispatcher {
  void (*post)(struct ged_dispatcher *dispatcher, ged_event_t *event); /* From any thread. */
  void (*submit)(struct ged_dispatcher *dispatcher, ged_job_t *job);   /* From the event loop. */
  /* From the event loop. Moves a job that is still waiting to another job queue, if fewer jobs are
   * ahead of it there, and says whether it did. */
  bool (*promote)(struct ged_dispatcher *dispatcher, ged_job_t *job, ged_job_queue_t *job_queue);
  /* From the event loop. Sets a timer that calls `ring` there once, after `ms`. The alarm is valid
   * until then, or until it is cleared. */
  ged_alarm_t *(*set_alarm)(struct ged_dispatcher *dispatcher, uint64_t ms,
                            void (*ring)(void *data), void *data);
  void (*clear_alarm)(ged_alarm_t *alarm);
  size_t workers;
  LIST_HEAD(, ged_disposal) disposals; /* Unfinished ged_dispose calls. Zero-initialise it. */
} ged_dispatcher_t;

/* Frees an object on a worker, because returning gigabytes to the system takes a while. */
void ged_dispose(ged_dispatcher_t *dispatcher, void (*destroy)(void *object), void *object);

/* For when memory is short: has a disk thread take over the disposals (calls of ged_dispose) that
 * still wait for a worker. The event loop calls `done` once those, and the ones that workers have
 * begun, have ended. Returns false, and never calls `done`, if there is no unfinished disposal that
 * an earlier call does not cover. */
bool ged_expedite_disposals(ged_dispatcher_t *dispatcher, ged_event_t done);

/* Releases a blob on a worker, as ged_dispose frees an object. Accepts NULL. */
void ged_dispose_blob(ged_dispatcher_t *dispatcher, ged_blob_t *blob);
