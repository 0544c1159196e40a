/* A communicator: a set of ranks whose collectives meet, as in MPI or NCCL. A loaded plan that is
 * divided among several devices has its own, and a group of sessions that train together has one
 * for all its members. Thread-safe.
 *
 * Each rank's collectives are matched, in the order in which it issues them, with those of the
 * other ranks in the group that each names (core/ir/mesh.h). Ranks of different groups do not wait
 * for one another, and ranks that differ get an error instead of a hang. Sums are taken in the
 * order of the ranks, in f32 for 16-bit floats, and every rank gets the same bits. A rank that
 * waits for others holds none of the device's threads. The ranks also vote here on committing a
 * *step*, one run of a plan, so that all change their variables or none does
 * (runtime/exec/transaction.h). This header is for the owner and the executor; back ends use
 * rendezvous.h. */
#pragma once
#include "runtime/collective/collective.h"
#include "runtime/device/device.h"

typedef struct ged_communicator ged_communicator_t;

/* Rank r is replica r % replicas of stage r / replicas. Both counts are at least 1. */
ged_communicator_t *ged_communicator_create(ged_device_t *device, uint32_t stages,
                                            uint32_t replicas);
void ged_communicator_destroy(ged_communicator_t *communicator); /* No rank runs. Accepts NULL. */

/* Breaks the communicator: every collective that waits, and every later one, fails with the first
 * reason given. It takes over `reason`, and does not block. A rank that fails within a step does
 * this itself, and so do collectives that differ in op or size. Nothing else ends a wait, not even
 * a cancellation.
 */
void ged_communicator_abort(ged_communicator_t *communicator, ged_status_t reason);

/* A copy of the reason for which the communicator was aborted, or GED_OK if it was not. */
GED_MUST_USE ged_status_t ged_communicator_check(ged_communicator_t *communicator);

/* Casts a rank's vote to commit a step that assigns to variables. A rank votes once nothing more in
 * its step can fail. `collectives` describes those of the step, and must be equal within each
 * group. It is in use until the vote has passed or been lost, and is NULL if the verifier has
 * matched them. */
void ged_communicator_vote(ged_communicator_t *communicator, uint32_t rank,
                           const ged_digests_t *collectives);

typedef enum {
  GED_VOTE_PENDING,
  GED_VOTE_PASSED, /* All have voted. This is reported once, even after an abort. */
  GED_VOTE_NEEDED, /* The vote cannot pass until the rank has been through its next collective. */
  GED_VOTE_LOST,   /* The communicator is broken. */
} ged_vote_t;

/* How a rank's vote stands. It does not block. */
ged_vote_t ged_communicator_poll_vote(ged_communicator_t *communicator, uint32_t rank);

/* Has a rank that has voted wait until its vote is no longer pending. This does not block: the rank
 * then submits a ged_task_range_t with `awaits_vote` set, and its back end waits as in a
 * collective. */
void ged_communicator_await_vote(ged_communicator_t *communicator, uint32_t rank);

/* The failure of a rank that is needed in a collective, and has none left in its step. */
ged_status_t ged_too_few_collectives(uint32_t rank);

/* Makes an aborted communicator usable again, while no rank runs. */
void ged_communicator_reset(ged_communicator_t *communicator);
