/* Each host function runs on a thread of its own, and holds up its stream alone. */
#include "tests/cann/core/stream.h"

enum { WAITING, RUNNING, RETURNED };

typedef struct {
  task_t task;
  void (*function)(void *);
  void *argument;
} callback_t;

static void *call(void *argument) {
  queue_t *queue = argument;
  cann_lock();
  const callback_t *callback = (callback_t *)queue->head;
  cann_unlock();
  cann_in_callback = true;
  callback->function(callback->argument);
  cann_lock();
  queue->stage = RETURNED;
  cann_running_callbacks--;
  cann_step(); /* That is progress, however long the function took. */
  cann_notify_all();
  cann_unlock();
  return NULL;
}

static bool advance(task_t *task, queue_t *queue) {
  (void)task;
  if (queue->stage != WAITING) return queue->stage == RETURNED;
  if (queue->abandoned) return true;
  queue->stage = RUNNING;
  cann_running_callbacks++;
  cann_spawn(call, queue);
  return false;
}

int aclrtLaunchHostFunc(void *stream, void (*function)(void *), void *argument) {
  ENTER(NEEDS_CONTEXT);
  GET_STREAM(on, stream);
  REQUIRE(function, RULE_CALLBACK, E_PARAMETER, "the function is NULL");
  callback_t *callback = cann_task_create(sizeof *callback, advance);
  callback->task.calls_back = true;
  callback->function = function;
  callback->argument = argument;
  return cann_submit(on, &callback->task);
}
