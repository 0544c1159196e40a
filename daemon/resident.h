/* Keeps the process's resident memory within the memory budget, although libraries allocate
 * outside it.
 *
 * What ged allocates is reserved in the budget first, but what libraries hold for it is not:
 * gRPC's and SQLite's buffers, threads' stacks, the pages that malloc keeps. A thread compares
 * resident memory with the budget's count. When more is resident than counted, it has malloc
 * give back its free pages, and charges what remains beyond a small allowance to the budget. */
#pragma once
#include "core/base/budget.h"

typedef struct ged_resident_monitor ged_resident_monitor_t;

/* Limits the number of malloc's arenas and the free memory at the end of each, which malloc_trim
 * cannot give back. Call it before there is a second thread. */
void ged_configure_malloc(void);

/* Starts the thread. What is resident now is the baseline, and is never charged. */
GED_MUST_USE ged_status_t ged_resident_monitor_start(ged_budget_t *budget,
                                                     ged_resident_monitor_t **out);
void ged_resident_monitor_stop(ged_resident_monitor_t *monitor); /* Accepts NULL. */
