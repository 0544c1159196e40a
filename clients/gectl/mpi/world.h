/* Connects the processes that mpirun has started (MPI_COMM_WORLD), and gives the runtime a link:
 * this process's rank, and functions to send to and receive from the others.
 *
 * MPI is optional, so there are two implementations, of which the build picks one: open_mpi.c,
 * and absent.c, which refuses with an explanation. */
#pragma once
#include "runtime/collective/link.h"

/* Starts MPI and gives the link, which lasts until ged_mpi_leave. */
GED_MUST_USE ged_status_t ged_mpi_join(const ged_link_t **out);

/* Waits for the others if `exit_status` is 0, and otherwise ends them all and this one. Does
 * nothing in a process that has not joined. */
void ged_mpi_leave(int exit_status);
