#include "taskgen/search/search.h"

#include <inttypes.h>
#include <math.h>

#include "core/base/clock.h"
#include "taskgen/fit.h"
#include "taskgen/search/report.h"

/* The bounds on a search's work. Those in nodes are divided by the size of the graph. */
enum {
  COMPILED_NODES = 150000,
  LEAST_COMPILES = 3,
  MOST_COMPILES = 64,
  SPARE_COMPILES = 6, /* While nothing fits; and as many again, to find how many devices would. */
  SWAP_COMPILES = 4,  /* What one candidate counts for, where swap is weighed too. */
  PROFILED_NODES = 500000,
  LEAST_PROFILES = 12,
  MOST_PROFILES = 128,
};

typedef struct {
  ged_compiler_t *compiler;
  const ged_options_t *options;
  ged_arena_t *arena;
  ged_profiles_t profiles;
  GED_VEC(ged_correction_t) corrections;
  int64_t compiles;      /* How many it may make... */
  int64_t compiles_left; /* ...and how many of those it has not. */
} searcher_t;

/* The search for one number of devices. */
typedef struct {
  ged_candidates_t candidates;
  ged_candidate_t *winner;
  ged_attempt_t best; /* The winner's. */
} round_t;

static void learn(searcher_t *s, round_t *r, ged_correction_t correction) {
  GED_PUSH(s->arena, &s->corrections, correction);
  ged_correct(&r->candidates, &correction);
}

/* Where no forecast can name a level, the candidate is fitted as a user's own strategy would be. A
 * refusal makes its like look slow, since they may be refused too. */
static ged_status_t compile_candidate(searcher_t *s, round_t *r, ged_candidate_t *c, int level) {
  ged_options_t options = ged_strategy_options(s->options, &c->strategy);
  ged_attempt_t attempt;
  c->closed = !c->forecast.is_known || options.deploy.swap;
  ged_status_t status = c->closed ? ged_fit(s->compiler, &options, &attempt)
                                  : ged_attempt(s->compiler, &options, level, &attempt);
  /* Ranks or micro-batches of two sizes double a compile's work. */
  s->compiles_left -=
      (options.deploy.swap ? SWAP_COMPILES : 1) *
      ged_max(s->compiler->progress.nodes / (2 * s->profiles.graph->root.size + 1), 1);
  if (!status) {
    ged_time_attempt(&attempt);
    learn(s, r, ged_note_trial(c, &attempt.trial));
    c->closed |= !attempt.trial.fits && level == ged_highest_level(&options);
    if (ged_keep_better(&r->best, &attempt)) r->winner = c;
  }
  ged_discard_attempt(&attempt);
  if (!ged_refuses_strategy(status)) return status;
  c->closed = true;
  c->refusal = ged_arena_strdup(s->arena, ged_status_message(status));
  ged_status_free(status);
  learn(s, r, (ged_correction_t){c->strategy, 2, 1});
  return GED_OK;
}

/* The candidate that may be fastest, or the smallest if none is expected to fit. */
static ged_candidate_t *most_promising(const searcher_t *s, const round_t *r, double hope,
                                       ged_prediction_t *out) {
  ged_candidate_t *best = NULL;
  for (ged_candidate_t *c = r->candidates.data; c < r->candidates.data + r->candidates.size; c++) {
    if (c->closed) continue;
    ged_prediction_t own = ged_predict(c, s->options, hope);
    if (!best || (own.fits != out->fits ? own.fits
                  : own.fits            ? own.seconds < out->seconds
                                        : own.bytes < out->bytes))
      best = c, *out = own;
  }
  return best;
}

/* Steps whose time only a run knows count as equal, unless they recompute. */
static bool may_win(const round_t *r, const ged_prediction_t *prediction) {
  const ged_trial_t *best = &r->best.trial;
  if (!best->step_ns) return prediction->fits && best->level > 0;
  return prediction->fits && prediction->seconds < 1e-9 * (double)best->step_ns;
}

/* Hope costs compiles, so it fades as they run out. Once they have, only a plan that fits is
 * sought, with some room to spare. */
static ged_status_t find_fastest(searcher_t *s, round_t *r) {
  while (s->compiles_left > (r->best.trial.fits ? 0 : -SPARE_COMPILES)) {
    ged_prediction_t prediction;
    double hope = fmin((double)(s->compiles_left - 2) / 16, 3);
    ged_candidate_t *c = most_promising(s, r, hope, &prediction);
    if (!c || (r->best.trial.fits ? !may_win(r, &prediction) : r->winner && !prediction.fits))
      break;
    GED_TRY(compile_candidate(s, r, c, prediction.level));
  }
  return GED_OK;
}

/* The user's own options are the last resort, and their refusal is the one to give. */
static ged_status_t try_given(searcher_t *s, round_t *r) {
  ged_strategy_t given = ged_given_strategy(s->options);
  ged_options_t options = ged_strategy_options(s->options, &given);
  GED_TRY(ged_fit(s->compiler, &options, &r->best));
  ged_time_attempt(&r->best);
  GED_PUSH(s->arena, &r->candidates, (ged_candidate_t){given});
  r->winner = &r->candidates.data[r->candidates.size - 1];
  ged_note_trial(r->winner, &r->best.trial);
  return GED_OK;
}

/* Gives the winner the level that its options would get by themselves. Memory falls as the level
 * rises, so one that fits above one that does not is it. Only the smallest graphs have exceptions
 * to that, and for them there is time to go the same way. */
static ged_status_t settle_level(const searcher_t *s, round_t *r, const ged_options_t *options) {
  ged_candidate_t *c = r->winner;
  if (!c->forecast.is_known || options->deploy.swap || r->best.trial.level == c->lowest_level)
    return GED_OK;
  ged_attempt_t again = {0};
  ged_status_t status =
      s->compiles < MOST_COMPILES
          ? ged_lower_level(s->compiler, options, c->over.bytes ? &c->over : NULL, &r->best)
          : ged_fit(s->compiler, options, &again);
  if (!status && again.trial.fits) {
    ged_discard_attempt(&r->best);
    ged_time_attempt(&again);
    ged_keep_better(&r->best, &again);
  }
  ged_discard_attempt(&again);
  return status;
}

/* Sets *out to the options of a plan that fits that many devices, if it finds one. */
static ged_status_t try_devices(searcher_t *s, int64_t devices, const char **out) {
  ged_arena_t scratch = {.budget = s->arena->budget};
  round_t r = {0};
  ged_status_t status = ged_list_candidates(&s->profiles, devices, &scratch, &r.candidates);
  for (size_t i = 0; i < s->corrections.size; i++)
    ged_correct(&r.candidates, &s->corrections.data[i]);
  while (!status && !r.best.trial.fits && s->compiles_left > 0) {
    ged_prediction_t prediction;
    ged_candidate_t *c = most_promising(s, &r, 0, &prediction);
    if (!c || !prediction.fits) break;
    status = compile_candidate(s, &r, c, ged_highest_level(s->options));
  }
  if (r.best.trial.fits) *out = ged_strategy_text(&r.winner->strategy, s->arena);
  ged_discard_attempt(&r.best);
  ged_arena_clear(&scratch);
  return status;
}

/* The bytes that no strategy can do without, on all devices together. */
static double variable_bytes(const searcher_t *s) {
  double bytes = 0;
  GED_EACH_NODE (&s->profiles.graph->root, node)
    if (node->op == GED_OP_VARIABLE && !s->options->deploy.swap)
      bytes += (double)ged_type_bytes(&node->outputs->type);
  return bytes;
}

/* The counts go 1.5, 2, 3, 4, 6, 8, 12 and so on times the user's, and fill whole machines. */
static ged_status_t explain_shortfall(searcher_t *s, ged_choice_t *out) {
  ged_cost_model_t costs = ged_cost_model(s->options);
  int64_t given = s->options->deploy.devices, node = ged_devices_per_node(&costs), devices = given;
  double least = variable_bytes(s) / (double)s->options->memory_limit;
  const char *fitting = NULL;
  s->compiles_left = ged_max(s->compiles_left, SPARE_COMPILES);
  s->profiles.profiles_left = ged_max(s->profiles.profiles_left, LEAST_PROFILES);
  for (int64_t halves = 3; !fitting && s->compiles_left > 0 && given * halves <= 2 * GED_MAX_RANKS;
       halves += halves / (halves % 3 ? 2 : 3)) {
    int64_t count = given * halves / 2;
    if (given * halves % 2 == 0 && (double)count >= least && (count < node || count % node == 0))
      GED_TRY(try_devices(s, devices = count, &fitting));
  }
  ged_strategy_t smallest = ged_given_strategy(&out->options);
  const char *more =
      fitting ? ged_arena_printf(s->arena, "%" PRId64 " would, with %s", devices, fitting)
              : ged_arena_printf(s->arena, "none was found for up to %" PRId64, devices);
  out->shortfall = ged_arena_printf(
      &out->arena, "no strategy fits %" PRId64 " device%s; %s. The smallest on %" PRId64 " has %s",
      given, given > 1 ? "s" : "", more, given, ged_strategy_text(&smallest, s->arena));
  return GED_OK;
}

static int64_t afford(const ged_graph_t *graph, int64_t nodes, int64_t least, int64_t most) {
  return ged_min(ged_max(nodes / ged_max(graph->root.size, 1), least), most);
}

static ged_status_t search(searcher_t *s, ged_graph_t *root, round_t *r, ged_choice_t *out) {
  ged_progress_t *progress = &s->compiler->progress;
  GED_TRY(ged_prepare_model(root, ged_import_skeleton(s->compiler, s->options, root), s->options,
                            s->compiler->hooks, &s->profiles.graph));
  const ged_graph_t *graph = s->profiles.graph;
  s->compiles = s->compiles_left = afford(graph, COMPILED_NODES, LEAST_COMPILES, MOST_COMPILES);
  s->profiles.profiles_left = afford(graph, PROFILED_NODES, LEAST_PROFILES, MOST_PROFILES);
  GED_TRY(ged_list_candidates(&s->profiles, s->options->deploy.devices, s->arena, &r->candidates));
  /* The forecasts' time is reported with the last pass, "fit", and not with the import. */
  int64_t forecasting = ged_now_ns() - progress->started;
  progress->started += forecasting;
  GED_TRY(find_fastest(s, r));
  progress->started -= forecasting;
  if (!r->winner) GED_TRY(try_given(s, r));
  out->options = ged_strategy_options(s->options, &r->winner->strategy);
  GED_TRY(r->best.trial.fits ? settle_level(s, r, &out->options)
                             : ged_fit_without_overlap(s->compiler, &out->options, &r->best));
  if (!r->best.trial.fits) return explain_shortfall(s, out);
  if (!r->best.trial.step_ns) ged_time_attempt(&r->best);
  r->winner->within = r->best.trial;
  out->report = ged_report_search(&r->candidates, r->winner, s->options, &out->arena);
  return GED_OK;
}

ged_status_t ged_search_strategies(ged_compiler_t *compiler, const ged_options_t *options,
                                   ged_choice_t *out) {
  ged_arena_t arena = {.budget = out->arena.budget};
  searcher_t s = {compiler, options, &arena, {NULL, options, &arena}};
  round_t r = {0};
  ged_graph_t *root = ged_graph_create(&compiler->hooks->env);
  ged_strategy_t given = ged_given_strategy(options);
  out->options = ged_strategy_options(options, &given);
  ged_status_t status = search(&s, root, &r, out);
  out->attempt = r.best;
  ged_graph_destroy(root);
  ged_arena_clear(&arena);
  return status;
}
