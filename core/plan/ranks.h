/* The ranks of a plan that is deployed over several devices. */
#pragma once
#include "ged/v1/plan.pb-c.h"

/* A class's plan with its programs: one for a single device, but for its collectives. It borrows
 * from `whole`, in which the class's programs must lie. */
static inline Ged__V1__Plan ged_class_plan(const Ged__V1__Plan *whole, size_t rank_class) {
  const Ged__V1__RankClass *message = whole->deployment->classes[rank_class];
  Ged__V1__Plan plan = *message->plan;
  plan.programs = whole->programs + message->first_program;
  plan.n_programs = message->program_count;
  return plan;
}
