/* One rank's collectives with ranks in other processes. They give the very bits that ranks in one
 * process get. */
#pragma once
#include "runtime/collective/link.h"
#include "runtime/host/collective.h"

typedef struct ged_remote_collectives ged_remote_collectives_t;

ged_remote_collectives_t *ged_remote_collectives_create(const ged_link_t *link, uint32_t replicas,
                                                        ged_budget_t *budget);
void ged_remote_collectives_destroy(ged_remote_collectives_t *remote); /* Accepts NULL. */

/* Carries out a checked collective, and blocks until it is done. */
GED_MUST_USE ged_status_t ged_remote_collectives_run(ged_remote_collectives_t *remote,
                                                     const ged_party_t *party);
