/* A loaded plan for one device: all of an ordinary model, or one rank of a deployed one. */
#pragma once
#include "runtime/ferry.h"
#include "runtime/instances.h"
#include "runtime/weights.h"

/* One of the plan's programs, other than the load program. */
typedef struct {
  const Ged__V1__Program *message;
  const Ged__V1__Task *control; /* Or NULL. */
  ged_template_t *template;     /* If it is open. */
  ged_program_t prepared;       /* If it is not. */
  size_t span_count;            /* Its kernels and traces. */
  uint64_t timed_in;            /* The latest step that has spans of it. */
} ged_routine_t;

typedef struct ged_rank ged_rank_t;

/* A call of ged_rank_loop, as far as it has come. */
typedef struct {
  ged_rank_t *rank;
  ged_context_t *context;
  const ged_loop_t *loop;
  const ged_cancel_t *task_cancel; /* NULL if a step must not be left half done. */
  ged_routine_t *routine;          /* The one that is starting or was issued last, or NULL. */
  bool begun, starting, went_back;
  size_t moves_made;
  ged_program_t *program; /* The routine's, once it has started. */
  size_t span_count, repeated_spans;
  uint64_t steps; /* That have ended or, until the run is over, are queued to their ends. */
} ged_progress_t;

struct ged_rank {
  ged_communicator_t *communicator; /* Or NULL. */
  uint32_t number;
  bool borrows; /* Its weights are another rank's. */
  ged_load_progress_t load_progress;
  size_t routines_prepared;
  ged_arena_t memory;
  ged_frame_t frame;
  ged_ferry_t *ferry; /* Only on an accelerator. */
  ged_preparer_t preparer;
  ged_instances_t instances;
  ged_routine_t *routines; /* By program number. */
  size_t routine_count;
  const void **feeds;
  ged_span_t *spans; /* NULL until a run is timed. */
  uint64_t step;     /* Counts from 1, through all runs. */
  uint32_t gear;
  bool assigns;
  bool iterates; /* A program may run twice in a step. */

  /* The most of any program. */
  uint32_t stream_count, event_count;
  size_t task_count;
};

/* How a rank stands to the others on its device. */
typedef struct {
  uint32_t abreast;         /* How many of them work at once, with this one. */
  const ged_rank_t *lender; /* One of the same plan whose weights it shares, or NULL. */
} ged_company_t;

/* As ged_model_load. The plan and the lender must outlive the rank. */
GED_MUST_USE ged_status_t ged_rank_load(ged_context_t *context, const Ged__V1__Plan *plan,
                                        const void *const *weights, const ged_company_t *company,
                                        const ged_cancel_t *cancel, ged_rank_t **out);

/* As ged_model_resume_load, for a plan that passes ged_weights_can_stream. */
GED_MUST_USE ged_status_t ged_rank_resume_load(ged_context_t *context, const Ged__V1__Plan *plan,
                                               const void *const *weights, ged_blob_t **blobs,
                                               const ged_cancel_t *cancel, ged_rank_t **rank);
void ged_rank_destroy(ged_rank_t *rank); /* Accepts NULL. */

/* As ged_model_loop, for a loop that has what the plan needs. */
GED_MUST_USE ged_status_t ged_rank_loop(ged_rank_t *rank, ged_context_t *context,
                                        const ged_loop_t *loop, uint64_t *out_steps);

/* The same in parts, so that one thread can run many ranks. This starts the context. */
void ged_rank_start(ged_rank_t *rank, ged_context_t *context, const ged_loop_t *loop,
                    ged_progress_t *out);

/* Takes what the context ended with. True if it has been started again. If not, the loop is over,
 * and *status says how. */
bool ged_rank_continue(ged_progress_t *progress, ged_status_t *status);
