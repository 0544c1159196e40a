#include "daemon/disk.h"

#include <pthread.h>
#include <string.h>

#include "core/base/alloc.h"

enum { THREADS = 4 };

struct ged_disk {
  void (*finished)(void *data, ged_job_t *job);
  void *data;
  pthread_t threads[THREADS];
  size_t thread_count;

  pthread_mutex_t lock; /* For all below. */
  pthread_cond_t changed;
  TAILQ_HEAD(, ged_job) waiting;
  bool stopping;
};

/* NULL once it is stopping. */
static ged_job_t *await_job(ged_disk_t *disk) {
  pthread_mutex_lock(&disk->lock);
  while (TAILQ_EMPTY(&disk->waiting) && !disk->stopping)
    pthread_cond_wait(&disk->changed, &disk->lock);
  ged_job_t *job = TAILQ_FIRST(&disk->waiting);
  if (job) TAILQ_REMOVE(&disk->waiting, job, link);
  pthread_mutex_unlock(&disk->lock);
  return job;
}

static void *work(void *data) {
  ged_disk_t *disk = data;
  for (ged_job_t *job; (job = await_job(disk));) {
    job->work(job->done.data, NULL);
    disk->finished(disk->data, job);
  }
  return NULL;
}

ged_status_t ged_disk_create(void (*finished)(void *data, ged_job_t *job), void *data,
                             ged_disk_t **out) {
  ged_disk_t *disk = *out = GED_CALLOC(ged_disk_t);
  *disk = (ged_disk_t){finished, data, .lock = PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
  TAILQ_INIT(&disk->waiting);
  for (; disk->thread_count < THREADS; disk->thread_count++) {
    int error = pthread_create(&disk->threads[disk->thread_count], NULL, work, disk);
    if (!error) continue;
    ged_disk_destroy(disk);
    *out = NULL;
    return ged_error(GED_RESOURCE_EXHAUSTED, "cannot start a thread: %s", strerror(error));
  }
  return GED_OK;
}

void ged_disk_destroy(ged_disk_t *disk) {
  if (!disk) return;
  pthread_mutex_lock(&disk->lock);
  disk->stopping = true;
  pthread_mutex_unlock(&disk->lock);
  pthread_cond_broadcast(&disk->changed);
  for (size_t i = 0; i < disk->thread_count; i++) pthread_join(disk->threads[i], NULL);
  free(disk);
}

void ged_disk_submit(ged_disk_t *disk, ged_job_t *job) {
  pthread_mutex_lock(&disk->lock);
  TAILQ_INSERT_TAIL(&disk->waiting, job, link);
  pthread_mutex_unlock(&disk->lock);
  pthread_cond_signal(&disk->changed);
}
