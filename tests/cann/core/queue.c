#include "tests/cann/core/queue.h"

#include <stdio.h>
#include <stdlib.h>

static TAILQ_HEAD(, queue) busy = TAILQ_HEAD_INITIALIZER(busy);
static size_t busy_count, queued_callbacks;
static double last_progress_ms;
int cann_running_callbacks;

void *cann_task_create(size_t size, bool (*advance)(task_t *, queue_t *)) {
  task_t *task = cann_alloc(1, size);
  *task = (task_t){.name = cann_call_name(), .cost = 1, .advance = advance};
  return task;
}

void cann_task_access(task_t *task, effect_t effect, region_t region) {
  if (!region.span || !cann_allocation_at(region.start)) return;
  task->accesses = cann_grow(task->accesses, task->access_count, sizeof *task->accesses);
  task->accesses[task->access_count++] = (access_t){effect, region};
}

void cann_task_destroy(task_t *task) {
  if (task->release) task->release(task);
  cann_clock_clear(&task->submitted);
  free(task->accesses);
  free(task);
}

void cann_queue_init(queue_t *queue) {
  *queue = (queue_t){.agent = cann_agent_create(), .context = cann_current_context};
}

void cann_queue_destroy(queue_t *queue) {
  cann_agent_retire(queue->agent);
  cann_clock_clear(&queue->clock);
}

static void note_progress(void) {
  last_progress_ms = cann_now_ms();
  cann_notify_all();
}

void cann_queue_replay(queue_t *queue, task_t *first) {
  queue->head = first;
  if (!first) return;
  TAILQ_INSERT_TAIL(&busy, queue, link);
  busy_count++;
}

/* A program may wait for a host function without any call, so this thread runs tasks for it. */
static void *run_for_callbacks(void *unused) {
  cann_lock();
  for (;;) {
    if (queued_callbacks && cann_step())
      cann_yield();
    else
      cann_await(1000);
  }
  return unused;
}

void cann_queue_push(queue_t *queue, task_t *task) {
  static bool spawned;
  cann_clock_join(&task->submitted, &cann_host_clock);
  if (queue->head)
    queue->tail->next = task;
  else
    cann_queue_replay(queue, task);
  queue->tail = task;
  queue->load += task->cost;
  queued_callbacks += task->calls_back;
  if (task->calls_back && !spawned) cann_spawn(run_for_callbacks, NULL);
  spawned |= task->calls_back;
  if (task->cost) note_progress();
}

void cann_queue_fail(queue_t *queue, int code, const char *why) {
  queue->fault.code = code;
  snprintf(queue->fault.text, sizeof queue->fault.text, "the task of %s failed: %s",
           queue->head->name, why);
  context_t *context = cann_find(queue->context, CONTEXT);
  if (queue->stops_on_failure && context) context->stopped = code;
}

static bool memory_is_live(const task_t *task) {
  for (size_t i = 0; i < task->access_count; i++)
    if (!cann_allocation_at(task->accesses[i].region.start)) return false;
  return true;
}

static void begin(queue_t *queue, const task_t *task) {
  queue->begun = true;
  queue->stage = 0;
  cann_clock_join(&queue->clock, &task->submitted);
  queue->epoch = cann_clock_tick(&queue->clock, queue->agent);
  for (size_t i = 0; i < task->access_count && !queue->abandoned; i++)
    cann_track(&task->accesses[i], task->name, &queue->clock, queue->epoch);
}

static void spoil(const task_t *task, effect_t effect) {
  for (size_t i = 0; i < task->access_count; i++) {
    const region_t *region = &task->accesses[i].region;
    if (task->accesses[i].effect == effect)
      cann_region_fill(region, cann_bytes_at(region->start), POISON);
  }
}

static void finish(queue_t *queue, task_t *task) {
  if (task->access_count && !queue->abandoned) {
    spoil(task, CLOBBER);
    if (cann_fault_is_due(task->name, true)) {
      spoil(task, WRITE);
      cann_queue_fail(queue, E_CORE_FAULT, "injected fault");
    }
  }
  queue->begun = false;
  queue->head = task->next;
  if (!queue->head) {
    TAILQ_REMOVE(&busy, queue, link);
    busy_count--;
    queue->abandoned = false;
  }
  if (queue->keeps_tasks) return;
  queue->load -= task->cost;
  queued_callbacks -= task->calls_back;
  cann_task_destroy(task);
}

/* Whether anything changed. */
static bool advance(queue_t *queue) {
  task_t *task = queue->head;
  const context_t *context = cann_find(queue->context, CONTEXT);
  if (context && context->stopped) queue->abandoned = true;
  if (!queue->abandoned && !memory_is_live(task)) {
    cann_break_late(RULE_RACE, task->name, "its memory was freed before it ran");
    cann_queue_fail(queue, E_CORE_FAULT, "its memory was freed");
    queue->abandoned = true;
  }
  bool begins = !queue->begun;
  if (begins) begin(queue, task);
  if (!task->advance(task, queue)) return begins;
  finish(queue, task);
  return true;
}

bool cann_step(void) {
  if (!busy_count) return false;
  queue_t *queue = TAILQ_FIRST(&busy);
  for (size_t skipped = cann_random() % busy_count; skipped--;) queue = TAILQ_NEXT(queue, link);
  for (size_t tried = busy_count; tried--;) {
    if (advance(queue)) {
      for (uint64_t burst = cann_random() % 8; burst && queue->head && advance(queue);) burst--;
      note_progress();
      return true;
    }
    queue = TAILQ_NEXT(queue, link) ? TAILQ_NEXT(queue, link) : TAILQ_FIRST(&busy);
  }
  return false;
}

static void end_deadlock(void) {
  queue_t *queue;
  TAILQ_FOREACH (queue, &busy, link) {
    rule_t rule = queue->head->access_count ? RULE_COLLECTIVE : RULE_EVENT;
    cann_break_late(rule, queue->head->name, "deadlock: it waits for what never comes");
    cann_queue_fail(queue, E_TIMEOUT, "deadlock");
    queue->abandoned = true;
  }
  note_progress();
}

bool cann_run_until(bool (*done)(const void *), const void *argument, int32_t ms) {
  double start = cann_now_ms();
  while (!done(argument)) {
    if (ms >= 0 && cann_now_ms() - start > ms) return false;
    if (cann_step())
      cann_yield();
    else if (!cann_running_callbacks &&
             cann_now_ms() - last_progress_ms > cann.settings.patience_ms)
      end_deadlock();
    else
      cann_await(2);
  }
  if (!busy_count) cann_forget_history();
  return true;
}
