/* A parallel *strategy*: values for all the options that parallel=auto chooses, but recompute,
 * which has a search of its own (taskgen/fit.h). */
#pragma once
#include "core/target/options.h"

typedef struct {
  ged_mesh_t mesh;
  int64_t stages, virtual_stages;
  int64_t micro_batches; /* 0 leaves it to the pipeline. */
  ged_shard_t shard;
} ged_strategy_t;

/* The strategy that the options ask for when nothing is searched. */
ged_strategy_t ged_given_strategy(const ged_options_t *options);

/* Whether the user lets the search give an option that value. */
bool ged_strategy_allows(const ged_options_t *options, ged_strategy_option_t option, int64_t value);

/* The options that the strategy's message parses to, beside the user's others. */
ged_options_t ged_strategy_options(const ged_options_t *options, const ged_strategy_t *strategy);

Ged__V1__BuildOptions *ged_strategy_message(const ged_options_t *options,
                                            const ged_strategy_t *strategy, ged_arena_t *arena);

/* The options that differ from their defaults, as a user would type them. */
const char *ged_strategy_text(const ged_strategy_t *strategy, ged_arena_t *arena);

/* How unlike two strategies are, in what a forecast may get wrong. 0 if they are the same. */
int ged_strategy_distance(const ged_strategy_t *a, const ged_strategy_t *b);

/* Whether an error says that the model cannot be deployed in some way, and so rules out no other.
 */
static inline bool ged_refuses_strategy(ged_status_t status) {
  return ged_status_code(status) == GED_INVALID_ARGUMENT ||
         ged_status_code(status) == GED_UNIMPLEMENTED;
}

static inline bool ged_strategy_loops(const ged_strategy_t *strategy) {
  return strategy->stages > 1 || strategy->micro_batches > 1;
}
