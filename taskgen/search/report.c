#include "taskgen/search/report.h"

#include <math.h>

#include "core/base/proto.h"
#include "core/target/memory_limit.h"

enum { RUNNERS_UP = 4 };

/* A candidate with its best figures. */
typedef struct {
  const ged_candidate_t *candidate;
  ged_prediction_t figures;
  bool compiled;
} entry_t;

typedef struct {
  const ged_options_t *options;
  ged_arena_t *arena;
  GED_VEC(entry_t) all, listed;
} reporter_t;

static entry_t compiled_entry(const ged_candidate_t *c, const ged_trial_t *trial) {
  return (entry_t){
      c, {trial->level, trial->fits, 1e-9 * (double)trial->step_ns, (double)trial->bytes}, true};
}

static entry_t entry_of(const ged_candidate_t *c, const ged_options_t *options) {
  if (c->within.fits) return compiled_entry(c, &c->within);
  if (c->closed) return compiled_entry(c, &c->over);
  return (entry_t){c, ged_predict(c, options, 0)};
}

static bool is_better(const ged_prediction_t *a, const ged_prediction_t *b) {
  if (a->fits != b->fits) return a->fits;
  return a->fits ? a->seconds < b->seconds : a->bytes < b->bytes;
}

static bool same_layout(const ged_strategy_t *a, const ged_strategy_t *b) {
  return a->stages == b->stages && memcmp(&a->mesh, &b->mesh, sizeof a->mesh) == 0;
}

static bool same_sharding(const ged_strategy_t *a, const ged_strategy_t *b) {
  return same_layout(a, b) && a->shard == b->shard &&
         (a->micro_batches > 1) == (b->micro_batches > 1);
}

typedef bool likeness_fn(const ged_strategy_t *a, const ged_strategy_t *b);

static bool is_listed(const reporter_t *r, const entry_t *entry, likeness_fn *is_like) {
  for (size_t i = 0; i < r->listed.size; i++)
    if (is_like(&entry->candidate->strategy, &r->listed.data[i].candidate->strategy)) return true;
  return false;
}

/* Lists the best entry that is like none so far, and has at least so many ranks along the data
 * axis.
 */
static bool list_best(reporter_t *r, likeness_fn *is_like, int64_t least_data) {
  const entry_t *best = NULL;
  for (const entry_t *each = r->all.data; each < r->all.data + r->all.size; each++)
    if ((!best || is_better(&each->figures, &best->figures)) &&
        each->candidate->strategy.mesh.sizes[GED_AXIS_DATA] >= least_data &&
        !is_listed(r, each, is_like))
      best = each;
  if (best) GED_PUSH(r->arena, &r->listed, *best);
  return best;
}

static void list_fastest_misfit(reporter_t *r) {
  const entry_t *best = r->listed.data;
  for (const entry_t *each = r->all.data; each < r->all.data + r->all.size; each++)
    if (!each->figures.fits && each->figures.seconds < best->figures.seconds &&
        !is_listed(r, each, same_sharding))
      best = each;
  if (best != r->listed.data) GED_PUSH(r->arena, &r->listed, *best);
}

/* The term of the forecast in which an entry is furthest behind the winner. */
static const char *name_cause(const entry_t *entry, const entry_t *winner) {
  static const char *const causes[GED_TIME_KINDS] = {
      [GED_AXIS_TENSOR] = "tensor parallelism's collectives",
      [GED_AXIS_CONTEXT] = "context parallelism's collectives",
      [GED_AXIS_EXPERT] = "sending tokens to experts",
      [GED_AXIS_DATA] = "exchanging gradients and weights among replicas",
      [GED_TIME_COMPUTE] = "kernels that are smaller, repeated or less evenly shared",
      [GED_TIME_COPIES] = "packing sharded gradients and weights",
      [GED_TIME_UPDATE] = "the optimiser's update",
      [GED_TIME_RECOMPUTE] = "recomputing activations",
      [GED_TIME_SENDS] = "sends between stages",
      [GED_TIME_BUBBLE] = "the pipeline's bubble",
  };
  double own[GED_TIME_KINDS], other[GED_TIME_KINDS];
  ged_forecast_seconds(&entry->candidate->forecast, entry->figures.level, own);
  ged_forecast_seconds(&winner->candidate->forecast, winner->figures.level, other);
  int worst = 0;
  for (int i = 1; i < GED_TIME_KINDS; i++)
    if (own[i] - other[i] > own[worst] - other[worst]) worst = i;
  return own[worst] > other[worst] ? causes[worst] : NULL;
}

static const char *judge(const reporter_t *r, const entry_t *entry) {
  const entry_t *winner = r->listed.data;
  const ged_prediction_t *own = &entry->figures;
  uint64_t limit = r->options->memory_limit;
  if (!own->fits)
    return ged_arena_printf(r->arena, "needs %s more than the %s of a device%s",
                            ged_amount_text(own->bytes - (double)limit, limit).text,
                            ged_amount_text((double)limit, limit).text,
                            own->level > 0 ? ", even with recomputation" : "");
  if (winner->figures.seconds <= 0)
    return own->level > 0
               ? "recomputes more, and only a run knows the step's time"
               : "divides more than is needed to fit, and only a run knows the step's time";
  double percent = 100 * (own->seconds / winner->figures.seconds - 1);
  if (percent < 0.05)
    return entry->compiled
               ? "is no faster"
               : "is about as fast by the forecast, and the search had no compile left for it";
  const char *cause = name_cause(entry, winner);
  return ged_arena_printf(r->arena, "is %.*f%% slower%s%s", percent < 10, percent,
                          cause ? ", mostly from " : "", cause ? cause : "");
}

static Ged__V1__Candidate *describe(const reporter_t *r, const entry_t *entry) {
  Ged__V1__Candidate *message = ged_message_new(r->arena, &ged__v1__candidate__descriptor);
  message->options = ged_strategy_message(r->options, &entry->candidate->strategy, r->arena);
  message->step_seconds = entry->figures.seconds;
  message->device_bytes = (uint64_t)fmin(entry->figures.bytes, 0x1p62);
  message->compiled = entry->compiled;
  if (entry != r->listed.data) message->verdict = (char *)judge(r, entry);
  return message;
}

static void sort_runners_up(const reporter_t *r) {
  entry_t *entries = r->listed.data;
  for (size_t i = 2; i < r->listed.size; i++)
    for (size_t j = i; j > 1 && is_better(&entries[j].figures, &entries[j - 1].figures); j--) {
      entry_t moved = entries[j];
      entries[j] = entries[j - 1];
      entries[j - 1] = moved;
    }
}

Ged__V1__Search *ged_report_search(const ged_candidates_t *candidates,
                                   const ged_candidate_t *winner, const ged_options_t *options,
                                   ged_arena_t *arena) {
  reporter_t r = {options, arena};
  Ged__V1__Search *message = ged_message_new(arena, &ged__v1__search__descriptor);
  for (const ged_candidate_t *c = candidates->data; c < candidates->data + candidates->size; c++) {
    bool is_priced = !c->refusal && (c->compiled || c->forecast.is_known);
    message->considered += is_priced;
    if (is_priced && c->over.bytes != UINT64_MAX) GED_PUSH(arena, &r.all, entry_of(c, options));
  }
  GED_PUSH(arena, &r.listed, compiled_entry(winner, &winner->within));
  while (r.listed.size <= RUNNERS_UP &&
         (list_best(&r, same_layout, 1) || list_best(&r, same_sharding, 1)))
    continue;
  list_best(&r, same_layout, options->deploy.devices);
  list_fastest_misfit(&r);
  sort_runners_up(&r);
  message->candidates = GED_NEW(arena, Ged__V1__Candidate *, r.listed.size);
  for (size_t i = 0; i < r.listed.size; i++)
    message->candidates[message->n_candidates++] = describe(&r, &r.listed.data[i]);
  return message;
}
