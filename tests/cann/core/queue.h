/* The task queues behind the streams of the test double of CANN (tests/cann/README.md), and the
 * scheduler that runs them.
 *
 * An asynchronous call adds a task to a queue and returns. Tasks run as late as CANN's contract
 * allows: only while the host waits, or while a host function is queued. They then run in seeded
 * random bursts from any queue that is not blocked. So a program that reads a result before it has
 * synchronised, or relies on an order between streams, gets wrong data here, as it sometimes would
 * on hardware. */
#pragma once
#include "tests/cann/core/memory.h"

typedef struct queue queue_t;
typedef struct task task_t;

/* The first member of each kind of task. */
struct task {
  task_t *next;
  const char *name;
  uint32_t cost;      /* Against the stream's limit. */
  bool calls_back;    /* It runs a host function. */
  vclock_t submitted; /* The host's clock when it was queued. */
  access_t *accesses;
  size_t access_count;
  /* Does the task's work, or returns false to be called again later. In an abandoned queue it must
   * return true. */
  bool (*advance)(task_t *task, queue_t *queue);
  void (*release)(task_t *task); /* May be NULL. */
};

typedef struct {
  int code;
  char text[160];
} fault_t;

struct queue {
  TAILQ_ENTRY(queue) link; /* While it has tasks. */
  size_t agent;            /* Its number in vector clocks (clock.h). */
  const void *context;
  vclock_t clock;
  task_t *head, *tail;
  uint64_t load;    /* The sum of its tasks' costs. */
  bool keeps_tasks; /* It belongs to a captured model (stream.h), which runs them again. */
  bool stops_on_failure;
  bool abandoned; /* Its tasks finish without their work, until it is empty. */
  fault_t fault;  /* The latest. */
  /* The progress of the task at the head. */
  bool begun;
  int stage; /* The task's own, 0 at first. */
  epoch_t epoch;
};

/* Allocates `size` zeroed bytes that start with a task_t, named after the current call. */
void *cann_task_create(size_t size, bool (*advance)(task_t *, queue_t *));
/* Declares memory that the task will use, for the check of races. */
void cann_task_access(task_t *task, effect_t effect, region_t region);
void cann_task_destroy(task_t *task);

void cann_queue_init(queue_t *queue);
void cann_queue_destroy(queue_t *queue);
void cann_queue_push(queue_t *queue, task_t *task);
/* Starts an idle queue on a list of tasks. */
void cann_queue_replay(queue_t *queue, task_t *first);

/* Fails the task at the head. The next synchronisation returns the error. */
void cann_queue_fail(queue_t *queue, int code, const char *why);

/* Runs a burst of tasks. False if none could go on. */
bool cann_step(void);

/* Runs tasks until `done`. False after `ms`, unless that is negative. It ends a deadlock by
 * abandoning the queues. The lock is released meanwhile. */
bool cann_run_until(bool (*done)(const void *), const void *argument, int32_t ms);

/* Host functions that are running, and so may yet end a stall. */
extern int cann_running_callbacks;
