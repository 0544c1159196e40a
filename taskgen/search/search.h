/* The option parallel=auto: chooses the strategy (strategy.h) with the shortest modelled step that
 * fits. docs/auto-parallel.md describes it for users.
 *
 * There are thousands of strategies, and time for only a few whole compiles. So:
 *
 *     profile.h     measures the model's layers, once for each set of mesh degrees
 *     forecast.h    works out each strategy's time and memory from such a profile
 *     candidates.h  lists the strategies, and corrects their forecasts by what compiles show
 *     search.c      compiles the most promising, until none is left that could win
 *     report.h      says which came next, and why they lost
 *
 * The plan is always one that was compiled in full. Counts bound the work, never a clock, so equal
 * keys give equal plans. */
#pragma once
#include "taskgen/attempt.h"

typedef struct {
  ged_arena_t arena;       /* Holds the last two members. */
  ged_options_t options;   /* The user's, with the strategy filled in and nothing left to search. */
  ged_attempt_t attempt;   /* The plan or, if nothing fits, the smallest that was compiled. */
  Ged__V1__Search *report; /* If something fits. */
  const char *shortfall;   /* If nothing does: says so, and how many devices would do. */
} ged_choice_t;

/* *out starts zeroed but for its arena's budget. The caller discards its attempt and clears its
 * arena, also after an error. Its options are then those that met the error. */
GED_MUST_USE ged_status_t ged_search_strategies(ged_compiler_t *compiler,
                                                const ged_options_t *options, ged_choice_t *out);
