/* The streams of a context (runtime/device/device.h) on the CPU. For streams.c, which fills them,
 * and stream_threads.c, which runs them.
 *
 * A stream is a queue of commands that run in order, as on an accelerator, and different streams
 * may run at once. streams.c turns each submitted task into a command. An event is just a position
 * in a stream: recording it notes how many commands the stream has been given, and a wait passes
 * once that many have finished. A stream is not a thread, so a plan may have more streams than
 * there are cores. */
#pragma once
#include <pthread.h>
#include <sys/queue.h>

#include "runtime/host/device.h"

/* The point at which a stream has finished `count` commands. */
typedef struct {
  uint32_t stream;
  uint64_t count;
} mark_t;

/* One entry of a stream: a kernel, a wait for an event or for the ranks' vote on committing a step,
 * or a timestamp. */
typedef struct command {
  STAILQ_ENTRY(command) link;
  const struct ged_device_kernel *kernel; /* NULL for a wait or a timestamp. */
  void *const *addresses;
  void *scratch;
  mark_t awaited;
  uint64_t ticket; /* A collective's number, from 1. Collectives take place in that order. */
  ged_span_t *span;
  bool awaits_vote;
} command_t;

typedef struct {
  STAILQ_HEAD(, command) commands;
  uint64_t submitted, finished;
  bool running;
  struct ged_running_kernel *suspended; /* The running kernel, while it has given up its cores. */
} stream_t;

typedef struct context context_t;

/* The contexts that a thread waits for. */
typedef struct {
  ged_context_t *const *contexts;
  size_t count;
  pthread_cond_t changed;
} watch_t;

/* The CPU's ged_context_t. While a context is in the stream threads' queue, their mutex guards all
 * of it. Otherwise one thread owns it. */
struct context {
  ged_context_t common;
  const ged_host_t *device;
  TAILQ_ENTRY(context) link;
  ged_issue_fn issue;
  void *data;
  const ged_cancel_t *cancel;
  ged_status_t status;
  bool done, started; /* A context stays started until it has been waited for. */
  watch_t *watch;
  /* The core time that the context has had, for fair scheduling: see stream_threads.c. */
  int64_t virtual_ns;
  uint64_t tickets, tickets_served; /* How many collectives have been submitted, and finished. */
  stream_t *parked;                 /* The stream that waits for other ranks, or NULL. */
  stream_t *streams;
  mark_t *events;
  command_t *commands;
  size_t stream_count, stream_capacity, event_capacity, command_capacity, unfinished;
};
