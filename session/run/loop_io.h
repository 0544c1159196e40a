/* The infeed and outfeed of a training loop that runs on the device (the RunLoop call).
 *
 * The client streams batches in and gets each step's results back, while steps run without
 * waiting for a round trip. This module buffers both directions: a bounded ring of batches for
 * each input queue of the graph, and one ring of results. A full ring holds the producer back.
 * Each ring has one thread at a time at either end, and takes no lock. */
#pragma once
#include "session/run/steps.h"

typedef struct ged_loop_io ged_loop_io_t;

/* Checks the queues that the client declares against the plan, which must outlast every use. */
GED_MUST_USE ged_status_t ged_loop_io_create(const ged_plan_t *plan,
                                             const Ged__V1__LoopStart *start, ged_budget_t *budget,
                                             ged_loop_io_t **out);
void ged_loop_io_destroy(ged_loop_io_t *loop_io); /* Accepts NULL. */
/* How many batches each queue's ring holds. */
size_t ged_loop_io_capacity(const ged_loop_io_t *loop_io);

/* The client's end, for batches. A chunk is a message with some of the bytes for one queue. */

/* Takes as many of a chunk's bytes as its queue has room for, and removes them from the chunk. */
GED_MUST_USE ged_status_t ged_loop_io_feed(ged_loop_io_t *loop_io, Ged__V1__QueueChunk *chunk);

/* For a chunk that did not fit: whether there is room by now. It is an error if there never will
 * be, because the next step waits for another queue. */
GED_MUST_USE ged_status_t ged_loop_io_has_room(const ged_loop_io_t *loop_io,
                                               const Ged__V1__QueueChunk *chunk, bool *out);

/* Says that no more batches will come. Fails if one has only partly arrived. */
GED_MUST_USE ged_status_t ged_loop_io_end_data(ged_loop_io_t *loop_io);

/* Stops the training loop: no further step starts. */
void ged_loop_io_stop(ged_loop_io_t *loop_io);
bool ged_loop_io_stopped(const ged_loop_io_t *loop_io);

/* The client's end, for results. */

/* Gives the next message's worth of results: those of several steps, or a piece of a large one.
 * *out stays valid until it is consumed. False if there is none. */
bool ged_loop_io_peek(ged_loop_io_t *loop_io, Ged__V1__StepResults *out);
void ged_loop_io_consume(ged_loop_io_t *loop_io, const Ged__V1__StepResults *results);
uint64_t ged_loop_io_steps(const ged_loop_io_t *loop_io); /* How many have finished. */

/* The device's end. */

typedef enum {
  GED_LOOP_IO_READY,   /* For a step. */
  GED_LOOP_IO_WAITING, /* For the client. */
  GED_LOOP_IO_OVER,    /* Stopped, or out of data. */
} ged_loop_io_state_t;

ged_loop_io_state_t ged_loop_io_state(const ged_loop_io_t *loop_io);

/* How many more steps can begin: they have their batches, and room for their results. */
uint64_t ged_loop_io_runnable_steps(const ged_loop_io_t *loop_io);

/* The before_step and after_step of ged_step_hooks_t (steps.h), for a step that can begin. The
 * first gives the step its batches, and the second queues its results. */
void ged_loop_io_begin_step(ged_loop_io_t *loop_io, const void **feeds, ged_type_t *types);
GED_MUST_USE ged_status_t ged_loop_io_end_step(ged_loop_io_t *loop_io, const ged_model_t *model,
                                               const Ged__V1__StepProfile *profile);

/* Between those two: makes room for the results of the step that began last. */
GED_MUST_USE ged_status_t ged_loop_io_reserve_result(ged_loop_io_t *loop_io, size_t output_bytes);
