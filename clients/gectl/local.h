/* Runs a plan inside gectl's own process, with no daemon, as `gectl run --plan` and the
 * selftest's reference runs do. It uses the daemon's runtime as a library. A plan file holds no
 * weights, so the model file is needed too, and is checked to be the one that the plan was
 * compiled from. */
#pragma once
#include "clients/gectl/model.h"
#include "session/run/steps.h"

/* Reads and verifies a plan file. */
GED_MUST_USE ged_status_t ged_local_open_plan(const char *path, ged_plan_t **out);

/* Refuses a plan of another graph, or of other shapes than the invocation's input_shape. */
GED_MUST_USE ged_status_t ged_local_check(const ged_plan_t *plan, const ged_model_file_t *model);

/* Loads a plan with its weights and generated variables (data.h), and runs all the steps that
 * `steps` asks for. `link` connects the processes under mpirun (launch.h), and is otherwise
 * NULL. */
GED_MUST_USE ged_status_t ged_local_run(ged_invocation_t *invocation, ged_plan_t *plan,
                                        const ged_file_t *weights, const ged_link_t *link,
                                        ged_steps_t *steps);
