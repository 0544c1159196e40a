/* The time line of a step: its split into compute, exposed traffic and bubble, and its spans. */
#include "core/plan/timeline.h"

#include "tests/support/train_step.h"

/* A link so fast that only the schedule makes a stage wait. */
#define PIPELINE(stages, pieces)                                                                   \
  OPTIONS(.target = "{\"base\": \"host\", \"peer_link\": {\"latency\": 0, \"bandwidth\": 1e17}}",  \
          .devices = (stages), .pipeline_stages = (stages), .micro_batches = (pieces))

Test(timeline, a_pipelines_bubble_is_one_micro_batch_for_each_further_stage) {
  enum { STAGES = 4, PIECES = 12 };
  ged_plan_t *plan =
      compile_step(&(train_step_t){64, 256, 2048 * PIECES, MOMENTUM}, PIPELINE(STAGES, PIECES));
  ged_arena_t arena = {0};
  ged_timeline_t timeline = ged_plan_timeline(ged_plan_message(plan), &arena);
  cr_assert_eq(timeline.stage_count, STAGES);
  cr_expect_eq(timeline.step_ns, ged_plan_step_ns(ged_plan_message(plan)));
  cr_expect_float_eq((double)timeline.split.bubble_ns / (double)timeline.split.compute_ns,
                     (STAGES - 1.0) / PIECES, 0.03);
  for (const ged_stage_timeline_t *stage = timeline.stages; stage < timeline.stages + STAGES;
       stage++) {
    uint64_t busy = 0, reached = 0;
    for (size_t i = 0; i < stage->spans.size; i++) {
      cr_expect_geq(stage->spans.data[i].start_ns, reached);
      reached = stage->spans.data[i].end_ns;
      busy += reached - stage->spans.data[i].start_ns;
    }
    cr_expect_leq(reached, timeline.step_ns);
    cr_expect_eq(busy, stage->split.compute_ns + stage->split.exposed_ns);
    cr_expect_eq(busy + stage->split.bubble_ns, timeline.step_ns);
  }
  ged_arena_clear(&arena);
  ged_plan_release(plan);
}

Test(timeline, replicas_have_no_bubble_and_show_their_traffic) {
  ged_plan_t *plan = compile_step(&(train_step_t){4, 256, 64, MOMENTUM}, OPTIONS(.devices = 2));
  ged_arena_t arena = {0};
  ged_timeline_t timeline = ged_plan_timeline(ged_plan_message(plan), &arena);
  const Ged__V1__RankClass *rank = ged_plan_message(plan)->deployment->classes[0];
  cr_expect_eq(timeline.split.compute_ns, rank->modelled_compute_ns);
  cr_expect_eq(timeline.split.exposed_ns, rank->modelled_traffic_ns);
  cr_expect_eq(timeline.split.bubble_ns, 0);
  ged_arena_clear(&arena);
  ged_plan_release(plan);
}
