/* One rank's collectives with ranks in other processes. They give the very bits that ranks in one
 * process get. */
#pragma once
#include "runtime/host/collective.h"
#include "runtime/link.h"

typedef struct ged_courier ged_courier_t;

ged_courier_t *ged_courier_create(const ged_link_t *link, uint32_t replicas, ged_budget_t *budget);
void ged_courier_destroy(ged_courier_t *courier); /* Accepts NULL. */

/* Carries out a checked collective, and blocks until it is done. */
GED_MUST_USE ged_status_t ged_courier_run(ged_courier_t *courier, const ged_party_t *party);
