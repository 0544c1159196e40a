/* Reads one rank's plan out of a plan for several devices. A *rank* is one of those devices, and a
 * *program* is a list of tasks (plan.h).
 *
 * Ranks that run the same programs, such as the replicas of a pipeline stage, form a rank class,
 * and the plan stores those programs once for the class. The programs of all classes lie in one
 * list. This header gives a class's view of that, so that code written for one device can work
 * on it. */
#pragma once
#include "core/ir/mesh.h"
#include "ged/v1/plan.pb-c.h"

/* The mesh of each stage. Its data axis is right only once the verifier has passed the plan. */
static inline ged_mesh_t ged_deployment_mesh(const Ged__V1__Deployment *deployment) {
  ged_mesh_t mesh = {{ged_max(deployment->tensor_parallel, 1),
                      ged_max(deployment->context_parallel, 1),
                      ged_max(deployment->expert_parallel, 1), deployment->replicas}};
  for (int axis = 0; axis < GED_AXIS_DATA; axis++) mesh.sizes[GED_AXIS_DATA] /= mesh.sizes[axis];
  return mesh;
}

/* The plan of one class. It looks like a plan for a single device, except that it has
 * collectives. It points into `whole`. The class's range of programs is not checked. */
static inline Ged__V1__Plan ged_class_plan(const Ged__V1__Plan *whole, size_t rank_class) {
  const Ged__V1__RankClass *message = whole->deployment->classes[rank_class];
  Ged__V1__Plan plan = *message->plan;
  plan.programs = whole->programs + message->first_program;
  plan.n_programs = message->program_count;
  return plan;
}
