/* The compiler's entry points (compile.h). They have the passes make a draft of a model (draft.h),
 * or several if the first does not fit (fit.h) or the strategy is to be chosen (search/search.h).
 * The best is then verified, or refused (memory/limit.h). */
#include "core/base/clock.h"
#include "core/base/pages.h"
#include "core/base/proto.h"
#include "core/import/onnx/kept_nodes.h"
#include "passes/recompute/tensor_roles.h"
#include "taskgen/fit.h"
#include "taskgen/memory/limit.h"
#include "taskgen/search/search.h"

static ged_status_t choose(ged_compiler_t *c, const ged_options_t *options, ged_choice_t *out) {
  if (options->deploy.searches && c->skeleton) return ged_search_strategies(c, options, out);
  out->options = *options;
  GED_TRY(ged_fit(c, options, &out->attempt));
  return ged_fit_without_overlap(c, &out->options, &out->attempt);
}

/* A dump must show the passes that made the plan, so the choice comes first, unreported. */
static ged_status_t choose_and_dump(ged_compiler_t *c, const ged_options_t *options,
                                    ged_choice_t *out) {
  ged_compile_hooks_t quiet = ged_quiet_hooks(c->hooks);
  ged_compiler_t chooser = *c;
  chooser.hooks = &quiet;
  ged_status_t status = choose(&chooser, options, out);
  /* After a fault, the next run meets the same one, and dumps. */
  int level = status ? ged_lowest_level(&out->options) : out->attempt.trial.level;
  ged_discard_attempt(&out->attempt);
  c->progress.started = ged_now_ns();
  ged_status_t dumped = ged_attempt(c, &out->options, level, &out->attempt);
  if (dumped) ged_status_free(status);
  return dumped ? dumped : status;
}

/* What the plan would need if the user let it recompute, or 0. */
static uint64_t recomputed_bytes(ged_compiler_t *c, const ged_options_t *options) {
  if (!c->skeleton || options->recompute != GED_RECOMPUTE_NONE) return 0;
  ged_attempt_t full;
  ged_status_t status = ged_attempt(c, options, GED_TOP_LEVEL, &full);
  uint64_t bytes = !status && full.draft.message ? full.trial.bytes : 0;
  ged_status_free(status);
  ged_discard_attempt(&full);
  return bytes;
}

static ged_status_t refuse(ged_compiler_t *c, bool searched, ged_choice_t *choice) {
  ged_draft_t *draft = &choice->attempt.draft;
  if (draft->refusal) return ged_status_clone(draft->refusal);
  ged_options_t options = ged_options_at_level(&choice->options, choice->attempt.trial.level);
  options.deploy.searches = searched;
  ged_map_t uses = {0};
  ged_graph_t *graph = c->skeleton ? ged_graph_create(&c->hooks->env) : NULL;
  ged_status_t status = graph ? ged_import_skeleton(c, &options, graph) : GED_OK;
  if (graph && !status) ged_find_tensor_roles(graph, &draft->arena, &uses);
  ged_graph_destroy(graph);
  GED_TRY(status);
  return ged_refuse_plan(draft->message, &options, &uses, recomputed_bytes(c, &options),
                         &draft->arena);
}

static ged_status_t make_plan(ged_compiler_t *c, const ged_options_t *options, ged_choice_t *choice,
                              ged_plan_t **out) {
  GED_TRY(c->hooks->dump && c->skeleton ? choose_and_dump(c, options, choice)
                                        : choose(c, options, choice));
  ged_draft_t *draft = &choice->attempt.draft;
  if (!choice->attempt.trial.fits) {
    ged_status_t status = refuse(c, options->deploy.searches, choice);
    if (choice->shortfall) status = ged_status_wrap(status, "%s", choice->shortfall);
    return draft->refusal ? status : ged_status_wrap(status, "fit");
  }
  if (choice->report)
    draft->message->search = ged_message_copy(&draft->arena, &choice->report->base);
  ged_report_next_pass(c->hooks, &c->progress, "fit");
  GED_TRY(ged_status_wrap(ged_plan_create(draft->message, &draft->arena, out), "verify"));
  ged_report_next_pass(c->hooks, &c->progress, "verify");
  return GED_OK;
}

static ged_status_t compile(ged_compiler_t c, const ged_options_t *options, ged_plan_t **out) {
  *out = NULL;
  c.key = ged_compile_key(&c.digest, options);
  c.progress.started = ged_now_ns();
  ged_choice_t choice = {.arena.budget = c.hooks->env.budget};
  ged_status_t status = make_plan(&c, options, &choice, out);
  ged_discard_attempt(&choice.attempt);
  ged_arena_clear(&choice.arena);
  return status;
}

ged_status_t ged_compile_graph(ged_graph_t *graph, const ged_digest_t *digest,
                               const ged_options_t *options, const ged_compile_hooks_t *hooks,
                               ged_plan_t **out) {
  return compile((ged_compiler_t){NULL, graph, *digest, .hooks = hooks, {.reported = 1}}, options,
                 out);
}

static ged_status_t compile_model(ged_skeleton_t *skeleton, const ged_options_t *options,
                                  const ged_compile_hooks_t *hooks, ged_plan_t **out) {
  ged_digest_t digest =
      skeleton->digest ? *skeleton->digest : ged_digest(skeleton->data, skeleton->size);
  ged_pages_keep();
  ged_status_t status =
      compile((ged_compiler_t){skeleton, NULL, digest, .hooks = hooks}, options, out);
  ged_pages_stop_keeping();
  return status;
}

/* Only the model can say which nodes keep_dtype means, so a copy of the options is told. */
ged_status_t ged_compile(ged_skeleton_t *skeleton, const ged_options_t *options,
                         const ged_compile_hooks_t *hooks, ged_plan_t **out) {
  *out = NULL;
  ged_options_t own = *options;
  ged_arena_t arena = {.budget = hooks->env.budget};
  ged_status_t status =
      ged_onnx_find_kept_nodes(skeleton->data, skeleton->size, &arena, &own.precision);
  if (status) ged_arena_clear(&skeleton->arena);
  if (!status) status = compile_model(skeleton, &own, hooks, out);
  ged_arena_clear(&arena);
  return status;
}
