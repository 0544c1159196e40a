/* Prints the part of a plan's report that says how it is spread over hardware: its ranks, if it
 * is for several devices, and what it swaps out to host memory. All of it comes from the plan's
 * summary, so `compile`, `run` and `inspect` show the same rows. */
#pragma once
#include "ged/v1/service.pb-c.h"

/* Prints one row: the mesh, the stages, the micro-batches and the level of shard. */
void ged_report_strategy(const Ged__V1__DeploymentSummary *deployment);

/* Prints that row and the rest. Prints nothing for a plan on one device that swaps nothing. */
void ged_report_deployment(const Ged__V1__PlanSummary *plan);

/* Prints the compiler's warnings, on standard error. */
void ged_report_warnings(const Ged__V1__PlanSummary *plan);
