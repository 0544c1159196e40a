/* The pipeline. */
#include "taskgen/compile.h"

#include <stdlib.h>

#include "core/clock.h"
#include "core/onnx/onnx.h"
#include "core/pages.h"
#include "core/text.h"
#include "passes/passes.h"
#include "taskgen/schedule.h"

static const struct {
  const char *name;
  ged_pass_fn *run;
  bool host_only;
  ged_status_t (*run_for)(ged_graph_t *graph, const ged_target_t *target, ged_arena_t *scratch);
} passes[] = {
    {"dead code", ged_pass_dead_code},
    {"fold constants", ged_pass_fold_constants},
    {"simplify", ged_pass_simplify},
    {"widen halves", ged_pass_widen_halves, .host_only = true},
    {"fold scales", ged_pass_fold_scales},
    {"sink reshapes", ged_pass_sink_reshapes},
    {"fold again", ged_pass_fold_constants},
    {"common subexpressions", ged_pass_common_subexpressions},
    {"dead code again", ged_pass_dead_code},
    {"split load", ged_pass_split_load},
    {"recompute", ged_pass_recompute},
    {"defer updates", ged_pass_defer_updates},
    {"place", .run_for = ged_pass_place},
    {"fuse", ged_pass_fuse},
    {"flow control", ged_pass_flow_control},
    {"layout", ged_pass_layout},
    {"protect reads", ged_pass_protect_reads},
};

static const struct {
  const char *name;
  ged_build_fn *run;
} planners[] = {
    {"buffers", ged_build_jobs},        {"order", ged_build_order},
    {"aliases", ged_build_aliases},     {"partition", ged_build_partition},
    {"streams", ged_build_streams},     {"profiling", ged_build_profiling},
    {"lifetimes", ged_build_lifetimes}, {"memory", ged_build_memory},
    {"events", ged_build_events},
};

/* Besides those: import, tasks and verify. */
enum { PASS_COUNT = GED_COUNT(passes) + GED_COUNT(planners) + 3 };

typedef struct {
  ged_graph_t *graph;
  const ged_options_t *options;
  const ged_compile_hooks_t *hooks;
  uint32_t index;
  int64_t started;
} pipeline_t;

/* Ends a pass: reports it, and says whether the compile may go on. */
static ged_status_t finish_pass(pipeline_t *p, const char *name, bool changed_graph,
                                ged_status_t status) {
  if (ged_status_code(status) == GED_CANCELLED) return status;
  GED_TRY(ged_status_wrap(status, "%s", name));
  double seconds = 1e-9 * (double)(ged_now_ns() - p->started);
  char *text = NULL;
  if (changed_graph && p->hooks->dump) {
    GED_TRY(ged_status_wrap(ged_graph_check(p->graph), "%s", name));
    text = ged_graph_text(p->graph, GED_TEXT_DETAILED);
  }
  ged_pass_report_t report = {name, p->index++, PASS_COUNT, seconds, p->graph->root.size, text};
  if (p->hooks->on_pass) p->hooks->on_pass(p->hooks->context, &report);
  free(text);
  p->started = ged_now_ns();
  return ged_graph_poll(p->graph);
}

static ged_status_t run_passes(pipeline_t *p) {
  for (size_t i = 0; i < GED_COUNT(passes); i++) {
    ged_arena_t scratch = {.budget = p->graph->env.budget};
    const ged_target_t *target = p->options->target;
    ged_status_t status = GED_OK;
    if (passes[i].run_for)
      status = passes[i].run_for(p->graph, target, &scratch);
    else if (!passes[i].host_only || !target->accelerator)
      status = passes[i].run(p->graph, &scratch);
    ged_arena_clear(&scratch);
    GED_TRY(finish_pass(p, passes[i].name, true, status));
  }
  return GED_OK;
}

static ged_status_t run_planners(pipeline_t *p, ged_build_t *build) {
  ged_survey_graph(build);
  for (size_t i = 0; i < GED_COUNT(planners); i++) {
    ged_arena_t scratch = {.budget = p->graph->env.budget};
    ged_status_t status = GED_OK;
    for (size_t j = 0; j < build->program_count && !status; j++)
      status = planners[i].run(build, &build->programs[j], &scratch);
    ged_arena_clear(&scratch);
    GED_TRY(finish_pass(p, planners[i].name, false, status));
  }
  return GED_OK;
}

static ged_status_t make_plan(pipeline_t *p, const ged_digest_t *digest, ged_arena_t *arena,
                              ged_plan_t **out) {
  ged_digest_t key = ged_compile_key(digest, p->options);
  uint64_t trace_id = 1; /* The key's first bytes, above every other log id. */
  for (size_t i = 0; i < 6; i++) trace_id = trace_id << 8 | key.bytes[i];
  ged_build_t build = {p->graph, p->options, trace_id};
  GED_TRY(run_passes(p));
  GED_TRY(run_planners(p, &build));
  Ged__V1__Plan *message;
  GED_TRY(finish_pass(p, "tasks", false, ged_generate_plan(&build, arena, &message)));
  message->key = ged_arena_strdup(arena, ged_digest_hex(&key).text);
  message->graph_digest = ged_arena_strdup(arena, ged_digest_hex(digest).text);
  message->compiler = (char *)ged_compiler_id();
  return finish_pass(p, "verify", false, ged_plan_create(message, arena, out));
}

static ged_status_t compile(pipeline_t *p, const ged_digest_t *digest, ged_plan_t **out) {
  ged_arena_t arena = {.budget = p->graph->env.budget};
  ged_status_t status = make_plan(p, digest, &arena, out);
  ged_arena_clear(&arena);
  if (!status) return GED_OK;
  ged_plan_release(*out);
  *out = NULL;
  return status;
}

ged_status_t ged_compile_graph(ged_graph_t *graph, const ged_digest_t *digest,
                               const ged_options_t *options, const ged_compile_hooks_t *hooks,
                               ged_plan_t **out) {
  *out = NULL;
  return compile(&(pipeline_t){graph, options, hooks, .index = 1, .started = ged_now_ns()}, digest,
                 out);
}

ged_status_t ged_compile(const void *skeleton, size_t size, const ged_options_t *options,
                         const ged_compile_hooks_t *hooks, ged_plan_t **out) {
  *out = NULL;
  pipeline_t p = {ged_graph_create(&hooks->env), options, hooks, .started = ged_now_ns()};
  ged_digest_t digest = ged_digest(skeleton, size);
  ged_pages_keep();
  ged_status_t status =
      finish_pass(&p, "import", true, ged_onnx_import(skeleton, size, options, p.graph));
  if (!status) status = compile(&p, &digest, out);
  ged_pages_stop_keeping();
  ged_graph_destroy(p.graph);
  return status;
}
