/* `gectl run --plan` under mpirun, where each process runs one rank of a plan for several
 * devices.
 *
 * This module detects the launcher, connects the processes (mpi/world.h) and gives the runtime a
 * link, over which the plan's collectives travel. Processes on different machines may have been
 * given different files, so they first compare what they are about to run. */
#pragma once
#include "clients/gectl/arguments.h"
#include "ged/v1/service.pb-c.h"
#include "runtime/runtime.h"

/* Refuses `gectl run` without --plan in several processes, each of which would only repeat the same
 * run. */
GED_MUST_USE ged_status_t ged_launch_check(const ged_invocation_t *invocation);

/* Joins the other processes, and checks that there is one for each rank and that all have the same
 * plan, weights and request. *out is NULL if this process is to run the plan alone. Unless the
 * invocation says how many threads to use, they become this process's share of the machine. */
GED_MUST_USE ged_status_t ged_launch_join(ged_invocation_t *invocation, const ged_plan_t *plan,
                                          const ged_file_t *weights,
                                          const Ged__V1__RunGraphRequest *request,
                                          const ged_link_t **out);

/* Brings the outputs to rank 0's response from the rank that returns them. */
GED_MUST_USE ged_status_t ged_launch_collect(const ged_link_t *link, const Ged__V1__Plan *plan,
                                             Ged__V1__RunGraphResponse *response,
                                             ged_arena_t *arena);
