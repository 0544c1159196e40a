/* A small thread pool for jobs (session/loop/dispatcher.h) that mostly wait for the disk, such as
 * commits to the state folder. They get threads of their own so that a checkpoint neither occupies
 * a worker nor queues behind compiles and runs. Jobs start in the order of their submission.
 * libuv's thread pool would report through an async handle, which pool.c avoids. */
#pragma once
#include "session/loop/dispatcher.h"

typedef struct ged_disk ged_disk_t;

/* `finished` is called after each job's work, on its thread. */
GED_MUST_USE ged_status_t ged_disk_create(void (*finished)(void *data, ged_job_t *job), void *data,
                                          ged_disk_t **out);
void ged_disk_destroy(ged_disk_t *disk); /* Once all jobs have finished. Accepts NULL. */

void ged_disk_submit(ged_disk_t *disk, ged_job_t *job); /* From any thread. */
