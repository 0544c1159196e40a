/* Streams, the marks that order them, and the models that they are captured into. */
#pragma once
#include "tests/cann/core/queue.h"

/* What one stream gave to a capture. */
typedef struct lane {
  struct lane *next;
  queue_t queue;
  task_t *first, *last;
  uint64_t load;
  vclock_t captured; /* The order among tasks as they were stored. */
  moment_t end;
} lane_t;

typedef struct {
  object_t object;
  lane_t *lanes; /* That of the stream that began it is first. */
  uses_t uses;
  bool capturing, invalidated, calls_back;
  size_t continuations; /* The streams that it took as others became full. */
  int mode;
  pthread_t thread;
  uint64_t replays_begun;
  int replays_queued;
  const queue_t *runner;
  moment_t last_replay;
} model_t;

typedef struct {
  object_t object;
  queue_t queue;
  bool is_default, persistent, has_failure_mode;
  model_t *capture;
  lane_t *lane;
} stream_t;

/* A point in a stream. */
typedef struct {
  int references;
  const void *stream, *model; /* The model, if it was captured. */
  uint64_t passes;            /* In a model, once for each replay. */
  vclock_t clock, captured;
  double ms;
  fault_t fault;
} mark_t;

int cann_stream_create(stream_t **out);
void cann_stream_destroy(stream_t *stream); /* Waits for its tasks. */

/* Of the current context, whose default stream is NULL. */
int cann_stream_get(const void *handle, stream_t **out);
#define GET_STREAM(name, handle)                                                                   \
  stream_t *name; /* NOLINT(bugprone-macro-parentheses) */                                         \
  TRY(cann_stream_get(handle, &(name)))

/* Queues the task or stores it in the stream's capture. It takes the task even if it fails. */
int cann_submit(stream_t *stream, task_t *task);

/* Gives the stream's latest fault, and forgets it. */
int cann_synchronize(stream_t *stream, int32_t ms);

/* Lets the device work for a moment. It tells of a stopped context, and leaves the fault itself to
 * a synchronisation. */
int cann_query(stream_t *stream, int *busy);

int cann_mark(stream_t *stream, uint32_t cost, mark_t **out);
mark_t *cann_mark_retain(mark_t *mark);
void cann_mark_release(mark_t *mark); /* Accepts NULL. */
int cann_mark_await(mark_t *mark, int32_t ms);

void cann_capture_join(model_t *model, stream_t *stream);

/* Breaks a rule of capture, and invalidates the model, if there is one. */
int cann_capture_refuse(model_t *model, int code, const char *why);
int cann_capture_allows_blocking(void);
