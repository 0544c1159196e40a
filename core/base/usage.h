/* Memory usage over a schedule. Add each buffer with its live range, and read off the peak: the
 * most bytes that are live at once. No assignment of offsets can need less than that peak.
 *
 * A time is a position in the schedule. Only the change at each time is stored, so adding a
 * buffer takes constant time, and finding the peak takes one pass. */
#pragma once
#include <stdint.h>

#include "core/base/arena.h"

typedef struct {
  double *changes; /* Doubles, because the sizes that an input states may overflow in a sum. */
  size_t length;
} ged_usage_t;

/* An empty schedule, for the times from 0 up to, but not including, `length`. */
static inline ged_usage_t ged_usage(size_t length, ged_arena_t *scratch) {
  return (ged_usage_t){GED_NEW(scratch, double, length + 1), length};
}

/* Adds a buffer that is live from `birth` up to, but not including, `death`. */
static inline void ged_usage_add(ged_usage_t *usage, uint32_t birth, uint32_t death,
                                 int64_t bytes) {
  usage->changes[birth] += (double)bytes;
  usage->changes[death] -= (double)bytes;
}

typedef struct {
  double bytes;
  uint32_t time; /* The first at which that many are live. */
} ged_peak_t;

static inline ged_peak_t ged_usage_peak(const ged_usage_t *usage) {
  ged_peak_t peak = {0};
  double alive = 0;
  for (uint32_t time = 0; time < usage->length; time++) {
    alive += usage->changes[time];
    if (alive > peak.bytes) peak = (ged_peak_t){alive, time};
  }
  return peak;
}
