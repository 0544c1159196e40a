/* The clock for durations and deadlines. It is monotonic, so setting the system's time does not
 * disturb it; only the difference between two readings has a meaning. */
#pragma once
#include <stdint.h>
#include <time.h>

/* Nanoseconds by CLOCK_MONOTONIC. */
static inline int64_t ged_now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}
