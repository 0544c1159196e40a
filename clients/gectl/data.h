/* The tensors of `gectl run`. Inputs are read from the files that --data names, or are
 * generated, so that a model can be tried and timed without any data. They are put into the
 * RunGraph request. Outputs are written from the response to the folder that --out names, as
 * NumPy files. */
#pragma once
#include "clients/gectl/model.h"

/* Reads a tensor for each of the model's inputs from --data. The shapes that neither the model nor
 * input_shape fixes are added to the invocation's input_shape, so that the compile knows them. That
 * is not done with --plan, with gears (listed sets of input sizes), or if input_shape asks for a
 * dynamic extent (-1). */
GED_MUST_USE ged_status_t ged_data_read(const ged_model_file_t *model,
                                        Ged__V1__RunGraphRequest *request);

/* Generates the inputs, with the same pseudo-random values on every machine: reals from 0 up to
 * 0.1, and integers of 0 or 1. They are thus also valid as variances, masks and indices. Dynamic
 * extents come from input_shape or the first gear. */
GED_MUST_USE ged_status_t ged_data_generate(ged_invocation_t *invocation,
                                            const Ged__V1__PlanSummary *plan,
                                            Ged__V1__RunGraphRequest *request);

/* Generates, in the same way, the batch that every step takes from the plan's input queues. */
GED_MUST_USE ged_status_t ged_data_generate_batch(ged_invocation_t *invocation,
                                                  const Ged__V1__PlanSummary *plan,
                                                  Ged__V1__RunGraphRequest *request);

/* Generates, in the same way, the first value of one of the plan's variables. The global step (the
 * variable that counts steps) is 0. */
GED_MUST_USE ged_status_t ged_data_generate_variable(const Ged__V1__PlanSummary *plan, size_t index,
                                                     ged_arena_t *arena, Ged__V1__Tensor **out);

/* Writes output_N.npy to a folder that exists. */
GED_MUST_USE ged_status_t ged_data_write(const Ged__V1__RunGraphResponse *response,
                                         const char *folder, ged_arena_t *arena);
