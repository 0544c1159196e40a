/* A parallel for over the daemon's worker threads. A compile uses it for pieces that are
 * independent, such as the graphs of several input shapes. Idle workers help, and the caller
 * does all the work itself if there are none, so a busy daemon cannot deadlock. */
#pragma once
#include "session/loop/quota.h"

/* From a job on a worker thread (dispatcher.h): calls run(data, i) for each i below `count`, and
 * returns once all have. The caller takes items too, and so waits only for those that another
 * worker is running, never for a job that is queued. Each worker that helps counts as a compile in
 * the job queue of the session's quota (quota.h), and lets other jobs go first after each item. The
 * quota must last until the calling job is done. */
void ged_parallel_for(ged_dispatcher_t *dispatcher, ged_quota_t *quota, size_t count,
                      void (*run)(void *data, size_t index), void *data);
