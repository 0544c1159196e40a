/* One attempt at a plan: an import of the model, a run of the passes (draft.h), and whether the
 * result fits the device. Passes use up their graph, so each attempt imports the model anew. fit.h
 * and search/search.h decide which attempts a compile makes.
 *
 * An attempt's *level* says how much time it may trade for memory. At level 0, the backward pass of
 * tensor parallelism gathers each layer's input again; GED_KEEPS_GATHERED is the one level below.
 * Level k also recomputes k / GED_TOP_LEVEL of what recompute=full does. */
#pragma once
#include "taskgen/draft.h"

enum { GED_KEEPS_GATHERED = -1, GED_TOP_LEVEL = 32 };

/* What all attempts of a compile share. */
typedef struct {
  ged_skeleton_t *skeleton; /* NULL if the caller has imported the graph, which is then... */
  ged_graph_t *graph;       /* ...this, until the one attempt takes it. */
  ged_digest_t digest, key;
  const ged_compile_hooks_t *hooks;
  ged_progress_t progress;
} ged_compiler_t;

/* What an attempt gave. */
typedef struct {
  int level;
  bool fits;
  uint64_t bytes;   /* On the fullest device. */
  uint64_t step_ns; /* Modelled, or 0. */
} ged_trial_t;

typedef struct {
  ged_draft_t draft;
  ged_trial_t trial;
} ged_attempt_t;

/* The levels that the options allow. */
int ged_lowest_level(const ged_options_t *options);
int ged_highest_level(const ged_options_t *options);

ged_options_t ged_options_at_level(const ged_options_t *options, int level);

/* Fills an empty graph from the compiler's skeleton. */
GED_MUST_USE ged_status_t ged_import_skeleton(const ged_compiler_t *compiler,
                                              const ged_options_t *options, ged_graph_t *graph);

/* Not fitting is no error. It leaves the trial's step_ns at 0, since most compiles compare nothing.
 * The caller discards *out, also after an error. */
GED_MUST_USE ged_status_t ged_attempt(ged_compiler_t *compiler, const ged_options_t *options,
                                      int level, ged_attempt_t *out);

/* Sets the trial's step_ns. */
void ged_time_attempt(ged_attempt_t *attempt);

void ged_discard_attempt(ged_attempt_t *attempt);

/* Of two timed attempts, leaves in *best the faster one that fits, or else the smaller, and
 * discards the other. *best may be zeroed, for none. Returns whether it has changed. */
bool ged_keep_better(ged_attempt_t *best, ged_attempt_t *other);
