#include "runtime/exec/coordinator.h"

#include <inttypes.h>

/* The first rank that has ended its loop, or the first that has not. NULL if there is none. */
static const ged_progress_t *find(const ged_coordinator_t *coordinator, bool ended) {
  for (size_t i = 0; i < coordinator->count; i++)
    if (coordinator->runs[i].running != ended) return &coordinator->runs[i];
  return NULL;
}

void ged_coordinator_advance(const ged_coordinator_t *coordinator) {
  while (find(coordinator, false)) {
    size_t index;
    ged_status_t status = coordinator->contexts[0]->device->backend->wait(
        coordinator->contexts, coordinator->count, &index);
    if (index == coordinator->count) return;
    ged_rank_continue(&coordinator->runs[index], status);
  }
}

void ged_coordinator_finish(const ged_coordinator_t *coordinator) {
  ged_coordinator_advance(coordinator);
  const ged_progress_t *waiting = find(coordinator, false), *ended = find(coordinator, true);
  if (!waiting) return;
  ged_communicator_abort(waiting->rank->communicator,
                         ended ? ged_too_few_collectives(ended->rank->number)
                               : ged_invalid("rank %" PRIu32
                                             " waits in a collective that the others never reach",
                                             waiting->rank->number));
  ged_coordinator_advance(coordinator);
}
