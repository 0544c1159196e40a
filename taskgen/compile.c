/* The pipeline. A graph with gears, control flow or open shapes is partitioned into parts: flat
 * graphs that are compiled alike. All parts finish one pass before any starts the next, and their
 * plans are then linked. A flat graph of known shapes is its own only part.
 *
 * That gives a draft (draft.h). driver.c imports the graph, and chooses the draft that becomes the
 * plan. */
#include <stdlib.h>

#include "core/base/clock.h"
#include "core/base/proto.h"
#include "core/ir/text/text.h"
#include "core/plan/group.h"
#include "passes/distribute/data_parallel/data_parallel.h"
#include "passes/lower/precision.h"
#include "passes/passes.h"
#include "passes/raise/attention/pass.h"
#include "taskgen/draft.h"
#include "taskgen/gears.h"
#include "taskgen/link/ranks.h"
#include "taskgen/memory/step_figures.h"
#include "taskgen/memory/swap/swap.h"
#include "taskgen/units.h"

static const struct {
  const char *name;
  ged_pass_fn *run;
  bool host_only;
  ged_target_pass_fn *run_for; /* Instead of `run`. */
} passes[] = {
    {"dead code", ged_pass_dead_code},
    {"fold constants", ged_pass_fold_constants},
    {"simplify", ged_pass_simplify},
    {"precision", .run_for = ged_pass_precision},
    {"widen halves", ged_pass_widen_halves, .host_only = true},
    {"fold scales", ged_pass_fold_scales},
    {"sink reshapes", ged_pass_sink_reshapes},
    {"fold again", ged_pass_fold_constants},
    {"common subexpressions", ged_pass_common_subexpressions},
    {"dead code again", ged_pass_dead_code},
    {"chunk losses", ged_pass_chunk_losses},
    {"decompose late", .run_for = ged_pass_decompose_late},
    {"absorb casts", ged_pass_absorb_casts, .host_only = true},
    {"repeat widenings", ged_pass_repeat_widenings, .host_only = true},
    {"split load", ged_pass_split_load},
    {"recompute", .run_for = ged_pass_recompute},
    {"defer updates", ged_pass_defer_updates},
    {"place", .run_for = ged_pass_place},
    {"fuse", .run_for = ged_pass_fuse},
    {"flow control", ged_pass_flow_control},
    {"layout", .run_for = ged_pass_layout},
    {"protect reads", ged_pass_protect_reads},
};

static const struct {
  const char *name;
  ged_build_fn *run;
} planners[] = {
    {"buffers", ged_build_jobs},        {"order", ged_build_order},
    {"overlap", ged_build_overlap},     {"aliases", ged_build_aliases},
    {"partition", ged_build_clusters},  {"streams", ged_build_streams},
    {"profiling", ged_build_profiling}, {"lifetimes", ged_build_lifetimes},
    {"memory", ged_build_memory},
};

/* Besides those: import, raise attention, raise, narrow ops, decompose, order losses, batch labels,
 * multi batch, deploy, cut, swap, events, tasks, link, fit and verify. */
enum { PASS_COUNT = GED_COUNT(passes) + GED_COUNT(planners) + 16 };

/* One run of the passes. */
typedef struct {
  ged_graph_t *graph;
  ged_units_t units; /* Once it has been cut. */
  ged_progress_t *progress;
  uint32_t index;
  bool too_large_to_swap;
} pipeline_t;

static ged_status_t dump(const pipeline_t *p, char **out) {
  if (p->units.modules) return ged_units_text(&p->units, out);
  GED_TRY(ged_graph_check(p->graph));
  *out = ged_graph_text(p->graph, GED_TEXT_DETAILED);
  return GED_OK;
}

static uint32_t count_nodes(const pipeline_t *p) {
  if (p->units.all.size) return ged_units_nodes(&p->units);
  uint32_t count = 0;
  for (const ged_graph_t *graph = p->graph; graph; graph = graph->next) count += graph->root.size;
  return count;
}

static void report_pass(const ged_compile_hooks_t *hooks, ged_progress_t *progress,
                        const char *name, uint32_t index, int64_t ended, const char *text) {
  if (index < progress->reported) return;
  double seconds = 1e-9 * (double)(ended - progress->started);
  ged_pass_report_t report = {name, index, PASS_COUNT, seconds, progress->nodes, text};
  if (hooks->on_pass) hooks->on_pass(hooks->context, &report);
  progress->reported = index + 1;
  progress->started = ged_now_ns();
}

/* Ends a pass: reports it, and says whether the compile may go on. */
static ged_status_t finish_pass(pipeline_t *p, const char *name, bool changed_graph,
                                ged_status_t status) {
  if (ged_status_code(status) == GED_CANCELLED) return status;
  GED_TRY(ged_status_wrap(status, "%s", name));
  int64_t ended = ged_now_ns();
  char *text = NULL;
  if (changed_graph && p->units.hooks->dump) GED_TRY(ged_status_wrap(dump(p, &text), "%s", name));
  p->progress->nodes = count_nodes(p);
  report_pass(p->units.hooks, p->progress, name, p->index++, ended, text);
  free(text);
  return ged_graph_poll(p->graph);
}

static ged_status_t run_pass(ged_unit_t *unit, const void *index, ged_arena_t *scratch) {
  size_t i = *(const size_t *)index;
  if (passes[i].host_only && unit->options.target->accelerator) return GED_OK;
  if (passes[i].run_for) return passes[i].run_for(unit->build.graph, &unit->options, scratch);
  return passes[i].run(unit->build.graph, scratch);
}

static ged_status_t run_planner(ged_unit_t *unit, const void *index, ged_arena_t *scratch) {
  size_t i = *(const size_t *)index;
  if (i == 0) ged_list_programs(&unit->build);
  for (size_t j = 0; j < unit->build.program_count; j++)
    GED_TRY(planners[i].run(&unit->build, &unit->build.programs[j], scratch));
  return GED_OK;
}

static ged_status_t add_events(ged_unit_t *unit, const void *nothing, ged_arena_t *scratch) {
  (void)nothing;
  for (size_t i = 0; i < unit->build.program_count; i++)
    GED_TRY(ged_build_events(&unit->build, &unit->build.programs[i], scratch));
  return GED_OK;
}

static ged_status_t write_tasks(ged_unit_t *unit, const void *nothing, ged_arena_t *scratch) {
  (void)nothing, (void)scratch;
  return ged_generate_plan(&unit->build, &unit->arena, unit->plan);
}

static ged_status_t run_on_root(pipeline_t *p, const char *name, ged_pass_fn *pass) {
  ged_arena_t scratch = {.budget = p->graph->env.budget};
  ged_status_t status = pass(p->graph, &scratch);
  ged_arena_clear(&scratch);
  return finish_pass(p, name, true, status);
}

static ged_status_t run_for_target(pipeline_t *p, const char *name,
                                   ged_status_t (*pass)(ged_graph_t *, const ged_target_t *,
                                                        ged_arena_t *)) {
  ged_arena_t scratch = {.budget = p->graph->env.budget};
  ged_status_t status = pass(p->graph, p->units.options->target, &scratch);
  ged_arena_clear(&scratch);
  return finish_pass(p, name, true, status);
}

static ged_status_t run_root_passes(pipeline_t *p) {
  GED_TRY(run_for_target(p, "raise attention", ged_pass_raise_attention));
  GED_TRY(run_on_root(p, "raise", ged_pass_raise));
  GED_TRY(run_for_target(p, "narrow ops", ged_pass_narrow_ops));
  GED_TRY(run_for_target(p, "decompose", ged_pass_decompose));
  GED_TRY(run_on_root(p, "order losses", ged_pass_order_losses));
  GED_TRY(run_on_root(p, "batch labels", ged_pass_multi_batch_labels));
  return run_on_root(p, "multi batch", ged_pass_multi_batch);
}

static ged_status_t plan_parts(pipeline_t *p, uint64_t trace_id) {
  GED_TRY(run_root_passes(p));
  GED_TRY(finish_pass(p, "deploy", false, ged_units_deploy(&p->units, p->graph)));
  GED_TRY(finish_pass(p, "cut", true, ged_units_partition(&p->units, trace_id)));
  for (size_t i = 0; i < GED_COUNT(passes); i++)
    GED_TRY(finish_pass(p, passes[i].name, true, ged_units_run(&p->units, run_pass, &i)));
  for (size_t i = 0; i < GED_COUNT(planners); i++)
    GED_TRY(finish_pass(p, planners[i].name, false, ged_units_run(&p->units, run_planner, &i)));
  ged_status_t status = ged_units_swap(&p->units);
  p->too_large_to_swap = ged_status_code(status) == GED_RESOURCE_EXHAUSTED;
  GED_TRY(finish_pass(p, "swap", false, status));
  GED_TRY(finish_pass(p, "events", false, ged_units_run(&p->units, add_events, NULL)));
  return finish_pass(p, "tasks", false, ged_units_run(&p->units, write_tasks, NULL));
}

/* A linked message points into the arenas of all its parts, which hold much else. So the plan
 * keeps a copy, in `arena`. */
static ged_status_t link_parts(ged_units_t *units, uint64_t trace_id, ged_arena_t *arena,
                               Ged__V1__Plan **out) {
  if (ged_units_plain(units)) {
    *out = *units->modules->plans;
    (*out)->unfused_collectives = units->deployment.classes.data->unfused;
    *arena = (*units->all.data)->arena;
    (*units->all.data)->arena = (ged_arena_t){0};
    return GED_OK;
  }
  Ged__V1__Plan **plans = GED_NEW(&units->arena, Ged__V1__Plan *, units->deployment.classes.size);
  for (size_t i = 0; i < units->deployment.classes.size; i++) {
    const ged_module_t *modules = units->modules + i * units->gear_count;
    if (!units->gears.count && ged_partition_is_whole(&modules->partition))
      plans[i] = *modules->plans;
    else
      GED_TRY(ged_link(modules, &units->gears, units->options, trace_id, &units->arena, &plans[i]));
    plans[i]->unfused_collectives = units->deployment.classes.data[i].unfused;
  }
  *out = units->options->deploy.devices == 1
             ? *plans
             : ged_join_ranks(&units->deployment, plans, units->options, &units->arena);
  GED_TRY(ged_arena_check(&units->arena));
  *out = ged_message_copy(arena, &(*out)->base);
  return ged_arena_check(arena);
}

static void add_warning(const char *warning, ged_arena_t *arena, Ged__V1__Plan *plan) {
  for (size_t i = 0; i < plan->n_warnings; i++)
    if (strcmp(plan->warnings[i], warning) == 0) return;
  GED_VEC(char *) all = {plan->warnings, plan->n_warnings, plan->n_warnings};
  GED_PUSH(arena, &all, ged_arena_strdup(arena, warning));
  plan->warnings = all.data;
  plan->n_warnings = all.size;
}

static void add_rank_list(const ged_attr_t *ranks, ged_arena_t *arena, Ged__V1__Plan *plan) {
  size_t count = (size_t)ranks->count;
  for (size_t i = 0; i < plan->n_rank_lists; i++)
    if (ged_rank_list_is(plan->rank_lists[i], ranks->ints, count)) return;
  Ged__V1__RankList list = GED__V1__RANK_LIST__INIT;
  list.n_ranks = count;
  if (count) list.ranks = ged_arena_copy(arena, ranks->ints, count * sizeof *ranks->ints);
  GED_VEC(Ged__V1__RankList *) all = {plan->rank_lists, plan->n_rank_lists, plan->n_rank_lists};
  GED_PUSH(arena, &all, ged_arena_copy(arena, &list, sizeof list));
  plan->rank_lists = all.data;
  plan->n_rank_lists = all.size;
}

/* Each gear is imported into a graph of its own, and may repeat the notes of the others. */
static void add_import_notes(const ged_import_notes_t *notes, ged_arena_t *arena,
                             Ged__V1__Plan *plan) {
  if (notes->group_name) plan->group_name = ged_arena_strdup(arena, notes->group_name);
  if (notes->group_size) plan->group_size = notes->group_size;
  if (notes->min_group_size > plan->min_group_size) plan->min_group_size = notes->min_group_size;
  const ged_attr_t *lists = notes->rank_lists.data;
  bool lists_any = notes->rank_lists.size > 1 || (notes->rank_lists.size && lists->count);
  for (size_t i = 0; lists_any && i < notes->rank_lists.size; i++)
    add_rank_list(&lists[i], arena, plan);
  for (size_t i = 0; i < notes->warnings.size; i++)
    add_warning(notes->warnings.data[i], arena, plan);
}

static ged_status_t make_message(pipeline_t *p, const ged_digest_t *digest, const ged_digest_t *key,
                                 ged_arena_t *arena, Ged__V1__Plan **out) {
  uint64_t trace_id = 1; /* The key's first bytes, above every other log id. */
  for (size_t i = 0; i < 6; i++) trace_id = trace_id << 8 | key->bytes[i];
  GED_TRY(plan_parts(p, trace_id));
  GED_TRY(finish_pass(p, "link", false, link_parts(&p->units, trace_id, arena, out)));
  (*out)->key = ged_arena_strdup(arena, ged_digest_hex(key).text);
  (*out)->graph_digest = ged_arena_strdup(arena, ged_digest_hex(digest).text);
  (*out)->compiler = (char *)ged_compiler_id();
  (*out)->recompute = (char *)ged_recompute_words[p->units.options->recompute];
  (*out)->host_build = p->units.options->on_host;
  const ged_deployment_t *deployment = &p->units.deployment;
  for (size_t i = 0; i < deployment->warnings.size; i++)
    add_warning(deployment->warnings.data[i], arena, *out);
  for (const ged_graph_t *graph = p->graph; graph; graph = graph->next)
    add_import_notes(&graph->notes, arena, *out);
  return GED_OK;
}

ged_status_t ged_make_draft(ged_graph_t *graph, ged_status_t imported, const ged_digest_t *digest,
                            const ged_digest_t *key, const ged_options_t *options,
                            const ged_compile_hooks_t *hooks, ged_progress_t *progress,
                            ged_draft_t *out) {
  pipeline_t p = {graph, {options, hooks}, progress};
  *out = (ged_draft_t){.arena.budget = graph->env.budget};
  p.units.arena = out->arena;
  ged_arena_t scratch = out->arena;
  ged_step_survey_t survey = {0};
  if (!imported) survey = ged_survey_step(graph, options, &scratch);
  ged_status_t status = finish_pass(&p, "import", true, imported);
  if (!status) status = make_message(&p, digest, key, &out->arena, &out->message);
  ged_units_destroy(&p.units);
  ged_graph_destroy(graph);
  if (!status) ged_add_step_figures(&survey, options, &scratch, &out->arena, out->message);
  ged_arena_clear(&scratch);
  if (!p.too_large_to_swap) return status;
  out->refusal = status;
  return GED_OK;
}

ged_status_t ged_prepare_model(ged_graph_t *root, ged_status_t imported,
                               const ged_options_t *options, const ged_compile_hooks_t *hooks,
                               ged_graph_t **out) {
  ged_compile_hooks_t quiet = ged_quiet_hooks(hooks);
  pipeline_t p = {root, {options, &quiet}, &(ged_progress_t){0}};
  GED_TRY(finish_pass(&p, "import", true, imported));
  GED_TRY(run_root_passes(&p));
  ged_gear_table_t gears;
  ged_graph_t **graphs;
  GED_TRY(ged_status_wrap(ged_take_gears(root, hooks, &gears, &graphs), "deploy"));
  *out = graphs[ged_largest_gear(graphs, gears.count, &root->arena)];
  return ged_status_wrap(ged_prepare_deployment(*out, options, true), "deploy");
}

void ged_report_next_pass(const ged_compile_hooks_t *hooks, ged_progress_t *progress,
                          const char *name) {
  report_pass(hooks, progress, name, progress->reported, ged_now_ns(), NULL);
}
