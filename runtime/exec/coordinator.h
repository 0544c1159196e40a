/* Drives the loops of any number of ranks from one thread: a model alone, the ranks of a deployed
 * plan, and the models of a group all run through this.
 *
 * Each rank has a context, whose back end runs it and waits in its collectives and votes. The
 * context ends whenever the rank needs something that a device's thread must not wait for: memory,
 * or a program for new shapes. The coordinating thread then sees to that, and starts the context
 * again. So a rank that waits holds no thread, and ranks whose collectives do not match get an
 * error in place of a deadlock. */
#pragma once
#include "runtime/exec/rank.h"

/* The caller owns both arrays, and starts each rank with ged_rank_start. */
typedef struct {
  ged_progress_t *runs;     /* Zeroed before a rank's first start. */
  ged_context_t **contexts; /* All of one back end. */
  size_t count;
} ged_coordinator_t;

/* Returns when each rank has ended its loop, or waits for one that has. A rank that fails aborts
 * its communicator, which ends the others. */
void ged_coordinator_advance(const ged_coordinator_t *coordinator);

/* Advances until all ranks have ended. Those that wait for one which has ended fail. */
void ged_coordinator_finish(const ged_coordinator_t *coordinator);
