/* Prints what the cost model says of a plan: its memory by kind, its step and where that goes, a
 * pipeline's time line, and the strategies that parallel=auto compared. */
#pragma once
#include "ged/v1/service.pb-c.h"

/* Goes on from the row "memory". */
void ged_report_memory_kinds(const Ged__V1__PlanSummary *plan);

void ged_report_estimate(const Ged__V1__PlanSummary *plan);
