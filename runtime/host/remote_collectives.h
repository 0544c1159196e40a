/* The CPU back end's collectives for a process that runs one rank, while the others are in other
 * processes.
 *
 * It takes this rank's operands, and exchanges them with the peers over a *link*, a transport such
 * as MPI (runtime/collective/link.h). It adds the terms itself, in the order of the ranks, and does
 * not use the transport's reductions. So the results have the same bits as when all ranks are in
 * one process. Its message buffers are kept between calls, and count against the budget. */
#pragma once
#include "runtime/collective/link.h"
#include "runtime/host/collective.h"

typedef struct ged_remote_collectives ged_remote_collectives_t;

ged_remote_collectives_t *ged_remote_collectives_create(const ged_link_t *link, uint32_t replicas,
                                                        ged_budget_t *budget);
void ged_remote_collectives_destroy(ged_remote_collectives_t *remote); /* Accepts NULL. */

/* Carries out this rank's side of a collective that has passed ged_collective_check, and blocks
 * until it is done. */
GED_MUST_USE ged_status_t ged_remote_collectives_run(ged_remote_collectives_t *remote,
                                                     const ged_party_t *party);
