/* Gives a plan the figures that only its graph can tell: what the fullest device's memory is for,
 * and how many samples and tokens a step takes. A plan's summary reports them. The passes use up
 * their graph, so it is surveyed before them. */
#pragma once
#include "core/ir/graph.h"
#include "core/target/options.h"
#include "ged/v1/plan.pb-c.h"

typedef struct {
  ged_map_t uses; /* From ged_find_tensor_roles. Empty for a graph that assigns no variable. */
  uint64_t samples, tokens;
} ged_step_survey_t;

/* Of an imported graph. The result lies in `scratch`. */
ged_step_survey_t ged_survey_step(ged_graph_t *root, const ged_options_t *options,
                                  ged_arena_t *scratch);

/* Sets the memory, samples and tokens of a whole plan, which lies in `arena`. */
void ged_add_step_figures(const ged_step_survey_t *survey, const ged_options_t *options,
                          ged_arena_t *scratch, ged_arena_t *arena, Ged__V1__Plan *whole);
