#include "taskgen/attempt.h"

#include "core/import/onnx/onnx.h"
#include "core/plan/timeline.h"
#include "taskgen/gears.h"
#include "taskgen/memory/limit.h"

int ged_lowest_level(const ged_options_t *options) {
  return options->deploy.mesh.sizes[GED_AXIS_TENSOR] > 1 ? GED_KEEPS_GATHERED : 0;
}

int ged_highest_level(const ged_options_t *options) {
  return options->recompute == GED_RECOMPUTE_AUTO ? GED_TOP_LEVEL : 0;
}

ged_options_t ged_options_at_level(const ged_options_t *options, int level) {
  ged_options_t own = *options;
  own.gathers_again = level >= 0 && ged_lowest_level(options) < 0;
  if (level > 0) own.recompute_fraction = (double)level / GED_TOP_LEVEL;
  return own;
}

/* All gears read one parsed model. */
ged_status_t ged_import_skeleton(const ged_compiler_t *compiler, const ged_options_t *options,
                                 ged_graph_t *graph) {
  ged_skeleton_t *skeleton = compiler->skeleton;
  ged_status_t status = GED_OK;
  if (!skeleton->parsed) {
    skeleton->arena.budget = graph->env.budget;
    status = ged_onnx_parse(skeleton->data, skeleton->size, &skeleton->arena, &skeleton->parsed);
  }
  if (!status)
    status = options->gears.count
                 ? ged_expand_gears(skeleton->parsed, options, compiler->hooks, graph)
                 : ged_onnx_import(skeleton->parsed, options, graph);
  ged_arena_clear(&skeleton->arena);
  skeleton->parsed = NULL;
  return status;
}

ged_status_t ged_attempt(ged_compiler_t *compiler, const ged_options_t *options, int level,
                         ged_attempt_t *out) {
  ged_options_t own = ged_options_at_level(options, level);
  out->trial = (ged_trial_t){level, .bytes = UINT64_MAX};
  ged_graph_t *graph =
      compiler->skeleton ? ged_graph_create(&compiler->hooks->env) : compiler->graph;
  ged_status_t imported = compiler->skeleton ? ged_import_skeleton(compiler, &own, graph) : GED_OK;
  GED_TRY(ged_make_draft(graph, imported, &compiler->digest, &compiler->key, &own, compiler->hooks,
                         &compiler->progress, &out->draft));
  if (out->draft.message)
    out->trial.bytes = ged_fullest_device_bytes(out->draft.message, own.target);
  out->trial.fits = out->trial.bytes <= own.memory_limit;
  return GED_OK;
}

void ged_time_attempt(ged_attempt_t *attempt) {
  if (attempt->draft.message) attempt->trial.step_ns = ged_plan_step_ns(attempt->draft.message);
}

void ged_discard_attempt(ged_attempt_t *attempt) {
  ged_status_free(attempt->draft.refusal);
  ged_arena_clear(&attempt->draft.arena);
  *attempt = (ged_attempt_t){0};
}

static bool is_better(const ged_trial_t *a, const ged_trial_t *b) {
  if (a->fits != b->fits) return a->fits;
  if (!a->fits) return a->bytes < b->bytes;
  return a->step_ns != b->step_ns ? a->step_ns < b->step_ns : a->level < b->level;
}

bool ged_keep_better(ged_attempt_t *best, ged_attempt_t *other) {
  bool changes = !best->draft.message || is_better(&other->trial, &best->trial);
  if (changes) {
    ged_attempt_t worse = *best;
    *best = *other;
    *other = worse;
  }
  ged_discard_attempt(other);
  return changes;
}
