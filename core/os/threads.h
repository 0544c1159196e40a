/* A set of threads that start and end at any time, such as a pool's, and a way to wait for them
 * all.
 *
 * A thread that ends is joined by the next one that ends. So ended threads do not pile up, and
 * the set's owner keeps no list of them: it only calls ged_threads_join before it frees what
 * they use. Thread-safe. */
#pragma once
#include <pthread.h>
#include <stdbool.h>

#include "core/base/status.h"

typedef struct {
  pthread_mutex_t mutex;
  pthread_cond_t emptied;
  size_t running;
  bool has_unjoined;
  pthread_t unjoined;
} ged_threads_t;

#define GED_THREADS_INIT                                                                           \
  { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER }

/* Calls `run` on a new thread. `name` is what `top` shows, in at most 15 characters. */
GED_MUST_USE ged_status_t ged_threads_start(ged_threads_t *threads, const char *name,
                                            void (*run)(void *data), void *data);

/* Returns once all the set's threads have ended. */
void ged_threads_join(ged_threads_t *threads);

/* Fails unless that many more threads can exist at once, which it finds out by starting them. */
GED_MUST_USE ged_status_t ged_threads_check_room(size_t count);
