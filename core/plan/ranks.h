/* Reads one rank's plan out of a plan for several devices. A *rank* is one of those devices, and a
 * *program* is a list of tasks (plan.h).
 *
 * Ranks that run the same programs, such as the replicas of a pipeline stage, form a rank class,
 * and the plan stores those programs once for the class. The programs of all classes lie in one
 * list. This header gives a class's view of that, so that code written for one device can work
 * on it. */
#pragma once
#include "ged/v1/plan.pb-c.h"

/* The plan of one class. It looks like a plan for a single device, except that it has
 * collectives. It points into `whole`. The class's range of programs is not checked. */
static inline Ged__V1__Plan ged_class_plan(const Ged__V1__Plan *whole, size_t rank_class) {
  const Ged__V1__RankClass *message = whole->deployment->classes[rank_class];
  Ged__V1__Plan plan = *message->plan;
  plan.programs = whole->programs + message->first_program;
  plan.n_programs = message->program_count;
  return plan;
}
