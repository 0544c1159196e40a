/* What a loop's client and its device hand each other: a bounded ring of batches for each queue,
 * and one of results. Each ring has one thread at a time at either end, and takes no lock. */
#pragma once
#include "runtime/steps.h"

typedef struct ged_conveyor ged_conveyor_t;

/* Checks the queues that the client declares against the plan, which must outlast every use. */
GED_MUST_USE ged_status_t ged_conveyor_create(const ged_plan_t *plan,
                                              const Ged__V1__LoopStart *start, ged_budget_t *budget,
                                              ged_conveyor_t **out);
void ged_conveyor_destroy(ged_conveyor_t *conveyor); /* Accepts NULL. */
size_t ged_conveyor_capacity(const ged_conveyor_t *conveyor);

/* The client's end, for batches. */

/* Takes as many of a chunk's bytes as its queue has room for, and removes them from the chunk. */
GED_MUST_USE ged_status_t ged_conveyor_feed(ged_conveyor_t *conveyor, Ged__V1__QueueChunk *chunk);

/* For a chunk that did not fit: whether there is room by now. It is an error if there never will
 * be, because the next step waits for another queue. */
GED_MUST_USE ged_status_t ged_conveyor_has_room(const ged_conveyor_t *conveyor,
                                                const Ged__V1__QueueChunk *chunk, bool *out);

/* No more batches will come. Refuses a batch that is not whole. */
GED_MUST_USE ged_status_t ged_conveyor_end_data(ged_conveyor_t *conveyor);

/* No further step starts. */
void ged_conveyor_stop(ged_conveyor_t *conveyor);
bool ged_conveyor_stopped(const ged_conveyor_t *conveyor);

/* The client's end, for results. */

/* The next message's worth, which stays valid until it is consumed. False if there is none. */
bool ged_conveyor_peek(ged_conveyor_t *conveyor, Ged__V1__StepResults *out);
void ged_conveyor_consume(ged_conveyor_t *conveyor, const Ged__V1__StepResults *results);
uint64_t ged_conveyor_steps(const ged_conveyor_t *conveyor); /* How many have finished. */

/* The device's end. */

typedef enum {
  GED_CONVEYOR_READY,   /* For a step. */
  GED_CONVEYOR_WAITING, /* For the client. */
  GED_CONVEYOR_OVER,    /* Stopped, or out of data. */
} ged_conveyor_state_t;

ged_conveyor_state_t ged_conveyor_state(const ged_conveyor_t *conveyor);

/* How many more steps can begin: they have their batches, and room for their results. */
uint64_t ged_conveyor_steps_in_hand(const ged_conveyor_t *conveyor);

/* As ged_step_hooks_t's before_step and after_step, for a step that is in hand. */
void ged_conveyor_begin_step(ged_conveyor_t *conveyor, const void **feeds, ged_type_t *types);
GED_MUST_USE ged_status_t ged_conveyor_end_step(ged_conveyor_t *conveyor, const ged_model_t *model,
                                                const Ged__V1__StepProfile *profile);

/* Between those two: makes room for the results of the step that began last. */
GED_MUST_USE ged_status_t ged_conveyor_reserve_result(ged_conveyor_t *conveyor,
                                                      size_t output_bytes);
