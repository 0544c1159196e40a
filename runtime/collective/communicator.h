/* Where the collectives of some ranks meet, as HCCL's communicator is. A deployed plan's model has
 * its own; this is also how separate models are joined. Thread-safe.
 *
 * Each rank's collectives are matched with the others' in the order in which it issues them. Sums
 * are taken in the order of the ranks, in f32 for 16-bit floats, and every rank gets the same bits.
 * A rank that waits for others holds none of the device's threads. */
#pragma once
#include "runtime/device/device.h"

typedef struct ged_communicator ged_communicator_t;

/* Rank r is replica r % replicas of stage r / replicas. Both counts are at least 1. */
ged_communicator_t *ged_communicator_create(ged_device_t *device, uint32_t stages,
                                            uint32_t replicas);
void ged_communicator_destroy(ged_communicator_t *communicator); /* No rank runs. Accepts NULL. */

/* Breaks it: every collective that waits, and every later one, fails with the first reason given.
 * It takes over `reason`, and does not block. A rank that fails within a step does this itself, and
 * so do collectives that differ in op or size. Nothing else ends a wait, not even a cancellation.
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
  GED_VOTE_CARRIED, /* This is said once, even if the communicator has broken since. */
  GED_VOTE_NEEDED,  /* It will not be carried unless the rank goes on to its next collective. */
  GED_VOTE_LOST,    /* The communicator is broken. */
} ged_vote_t;

/* How a rank's vote stands. It does not block. */
ged_vote_t ged_communicator_count(ged_communicator_t *communicator, uint32_t rank);

/* The failure of a rank that is needed in a collective, and has none left in its step. */
ged_status_t ged_too_few_collectives(uint32_t rank);

/* Makes it as good as new, while no rank runs. */
void ged_communicator_mend(ged_communicator_t *communicator);
