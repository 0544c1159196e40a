/* Runs training steps for all the members of a *group*, which are sessions that train as the ranks
 * of one model. Once their runs have met at the barrier (barrier.h), one job on a worker thread
 * takes them through a *time slice*: the steps that start within about GED_SLICE_NS, after which
 * other work gets a turn.
 *
 * A step's collectives need every rank, so all must take the same number of steps, although their
 * runs may ask for different numbers and have different numbers of batches in hand. The first rank
 * to come to a step decides for all whether the slice has room for it. One worker drives all the
 * ranks, through ged_models_loop. */
#pragma once
#include "session/run/barrier.h"

/* Called on the event loop after the slice. It must free each rank's status, but not the array.
 * `stepped` says whether any step began. */
typedef void ged_lockstep_done_fn(ged_group_t *group, ged_status_t *statuses, bool stepped);

/* Queues the job. Every member's run must have called ged_participant_arrive, and must not leave
 * until `done` has been called. */
void ged_lockstep_submit(ged_group_t *group, ged_lockstep_done_fn *done);
