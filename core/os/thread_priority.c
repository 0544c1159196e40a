#include "core/os/thread_priority.h"

#include <linux/sched.h>
#include <linux/sched/types.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SHORTEST_SLICE_NS = 100000, NICE = -10 };

/* The scheduler lets a thread with a shorter slice go first, unless it has had more than its share.
 * Anyone may ask for the slice, so that is a call of its own. */
void ged_raise_thread_priority(void) {
  struct sched_attr own;
  if (syscall(SYS_sched_getattr, 0, &own, sizeof own, 0) || own.sched_policy != SCHED_NORMAL)
    return;
  own.sched_runtime = SHORTEST_SLICE_NS;
  own.sched_flags |= SCHED_FLAG_RESET_ON_FORK;
  syscall(SYS_sched_setattr, 0, &own, 0);
  if (own.sched_nice) return; /* Somebody has chosen it. */
  own.sched_nice = NICE;
  syscall(SYS_sched_setattr, 0, &own, 0);
}
