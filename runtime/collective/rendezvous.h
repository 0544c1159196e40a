/* The side of a communicator (communicator.h) that back ends use: how a rank waits for the others
 * in a collective.
 *
 * A rank enters with its operands, is released once the collective has run or the communicator is
 * aborted, and then leaves. Entering does not wait for the others, so a back end can use the thread
 * for other work, and asks later whether the rank is released. A rank is in one collective at a
 * time. */
#pragma once
#include "runtime/device/backend.h"

/* Enters a collective. The last rank to do so has the back end run it, on up to `threads` threads.
 * The others return at once, and their operands stay in use until they are released. Where the
 * others are in other processes, this blocks until it is done. */
void ged_communicator_enter(ged_communicator_t *communicator, uint32_t rank,
                            const ged_party_t *party, int threads);

/* The first says whether a rank is released. The rank then calls the second, which gives the
 * collective's status. Neither takes a lock. */
bool ged_communicator_released(const ged_communicator_t *communicator, uint32_t rank);
GED_MUST_USE ged_status_t ged_communicator_leave(const ged_communicator_t *communicator,
                                                 uint32_t rank);

/* What the op Rank gives a rank. It may be asked at any time, even within a collective. */
GED_MUST_USE ged_status_t ged_communicator_position(const ged_communicator_t *communicator,
                                                    uint32_t rank, const ged_collective_t *op,
                                                    int64_t *out);

/* What the back end's create_device_group made for the communicator. */
ged_device_group_t *ged_communicator_device_group(const ged_communicator_t *communicator);
