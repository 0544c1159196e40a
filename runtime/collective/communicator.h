/* A communicator: a set of ranks whose collectives meet, as in MPI or NCCL. A deployed plan's model
 * has its own, and a group of sessions has one for its members' models. Thread-safe.
 *
 * Each rank's collectives are matched with the others' in the order in which it issues them, and
 * ranks that differ get an error instead of a hang. Sums are taken in the order of the ranks, in
 * f32 for 16-bit floats, and every rank gets the same bits. A rank that waits for others holds none
 * of the device's threads. The ranks also vote here on committing a step. This header is for the
 * owner and the executor; back ends use rendezvous.h. */
#pragma once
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

/* A copy of that reason, or GED_OK. */
GED_MUST_USE ged_status_t ged_communicator_check(ged_communicator_t *communicator);

/* Ranks whose steps assign vote on each, so that all commit it or none does. A rank votes once
 * nothing more in its step can fail. `collectives` describes the step's, and must be equal for all.
 */
void ged_communicator_vote(ged_communicator_t *communicator, uint32_t rank, uint64_t collectives);

typedef enum {
  GED_VOTE_PENDING,
  GED_VOTE_PASSED, /* All have voted. It is said once, even after an abort. */
  GED_VOTE_NEEDED, /* It cannot pass until the rank has been through its next collective. */
  GED_VOTE_LOST,   /* The communicator is broken. */
} ged_vote_t;

/* How a rank's vote stands. It does not block. */
ged_vote_t ged_communicator_poll_vote(ged_communicator_t *communicator, uint32_t rank);

/* Has a rank that has voted wait until its vote is no longer pending. This does not block: the rank
 * then submits a range that `awaits_vote`, and its back end waits as in a collective. */
void ged_communicator_await_vote(ged_communicator_t *communicator, uint32_t rank);

/* The failure of a rank that is needed in a collective, and has none left in its step. */
ged_status_t ged_too_few_collectives(uint32_t rank);

/* Makes an aborted communicator usable again, while no rank runs. */
void ged_communicator_reset(ged_communicator_t *communicator);
