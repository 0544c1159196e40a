/* Schedules a run of a session's graph on the worker threads.
 *
 * A run is one call's request to execute the graph; each execution is a step. A run may be many
 * steps, so it is done in time slices of about GED_SLICE_NS (steps.h), between which it holds no
 * worker and no lock, and other calls get their turn. For a slice it locks its graph's model (the
 * plan as loaded on the device), which the first run loads, and then the session's variables, if it
 * uses any. In a group of ranks, a run with collectives first waits for the other members' runs
 * (barrier.h). Only the event loop calls these functions, and it makes the callbacks. */
#pragma once
#include "session/run/loop_io.h"
#include "session/state/session.h"
#include "session/state/versions.h"

typedef struct ged_run ged_run_t;

typedef struct {
  void (*on_done)(void *context, ged_status_t status); /* Owns the status. */
  void (*on_step)(void *context);                      /* Once for each ged_run_watch. */
  void *context;
  ged_version_claim_t claim; /* The variables' expected version. Checked before the first step. */
} ged_run_owner_t;

/* Starts a run. It takes over `steps`, whose inputs have all arrived, and `loop_io`, which is NULL
 * unless the run is a training loop (loop_io.h). on_done may be called before this returns; *out is
 * set by then. */
void ged_run_start(ged_held_graph_t *graph, ged_steps_t *steps, ged_loop_io_t *loop_io,
                   const ged_run_owner_t *owner, ged_run_t **out);

/* Says that the loop I/O has changed, as when a batch has come, so a waiting run may go on. on_done
 * may be called before this returns. */
void ged_run_resume(ged_run_t *run);

/* Asks for on_step after a training loop's next step. Look at the loop I/O after this call, not
 * before. */
void ged_run_watch(ged_run_t *run);

/* The version of the session's variables after the run's latest slice. */
uint64_t ged_run_version(const ged_run_t *run);

/* Has a worker free steps and loop I/O that were never given to ged_run_start. Accepts NULLs. */
void ged_dispose_steps(ged_dispatcher_t *dispatcher, ged_steps_t *steps, ged_loop_io_t *loop_io);

/* Stops the run if it has not ended, and frees it with what it took over. No callback follows. */
void ged_run_close(ged_run_t *run);
