/* A run's tensors: inputs from --data or at random, and outputs to --out. */
#pragma once
#include "clients/gectl/model.h"

/* Reads an input for each of the model's from --data. Unless there is a plan, a gear or a -1, it
 * adds to the invocation's input_shape the shapes that neither that nor the model gives. */
GED_MUST_USE ged_status_t ged_data_read(const ged_model_file_t *model,
                                        Ged__V1__RunGraphRequest *request);

/* The same values on every machine: reals from 0 up to 0.1, and integers of 0 or 1. They are thus
 * also valid as variances, masks and indices. Open extents come from input_shape or the first gear.
 */
GED_MUST_USE ged_status_t ged_data_invent(ged_invocation_t *invocation,
                                          const Ged__V1__PlanSummary *plan,
                                          Ged__V1__RunGraphRequest *request);

/* The same for the batch that every step takes from the plan's queues. */
GED_MUST_USE ged_status_t ged_data_invent_batch(ged_invocation_t *invocation,
                                                const Ged__V1__PlanSummary *plan,
                                                Ged__V1__RunGraphRequest *request);

/* The same for one of the plan's variables. The global step is 0. */
GED_MUST_USE ged_status_t ged_data_invent_variable(const Ged__V1__PlanSummary *plan, size_t index,
                                                   ged_arena_t *arena, Ged__V1__Tensor **out);

/* Writes output_N.npy to a folder that exists. */
GED_MUST_USE ged_status_t ged_data_write(const Ged__V1__RunGraphResponse *response,
                                         const char *folder, ged_arena_t *arena);
