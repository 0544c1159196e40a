/* Tasks, and the scheduler that runs them as late as it may: only while the host waits, or while a
 * host function is queued, and then in seeded random bursts from any queue that can go on. */
#pragma once
#include "tests/cann/core/memory.h"

typedef struct queue queue_t;
typedef struct task task_t;

/* The first member of each kind of task. */
struct task {
  task_t *next;
  const char *name;
  uint32_t cost; /* Against the stream's limit. */
  bool calls_back;
  vclock_t submitted; /* What the host had waited for by then. */
  access_t *accesses;
  size_t access_count;
  /* Whether it has finished. It is called until it has, and must not stall an abandoned queue. */
  bool (*advance)(task_t *task, queue_t *queue);
  void (*release)(task_t *task); /* May be NULL. */
};

typedef struct {
  int code;
  char text[160];
} fault_t;

struct queue {
  TAILQ_ENTRY(queue) link; /* While it has tasks. */
  size_t agent;
  const void *context;
  vclock_t clock;
  task_t *head, *tail;
  uint64_t load;
  bool keeps_tasks, stops_on_failure;
  bool abandoned; /* Its tasks finish without their work, until it is empty. */
  fault_t fault;  /* The latest. */
  /* Of the task at the head. */
  bool begun;
  int stage; /* The task's own, 0 at first. */
  moment_t moment;
};

void *cann_task_create(size_t size, bool (*advance)(task_t *, queue_t *));
void cann_task_access(task_t *task, effect_t effect, region_t region);
void cann_task_destroy(task_t *task);

void cann_queue_init(queue_t *queue);
void cann_queue_destroy(queue_t *queue);
void cann_queue_push(queue_t *queue, task_t *task);
void cann_queue_replay(queue_t *queue, task_t *first);

/* Fails the task at the head. The next synchronisation tells. */
void cann_queue_fail(queue_t *queue, int code, const char *why);

/* Runs a burst of tasks. False if none could go on. */
bool cann_step(void);

/* Runs tasks until `done`. False after `ms`, unless that is negative. It ends a deadlock by
 * abandoning the queues. The lock is released meanwhile. */
bool cann_run_until(bool (*done)(const void *), const void *argument, int32_t ms);

/* Host functions that are running, and so may yet end a stall. */
extern int cann_running_callbacks;
