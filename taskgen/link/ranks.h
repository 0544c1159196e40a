/* Joins the plans of a deployment's classes into one. */
#pragma once
#include "ged/v1/plan.pb-c.h"
#include "passes/distribute/deploy.h"

/* `plans` has one for each class. Takes them to pieces; *out lies in `arena`, and borrows from them
 * and from the deployment. */
Ged__V1__Plan *ged_join_ranks(const ged_deployment_t *deployment, Ged__V1__Plan *const *plans,
                              const ged_options_t *options, ged_arena_t *arena);
