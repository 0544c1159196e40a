/* A loaded plan for one device: all of an ordinary model, or one rank of a deployed one. */
#pragma once
#include "runtime/exec/instances.h"
#include "runtime/exec/staging.h"
#include "runtime/exec/transaction.h"
#include "runtime/exec/weights.h"

/* One of the plan's programs, other than the load program. */
typedef struct {
  const Ged__V1__Program *message;
  const Ged__V1__Task *control; /* Or NULL. */
  ged_template_t *template;     /* If it is open. */
  ged_program_t prepared;       /* If it is not. */
  size_t span_count;            /* Its kernels and traces. */
  uint64_t timed_in;            /* The latest step that has spans of it. */
  bool ends_step;               /* See ged_program_ends_step. */
} ged_routine_t;

typedef struct ged_rank ged_rank_t;

typedef enum { GED_RANK_ENDED, GED_RANK_RUNS, GED_RANK_AWAITS_VOTE } ged_rank_state_t;

/* How far a rank has come in a loop. */
typedef struct {
  ged_rank_t *rank;
  ged_context_t *context;
  const ged_loop_t *loop;
  ged_rank_state_t state;
  ged_status_t status;    /* Once it has ended. Whoever started it owns this. */
  ged_routine_t *routine; /* The one that is being submitted or was submitted last, or NULL. */
  bool begun, went_back;
  bool submitting; /* The routine has more to submit. */
  bool has_range;  /* Its next range has been prepared. */
  bool awaits_vote;
  ged_vote_t vote; /* What it has learnt by waiting. */
  size_t moves_made;
  ged_program_t *program; /* The routine's, once it has started. */
  ged_task_range_t range; /* Of that: the latest, or the next. */
  ged_span_t *spans;      /* Of that, or NULL. */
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
  ged_staging_t *staging; /* NULL if the host can address the device's memory. */
  ged_preparer_t preparer;
  ged_instances_t instances;
  ged_routine_t *routines; /* By program number. */
  size_t routine_count;
  const void **feeds;
  ged_span_t *spans; /* NULL until a run is timed. */
  uint64_t step;     /* Counts from 1, through all runs. */
  uint32_t gear;
  bool assigns;
  bool transacts; /* It assigns, or another rank of its plan does. */
  bool deployed;  /* So the verifier has matched its collectives with the other ranks'. */
  bool torn;      /* See ged_model_take_torn. */
  ged_transaction_t transaction;
  bool iterates;     /* A program may run twice in a step. */
  size_t task_count; /* The most of any program. */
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

/* executor.c: a rank's loop, in the parts that runtime/exec/coordinator.h puts together. This one
 * starts the context, and does not wait for other ranks. */
void ged_rank_start(ged_rank_t *rank, ged_context_t *context, const ged_loop_t *loop,
                    ged_progress_t *out);

/* Takes over the status that the context ended with. It may start the context again, and otherwise
 * changes the progress's state. */
void ged_rank_continue(ged_progress_t *progress, ged_status_t status);

/* For a rank that awaits a vote: starts the context again, unless the vote is still pending. */
bool ged_rank_poll_vote(ged_progress_t *progress);
