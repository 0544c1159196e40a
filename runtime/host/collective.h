/* The CPU back end's collectives among ranks of one process.
 *
 * Once all ranks have entered a collective, their operands are all in the host's memory, so one
 * caller reads each rank's input and writes each rank's output directly. Sums are taken in the
 * order of the ranks, so that every rank and every run gets the same bits. remote_collectives.h
 * uses the same copies and sums between processes. */
#pragma once
#include "runtime/collective/collective.h"

/* `to` and `from` each hold some rows of the collective's tensor. Copies the rows that they have in
 * common. */
void ged_rows_copy(const ged_collective_t *collective, void *to, ged_rows_t to_rows,
                   const void *from, ged_rows_t from_rows);

/* Sums `count` elements from `first` on of each party's input, in order. A party is one rank's call
 * of the collective. `out` may be where one of the inputs has those elements. */
void ged_collective_sum(const ged_party_t *parties, size_t party_count, int64_t first,
                        int64_t count, void *out);

/* As ged_backend_t's run_collective. */
GED_MUST_USE ged_status_t ged_collective_run_locally(const ged_party_t *parties, uint32_t count,
                                                     int threads);
