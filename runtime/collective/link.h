/* What carries bytes between processes that each run one rank of a deployed plan, such as MPI. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "core/base/status.h"

typedef struct {
  uint32_t peer;
  bool incoming;
  void *data;
  size_t bytes;
} ged_parcel_t;

typedef struct {
  uint32_t rank, size;

  /* Sends and receives all the parcels at once, and blocks until that is done. Those between two
   * ranks arrive in order, and one of another size than expected is an error. Calls come from any
   * thread, one at a time. Whoever owns the link ends all processes if one fails. */
  ged_status_t (*exchange)(const ged_parcel_t *parcels, size_t count);
} ged_link_t;
