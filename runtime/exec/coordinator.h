/* Drives the loops of any number of ranks from one thread: a model alone, the ranks of a plan for
 * several devices, and a group of models that train together all run through this. A *rank* is a
 * plan loaded on one device (rank.h), and its *loop* is a series of runs of that plan (model.h).
 *
 * Each rank has a context (runtime/device/device.h), whose back end runs it, and waits in its
 * collectives and in the votes on committing each run (transaction.h). The context ends whenever
 * the rank needs something that a device's thread must not wait for: memory, or a program for new
 * shapes. The coordinating thread then sees to that, and starts the context again. So a rank that
 * waits holds no thread, and ranks whose collectives do not match get an error in place of a
 * deadlock. */
#pragma once
#include "runtime/exec/rank.h"

/* The ranks to drive. The caller owns both arrays, and starts each rank with ged_rank_start. */
typedef struct {
  ged_progress_t *runs;     /* Zeroed before a rank's first start. */
  ged_context_t **contexts; /* All of one back end. */
  size_t count;
} ged_coordinator_t;

/* Drives the ranks until each has either ended its loop or is waiting for a rank that has. A rank
 * that fails aborts its communicator, which ends the others. */
void ged_coordinator_advance(const ged_coordinator_t *coordinator);

/* Advances until all ranks have ended. A rank that waits for one which has ended fails. */
void ged_coordinator_finish(const ged_coordinator_t *coordinator);
