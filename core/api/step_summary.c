#include "core/api/step_summary.h"

#include <math.h>

#include "core/base/proto.h"
#include "core/plan/timeline.h"

enum { SLICES = 64 };

static double seconds(uint64_t ns) { return 1e-9 * (double)ns; }

static void add_slices(const ged_stage_timeline_t *stage, uint64_t step_ns, ged_arena_t *arena,
                       Ged__V1__StageEstimate *out) {
  double busy[SLICES] = {0}, scale = SLICES / (double)step_ns;
  for (const ged_stage_span_t *span = stage->spans.data;
       span < stage->spans.data + stage->spans.size; span++) {
    double from = (double)span->start_ns * scale, to = (double)span->end_ns * scale;
    for (int i = (int)from; i < SLICES && i < to; i++) busy[i] += fmin(to, i + 1) - fmax(from, i);
  }
  out->busy_percent = GED_NEW(arena, uint32_t, SLICES);
  for (; out->n_busy_percent < SLICES; out->n_busy_percent++)
    out->busy_percent[out->n_busy_percent] = (uint32_t)lround(100 * busy[out->n_busy_percent]);
}

static void add_stages(const ged_timeline_t *timeline, ged_arena_t *arena,
                       Ged__V1__Estimate *estimate) {
  estimate->stages = GED_NEW(arena, Ged__V1__StageEstimate *, timeline->stage_count);
  for (size_t i = 0; i < timeline->stage_count; i++) {
    const ged_stage_timeline_t *stage = &timeline->stages[i];
    Ged__V1__StageEstimate *out = ged_message_new(arena, &ged__v1__stage_estimate__descriptor);
    out->compute_seconds = seconds(stage->split.compute_ns);
    out->exposed_seconds = seconds(stage->split.exposed_ns);
    out->bubble_seconds = seconds(stage->split.bubble_ns);
    if (stage->spans.size) add_slices(stage, timeline->step_ns, arena, out);
    estimate->stages[estimate->n_stages++] = out;
  }
}

void ged_summarize_step(const Ged__V1__Plan *whole, ged_arena_t *arena,
                        Ged__V1__Estimate *estimate) {
  ged_arena_t scratch = {0};
  ged_timeline_t timeline = ged_plan_timeline(whole, &scratch);
  if (timeline.step_ns) {
    estimate->step_seconds = seconds(timeline.step_ns);
    estimate->compute_seconds = seconds(timeline.split.compute_ns);
    estimate->exposed_seconds = seconds(timeline.split.exposed_ns);
    estimate->bubble_seconds = seconds(timeline.split.bubble_ns);
    estimate->samples_per_second = (double)whole->samples / estimate->step_seconds;
    estimate->tokens_per_second = (double)whole->tokens / estimate->step_seconds;
    if (timeline.stage_count > 1) add_stages(&timeline, arena, estimate);
  }
  ged_arena_clear(&scratch);
}
