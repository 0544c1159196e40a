#include "clients/gectl/mpi/world.h"

ged_status_t ged_mpi_join(const ged_link_t **out) {
  *out = NULL;
  return ged_error(GED_UNIMPLEMENTED, "this gectl was built without MPI, so it cannot run under "
                                      "mpirun: install libopenmpi-dev and build it again");
}

void ged_mpi_leave(int exit_status) { (void)exit_status; }
