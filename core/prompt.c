#include "core/prompt.h"

#include <linux/sched.h>
#include <linux/sched/types.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SHORTEST_SLICE_NS = 100000 };

/* The scheduler lets a thread with a shorter slice go first. */
void ged_wake_promptly(void) {
  struct sched_attr own;
  if (syscall(SYS_sched_getattr, 0, &own, sizeof own, 0) || own.sched_policy != SCHED_NORMAL)
    return;
  own.sched_runtime = SHORTEST_SLICE_NS;
  own.sched_flags |= SCHED_FLAG_RESET_ON_FORK;
  syscall(SYS_sched_setattr, 0, &own, 0);
}
