#pragma once
#include "ged/v1/service.pb-c.h"

/* Prints what a summary says of ranks and of swap, if anything. */
void ged_report_deployment(const Ged__V1__PlanSummary *plan);

/* On standard error. */
void ged_report_warnings(const Ged__V1__PlanSummary *plan);
