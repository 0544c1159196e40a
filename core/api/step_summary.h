/* Says where a plan's modelled step goes, for its summary: into compute, exposed traffic and
 * bubble, on each stage of a pipeline and over time, and how much it gets done in a second. */
#pragma once
#include "core/base/arena.h"
#include "ged/v1/service.pb-c.h"

/* Sets an estimate's times, rates and stages, in `arena`. They stay 0 and empty if the step depends
 * on a run's shapes or data. */
void ged_summarize_step(const Ged__V1__Plan *whole, ged_arena_t *arena,
                        Ged__V1__Estimate *estimate);
