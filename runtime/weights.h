/* Fills a frame's weights, from the plan's constants and by its load program. */
#pragma once
#include "runtime/program.h"

/* `weights` is as for ged_model_load. The frame goes on using `arena`. */
GED_MUST_USE ged_status_t ged_weights_load(ged_frame_t *frame, ged_context_t *context,
                                           const void *const *weights, const ged_cancel_t *cancel,
                                           ged_arena_t *arena);
