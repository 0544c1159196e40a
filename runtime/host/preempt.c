#include "runtime/host/preempt.h"

#include <time.h>

_Thread_local ged_preemption_t *ged_preemption;
_Thread_local int64_t ged_work_until_poll;

int64_t ged_coarse_now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

bool ged_poll_preemption(void) {
  ged_preemption_t *preemption = ged_preemption;
  ged_work_until_poll = GED_POLL_WORK;
  if (!preemption) return false;
  if (preemption->yield && ged_coarse_now_ns() >= preemption->due_ns) preemption->yield(preemption);
  if (ged_cancelled(preemption->cancel)) preemption->stopped = true;
  if (!preemption->stopped) return false;
  ged_work_until_poll = 0;
  return true;
}

ged_status_t ged_check_stopped(void) {
  return ged_preemption && ged_preemption->stopped ? ged_error(GED_CANCELLED, "cancelled") : GED_OK;
}
