#include "core/os/threads.h"

#include <string.h>

#include "core/base/alloc.h"

typedef struct {
  ged_threads_t *threads;
  const char *name;
  void (*run)(void *data);
  void *data;
} start_t;

static void *thread_main(void *argument) {
  start_t start = *(start_t *)argument;
  ged_threads_t *threads = start.threads;
  free(argument);
  pthread_setname_np(pthread_self(), start.name);
  start.run(start.data);

  pthread_mutex_lock(&threads->mutex);
  bool has_previous = threads->has_unjoined;
  pthread_t previous = threads->unjoined;
  threads->has_unjoined = true;
  threads->unjoined = pthread_self();
  if (--threads->running == 0) pthread_cond_signal(&threads->emptied);
  pthread_mutex_unlock(&threads->mutex);
  if (has_previous) pthread_join(previous, NULL);
  return NULL;
}

ged_status_t ged_threads_start(ged_threads_t *threads, const char *name, void (*run)(void *data),
                               void *data) {
  start_t *start = GED_CALLOC(start_t);
  *start = (start_t){threads, name, run, data};
  pthread_t thread;
  pthread_mutex_lock(&threads->mutex);
  int error = pthread_create(&thread, NULL, thread_main, start);
  threads->running += !error;
  pthread_mutex_unlock(&threads->mutex);
  if (!error) return GED_OK;
  free(start);
  return ged_error(GED_RESOURCE_EXHAUSTED,
                   "cannot start a thread: %s (see ulimit -u, and the cgroup's pids.max)",
                   strerror(error));
}

void ged_threads_join(ged_threads_t *threads) {
  pthread_mutex_lock(&threads->mutex);
  while (threads->running) pthread_cond_wait(&threads->emptied, &threads->mutex);
  pthread_mutex_unlock(&threads->mutex);
  if (threads->has_unjoined) pthread_join(threads->unjoined, NULL);
  threads->has_unjoined = false;
}

static void pass_gate(void *gate) {
  pthread_mutex_lock(gate);
  pthread_mutex_unlock(gate);
}

ged_status_t ged_threads_check_room(size_t count) {
  ged_threads_t threads = GED_THREADS_INIT;
  pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
  ged_status_t status = GED_OK;
  pthread_mutex_lock(&gate);
  for (; count > 0 && !status; count--)
    status = ged_threads_start(&threads, "ged-probe", pass_gate, &gate);
  pthread_mutex_unlock(&gate);
  ged_threads_join(&threads);
  return status;
}
