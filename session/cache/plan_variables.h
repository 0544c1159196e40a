/* Checks that a plan from Redis or the state folder touches only the variables that its graph
 * names. The verifier shows that a plan is safe to run, but not that it belongs to this graph;
 * without this check, a substituted plan could read or overwrite a session's other variables. */
#pragma once
#include "core/import/onnx/onnx.h"
#include "core/plan/plan.h"

/* GED_DATA_LOSS if the plan has a variable that the skeleton (the graph as ONNX, without its
 * weights' values) does not name, or assigns to one where the skeleton assigns to none. The global
 * step (the variable that counts training steps) is allowed for any graph that assigns. */
GED_MUST_USE ged_status_t ged_check_plan_variables(const void *skeleton, size_t size,
                                                   const ged_plan_t *plan, ged_budget_t *budget);
