/* Preemption points: the places inside a CPU kernel at which it can be cancelled, or be suspended
 * while other runs have the cores.
 *
 * One kernel may take minutes, and must hold up neither a cancellation nor another session. So
 * kernels call ged_must_stop as they work. That only counts down a thread-local number, and now and
 * then reads the cancellation flag and the clock. The thread that starts a kernel
 * (stream_threads.c) sets ged_preemption to say what to heed. */
#pragma once
#include <stdint.h>

#include "core/base/cancel.h"

/* What the threads of one running kernel heed. */
typedef struct ged_preemption {
  const ged_cancel_t *cancel;
  /* Called at preemption points from `due_ns` on, and may block. May be NULL. */
  void (*yield)(struct ged_preemption *preemption);
  _Atomic int64_t due_ns; /* By ged_coarse_now_ns. */
  atomic_bool stopped;    /* A thread has been told to stop, so the kernel's results are partial. */
} ged_preemption_t;

/* The work between two looks at the flag and the clock: from microseconds to two milliseconds. */
enum { GED_POLL_WORK = 1 << 16 };

extern _Thread_local ged_preemption_t *ged_preemption; /* This thread's, or NULL. */
extern _Thread_local int64_t ged_work_until_poll;

/* The slow path of ged_must_stop: yields if that is due, and says whether the kernel must stop. */
bool ged_poll_preemption(void);

/* A preemption point, before `work` more elements or multiplications. Once it has returned true it
 * always does, and the kernel's *phase*, the function that its threads are running (kernel.h),
 * returns as soon as it can: the kernel then fails as cancelled, whatever the phase returns. A
 * phase must not work for more than about 0.1 s without one. */
static inline bool ged_must_stop(int64_t work) {
  return __builtin_expect((ged_work_until_poll -= work) <= 0, 0) && ged_poll_preemption();
}

/* Whether the calling thread's kernel has been stopped, as a status. */
ged_status_t ged_check_stopped(void);

/* CLOCK_MONOTONIC as of the last tick, which is a few milliseconds off and much cheaper. */
int64_t ged_coarse_now_ns(void);
