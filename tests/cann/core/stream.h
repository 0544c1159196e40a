/* Streams, stream capture, and the points in a stream that events wait for, in the test double of
 * CANN (tests/cann/README.md).
 *
 * A stream passes its tasks to a queue (queue.h). While it is being captured, it stores them in a
 * model instead, which is CANN's counterpart of a CUDA graph and can be run many times. A mark is a
 * point in a stream that others can wait for. Recording an event and synchronising a stream both
 * make one. Functions that return int give 0 or CANN's error code. */
#pragma once
#include "tests/cann/core/queue.h"

/* The tasks that were captured from one stream. A model's branches run concurrently. */
typedef struct branch {
  struct branch *next;
  queue_t queue;
  task_t *first, *last;
  uint64_t load;
  vclock_t captured; /* The order among tasks as they were stored. */
  epoch_t end;
} branch_t;

/* A captured graph of tasks. */
typedef struct {
  object_t object;
  branch_t *branches; /* The first is of the stream that began the capture. */
  uses_t uses;
  bool capturing, invalidated, calls_back;
  size_t continuations; /* Extra streams that it holds, one for each time a branch was full. */
  int mode;
  pthread_t thread;
  uint64_t replays_begun;
  int replays_queued;
  const queue_t *runner; /* The queue that is running it now, or NULL. */
  epoch_t last_replay;
} model_t;

typedef struct {
  object_t object;
  queue_t queue;
  bool is_default, persistent, has_failure_mode;
  model_t *capture; /* NULL, like `branch`, unless it is being captured. */
  branch_t *branch;
} stream_t;

/* A point in a stream. */
typedef struct {
  int references;
  const void *stream, *model; /* The model, if it was captured. */
  uint64_t passes;            /* How often the stream has reached it: once for each replay. */
  vclock_t clock, captured;
  double ms;
  fault_t fault;
} mark_t;

int cann_stream_create(stream_t **out);
void cann_stream_destroy(stream_t *stream); /* Waits for its tasks. */

/* Finds a stream of the current context. A NULL handle means that context's default stream. */
int cann_stream_get(const void *handle, stream_t **out);
#define GET_STREAM(name, handle)                                                                   \
  stream_t *name; /* NOLINT(bugprone-macro-parentheses) */                                         \
  TRY(cann_stream_get(handle, &(name)))

/* Queues the task or stores it in the stream's capture. It takes the task even if it fails. */
int cann_submit(stream_t *stream, task_t *task);

/* Waits for the stream's tasks, without limit if `ms` is negative. Gives and clears its fault. */
int cann_synchronize(stream_t *stream, int32_t ms);

/* Runs tasks for a millisecond, and says whether the stream still has any. It fails if the context
 * has stopped, but leaves a task's fault for a synchronisation to give. */
int cann_query(stream_t *stream, int *busy);

/* Adds a mark at the end of the stream. The caller releases it. */
int cann_mark(stream_t *stream, uint32_t cost, mark_t **out);
mark_t *cann_mark_retain(mark_t *mark);
void cann_mark_release(mark_t *mark); /* Accepts NULL. */
/* Runs tasks until the stream has passed the mark, or for `ms`, and gives the mark's fault. */
int cann_mark_await(mark_t *mark, int32_t ms);

/* Makes the stream store its tasks in a new branch of the model. */
void cann_capture_join(model_t *model, stream_t *stream);

/* Breaks a rule of capture, and invalidates the model, if there is one. */
int cann_capture_refuse(model_t *model, int code, const char *why);
/* Gives 0 unless the mode of a capture in progress forbids this thread a blocking call. */
int cann_capture_allows_blocking(void);
