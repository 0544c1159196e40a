/* Balances a pipeline: divides a sequence of layers into runs, so that the slowest is as fast as it
 * can be. A run's time includes the exchanges at its two ends, so one seldom ends where several
 * tensors would have to travel. Dynamic programming finds that least time, and then, among the
 * divisions that keep within 2% of it, the most even one. */
#include <math.h>

#include "passes/distribute/pipeline/stage_assignment.h"

static const double slack = 1.02;
enum { SPARE_BOUNDARIES = 1024 }; /* Beyond one for each run. The time is quadratic in them. */

typedef struct {
  int64_t layer;
  double before;  /* The time of all layers before it. */
  double sending; /* The time that each of the two runs spends on it. */
} boundary_t;

typedef struct {
  boundary_t *boundaries; /* The first is the start, and the last the end. */
  int64_t count, runs;
  double *scores;  /* By boundary, the best for the runs so far that end there. */
  int64_t *starts; /* By run and its end: where it then starts. */
} balancer_t;

/* Of too many layers, it takes the cheapest boundary in each stretch of equal length. */
static void list_boundaries(balancer_t *b, const ged_layer_t *layers, int64_t count,
                            double seconds_per_byte, ged_arena_t *arena) {
  int64_t inner = ged_min(count - 1, b->runs + SPARE_BOUNDARIES);
  b->boundaries = GED_NEW(arena, boundary_t, inner + 2);
  double before = 0;
  for (int64_t i = 1; i < count; i++) {
    before += layers[i - 1].seconds;
    boundary_t own = {i, before, layers[i].bytes * seconds_per_byte};
    boundary_t *kept = &b->boundaries[1 + (i - 1) * inner / (count - 1)];
    if (!kept->layer || own.sending < kept->sending) *kept = own;
  }
  b->boundaries[inner + 1] = (boundary_t){count, before + layers[count - 1].seconds};
  b->count = inner + 2;
}

/* Finds the best start for a run that ends at `end`, and takes at most `limit`. A division's score
 * is its slowest run's time or, if `evens`, the sum of the squares of all. */
static double best_run(balancer_t *b, int64_t run, int64_t end, double limit, bool evens) {
  const boundary_t *last = &b->boundaries[end];
  double best = INFINITY, after = b->boundaries[b->count - 1].before - last->before;
  if (last->before > limit * ((double)run + 1.001) ||
      after > limit * ((double)(b->runs - run) - 0.999))
    return best; /* The runs on one side could not keep within the limit. */
  for (int64_t start = run ? end - 1 : 0; start >= run; start--) {
    double seconds = last->before - b->boundaries[start].before + last->sending;
    if (seconds > limit || (!evens && seconds >= best)) break;
    seconds += b->boundaries[start].sending;
    double score = evens ? b->scores[start] + seconds * seconds : fmax(b->scores[start], seconds);
    if (seconds > limit || score >= best) continue;
    best = score;
    b->starts[run * b->count + end] = start;
  }
  return best;
}

static double divide(balancer_t *b, double limit, bool evens) {
  b->scores[0] = 0;
  for (int64_t run = 0; run < b->runs; run++)
    for (int64_t end = b->count - b->runs + run; end > run; end--)
      b->scores[end] = best_run(b, run, end, limit, evens);
  return b->scores[b->count - 1];
}

/* A tight limit leaves each run few places to end, so it starts near the mean, and is raised. */
static double least_slowest(balancer_t *b) {
  enum { TRIES = 4 };
  double mean = b->boundaries[b->count - 1].before / (double)b->runs, least = INFINITY;
  for (int i = 0; i < TRIES && isinf(least); i++)
    least = divide(b, mean * (1 + ldexp(1, 2 * i - 5)), false);
  return isinf(least) ? divide(b, INFINITY, false) : least;
}

void ged_balance_stages(ged_layer_t *layers, int64_t count, int64_t stages, double seconds_per_byte,
                        ged_arena_t *arena) {
  for (int64_t i = 0; i < count; i++) layers[i].stage = stages == count ? i : 0;
  if (stages == 1 || stages == count) return;
  balancer_t b = {.runs = stages};
  list_boundaries(&b, layers, count, seconds_per_byte, arena);
  b.scores = GED_NEW(arena, double, b.count);
  b.starts = GED_NEW(arena, int64_t, stages * b.count);
  divide(&b, slack * least_slowest(&b), true);
  for (int64_t stage = stages, end = b.count - 1; stage-- > 0;) {
    int64_t start = b.starts[stage * b.count + end];
    for (int64_t i = b.boundaries[start].layer; i < b.boundaries[end].layer; i++)
      layers[i].stage = stage;
    end = start;
  }
}

/* In training, a layer's bytes are half activations and half gradients, and a stage sends the one
 * while it receives the other. */
double ged_boundary_seconds_per_byte(const ged_cost_model_t *costs, bool trains) {
  const double bytes = 0x1p30;
  return (ged_send_seconds(costs, bytes) - ged_send_seconds(costs, 0)) / bytes / (trains ? 2 : 1);
}
