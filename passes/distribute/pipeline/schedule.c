/* A stage runs its k-th forward pass in tick k, and its k-th backward pass `lag` ticks later.
 * Micro-batches go through each chunk in groups, and backward passes take the chunks in reverse.
 *
 * With one chunk, a group is one micro-batch, and `lag` is the number of later stages. An exchange
 * is with one neighbour, whose tick of the same number has the other half.
 *
 * With v chunks, a group has p micro-batches, one for each stage, so that the first is back at
 * stage 0 just when that has begun the last. The stages form a ring, stage s runs s ticks late, and
 * all that a tick computes moves on by one stage as the next begins. That makes `lag`
 * (v - 1) p + 2 (p - 1 - s), which is Megatron's warm-up. A last group that is short leaves gaps.
 *
 * Either way both ends of a message have it at the same point of one common order, so no stage
 * waits for ever. */
#include "passes/distribute/pipeline/schedule.h"

static const ged_action_t plain[GED_TICK_ACTIONS] = {
    {GED_EXCHANGE, {.backward = true, 1}, {.backward = false}},
    {GED_RUN_FORWARD},
    {GED_EXCHANGE, {.backward = false}, {.backward = true}},
    {GED_RUN_BACKWARD},
};

static const ged_action_t interleaved[GED_TICK_ACTIONS] = {
    {GED_EXCHANGE, {.backward = false, 1}, {.backward = false}},
    {GED_EXCHANGE, {.backward = true, 1}, {.backward = true}},
    {GED_RUN_FORWARD},
    {GED_RUN_BACKWARD},
};

static ged_scheduled_pass_t nth_pass(const ged_stage_schedule_t *s, int64_t n, bool backward,
                                     int64_t micro_batches) {
  int64_t chunks = s->period / s->group, chunk = n / s->group % chunks;
  int64_t micro_batch = n / s->period * s->group + n % s->group;
  if (n < 0 || micro_batch >= micro_batches) return (ged_scheduled_pass_t){GED_NO_CHUNK};
  return (ged_scheduled_pass_t){backward ? chunks - 1 - chunk : chunk, micro_batch};
}

static int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

ged_stage_schedule_t ged_schedule_stage(int64_t stage, int64_t stages, int64_t chunks,
                                        int64_t micro_batches, ged_arena_t *arena) {
  int64_t later = stages - 1 - stage, lag = chunks > 1 ? (chunks - 1) * stages + 2 * later : later;
  ged_stage_schedule_t s = {chunks > 1 ? interleaved : plain, .group = chunks > 1 ? stages : 1};
  s.period = s.group * chunks;
  s.period_end = lag + 1 + s.period;
  int64_t spare_groups = micro_batches / s.group - divide_up(s.period_end, s.period);
  s.repeats = spare_groups > 0 ? spare_groups : 0;
  int64_t listed = micro_batches - s.repeats * s.group;
  s.tick_count = divide_up(listed, s.group) * s.period + lag + 1;
  ged_tick_t *ticks = GED_NEW(arena, ged_tick_t, s.tick_count + 1) + 1;
  for (int64_t k = -1; k < s.tick_count; k++)
    ticks[k] = (ged_tick_t){nth_pass(&s, k, false, listed), nth_pass(&s, k - lag, true, listed)};
  s.ticks = ticks;
  return s;
}

int64_t ged_most_in_flight(const ged_stage_schedule_t *schedule, const bool *counted) {
  int64_t now = 0, most = 0;
  for (const ged_tick_t *tick = schedule->ticks; tick < schedule->ticks + schedule->tick_count;
       tick++) {
    now += tick->forward.chunk != GED_NO_CHUNK && counted[tick->forward.chunk];
    if (now > most) most = now;
    now -= tick->backward.chunk != GED_NO_CHUNK && counted[tick->backward.chunk];
  }
  return most;
}
