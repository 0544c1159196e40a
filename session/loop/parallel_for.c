#include "session/loop/parallel_for.h"

#include <pthread.h>

#include "core/base/alloc.h"

/* It outlives the call if helpers are still queued, which then find nothing to take. */
typedef struct {
  ged_dispatcher_t *dispatcher;
  ged_quota_t *quota; /* Each helper retains it. */
  ged_event_t invitation;
  void (*run)(void *data, size_t index);
  void *data;
  size_t count, helper_count;
  atomic_size_t next, holders;
  pthread_mutex_t lock; /* For `finished`. */
  pthread_cond_t all_finished;
  size_t finished;
  ged_job_t helpers[];
} share_t;

static void release(void *data) {
  share_t *share = data;
  if (atomic_fetch_sub(&share->holders, 1) > 1) return;
  pthread_cond_destroy(&share->all_finished);
  pthread_mutex_destroy(&share->lock);
  free(share);
}

/* True if there may be more. */
static bool take_item(void *data, ged_context_t *context) {
  (void)context;
  share_t *share = data;
  size_t index = atomic_fetch_add(&share->next, 1);
  if (index >= share->count) return false;
  share->run(share->data, index);
  pthread_mutex_lock(&share->lock);
  if (++share->finished == share->count) pthread_cond_signal(&share->all_finished);
  pthread_mutex_unlock(&share->lock);
  return true;
}

static void helper_left(void *data) {
  ged_quota_release(((share_t *)data)->quota);
  release(data);
}

/* On the loop, which alone submits jobs. */
static void invite_helpers(void *data) {
  share_t *share = data;
  for (size_t i = 0; i < share->helper_count && atomic_load(&share->next) < share->count; i++) {
    atomic_fetch_add(&share->holders, 1);
    share->helpers[i] = (ged_job_t){take_item,
                                    {helper_left, share},
                                    .is_compile = true,
                                    .job_queue = &ged_quota_retain(share->quota)->job_queue};
    share->dispatcher->submit(share->dispatcher, &share->helpers[i]);
  }
  release(share);
}

void ged_parallel_for(ged_dispatcher_t *dispatcher, ged_quota_t *quota, size_t count,
                      void (*run)(void *data, size_t index), void *data) {
  size_t hands = count < dispatcher->workers ? count : dispatcher->workers;
  if (hands < 2) {
    for (size_t i = 0; i < count; i++) run(data, i);
    return;
  }
  share_t *share = ged_allocated(malloc(sizeof *share + (hands - 1) * sizeof(ged_job_t)));
  *share = (share_t){dispatcher, quota,       {invite_helpers, share}, run, data, count,
                     hands - 1,  .holders = 2};
  pthread_mutex_init(&share->lock, NULL);
  pthread_cond_init(&share->all_finished, NULL);
  dispatcher->post(dispatcher, &share->invitation);
  while (take_item(share, NULL)) continue;
  pthread_mutex_lock(&share->lock);
  while (share->finished < count) pthread_cond_wait(&share->all_finished, &share->lock);
  pthread_mutex_unlock(&share->lock);
  release(share);
}
