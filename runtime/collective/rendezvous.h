/* A communicator, as back ends use it. A rank is in one collective at a time. */
#pragma once
#include "runtime/device/backend.h"

/* Whoever completes a meeting has the back end carry it out, on up to `threads` threads. The others
 * return at once, and their operands stay in use until they are released. Where the others are in
 * other processes, this blocks until it is done. */
void ged_communicator_enter(ged_communicator_t *communicator, uint32_t rank,
                            const ged_party_t *party, int threads);

/* These two take no lock. A rank leaves once it is released, and learns whether it failed. */
bool ged_communicator_released(const ged_communicator_t *communicator, uint32_t rank);
GED_MUST_USE ged_status_t ged_communicator_leave(const ged_communicator_t *communicator,
                                                 uint32_t rank);

ged_device_group_t *ged_communicator_device_group(const ged_communicator_t *communicator);
