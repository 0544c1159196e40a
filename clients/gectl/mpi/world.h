/* The processes that mpirun has started. open_mpi.c is this in a build with MPI, and absent.c in
 * one without. */
#pragma once
#include "runtime/collective/link.h"

/* The link lasts until ged_mpi_leave. */
GED_MUST_USE ged_status_t ged_mpi_join(const ged_link_t **out);

/* Waits for the others if `exit_status` is 0, and otherwise ends them all and this one. Does
 * nothing in a process that has not joined. */
void ged_mpi_leave(int exit_status);
