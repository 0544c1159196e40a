/* Joins the plans of several devices into the one plan that a client sees.
 *
 * Devices that run the same tasks form a *rank class* (passes/distribute/deploy.h), and each class
 * was compiled and linked to a plan of its own. The joined plan has the inputs and variables at
 * their whole sizes, as the user's graph does. Its Deployment message says which class and which
 * rows of the batch each rank has, with each class's memory and modelled times. */
#pragma once
#include "ged/v1/plan.pb-c.h"
#include "passes/distribute/deploy.h"

/* Returns the joined plan. `plans` has one for each class; they are changed, and must not be used
 * again. The result lies in `arena`, and borrows from them and from the deployment. */
Ged__V1__Plan *ged_join_ranks(const ged_deployment_t *deployment, Ged__V1__Plan *const *plans,
                              const ged_options_t *options, ged_arena_t *arena);
