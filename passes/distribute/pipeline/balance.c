/* Balances a pipeline: divides a sequence of layers into one run for each stage, so that the
 * slowest stage is as fast as it can be. Bisection finds that time. Among the boundaries that keep
 * within 2% of it, each stage then takes the one that sends the fewest bytes. */
#include <math.h>

#include "passes/distribute/pipeline/stage_assignment.h"

static const double slack = 1.02;

/* For each stage, the first layer at which it may start if it and all later ones are to take at
 * most `limit` each. `sums` has the time of all layers before each. */
static void find_earliest(const double *sums, int64_t count, int64_t stages, double limit,
                          int64_t *earliest) {
  for (int64_t stage = stages, start = count; stage-- > 0;) {
    for (int64_t end = start; start > 0 && sums[end] - sums[start - 1] <= limit;) start--;
    earliest[stage] = start;
  }
}

static double least_limit(const double *sums, int64_t count, int64_t stages, int64_t *earliest) {
  enum { HALVINGS = 30 };
  double fails = 0, suffices = sums[count];
  for (int i = 0; i < HALVINGS; i++) {
    double limit = (fails + suffices) / 2;
    find_earliest(sums, count, stages, limit, earliest);
    *(earliest[0] == 0 ? &suffices : &fails) = limit;
  }
  return suffices;
}

void ged_balance_stages(ged_layer_t *layers, int64_t count, int64_t stages, ged_arena_t *arena) {
  double *sums = GED_NEW(arena, double, count + 1);
  int64_t *earliest = GED_NEW(arena, int64_t, stages + 1);
  for (int64_t i = 0; i < count; i++) sums[i + 1] = sums[i] + layers[i].seconds;
  double limit = slack * least_limit(sums, count, stages, earliest);
  find_earliest(sums, count, stages, limit, earliest);
  earliest[stages] = count;
  for (int64_t stage = 0, start = 0; stage < stages; stage++) {
    int64_t left = stages - stage,
            end = earliest[stage + 1] > start ? earliest[stage + 1] : start + 1;
    double even = sums[start] + (sums[count] - sums[start]) / (double)left;
    for (int64_t i = end + 1; i <= count - left + 1 && sums[i] - sums[start] <= limit; i++)
      if (layers[i].bytes < layers[end].bytes ||
          (layers[i].bytes == layers[end].bytes && fabs(sums[i] - even) < fabs(sums[end] - even)))
        end = i;
    while (start < end) layers[start++].stage = stage;
  }
}
