/* A link carries bytes between processes that each run one *rank*, one device's share of a plan
 * that is divided among several.
 *
 * The program that opens the device supplies the link; gectl, the command-line client, has one over
 * MPI. A link only sends and receives. The CPU back end builds its collectives from that
 * (runtime/host/remote_collectives.h), so the runtime links no MPI library, and sums keep their
 * order. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "core/base/status.h"

/* Bytes to send to another rank, or to receive from it. */
typedef struct {
  uint32_t peer;
  bool incoming;
  void *data;
  size_t bytes;
} ged_link_message_t;

typedef struct {
  uint32_t rank, size; /* This process's rank, and the number of ranks. */

  /* Sends and receives all the messages at once, and blocks until that is done. Those between two
   * ranks arrive in order, and one of another size than expected is an error. Calls come from any
   * thread, one at a time. Whoever owns the link ends all processes if one fails. */
  ged_status_t (*exchange)(const ged_link_message_t *messages, size_t count);
} ged_link_t;
