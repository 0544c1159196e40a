/* A rank: a plan loaded for one device. An ordinary model (model.h) has one, and the model of a
 * *deployed* plan, one that is divided among devices, has one for each. A *step* runs the plan
 * once, and a *loop* is a series of steps.
 *
 * Loading puts the weights on the device, prepares the kernels of each program, and allocates the
 * *frame*, the memory that the programs work in (frame.h). A program is a list of tasks that runs
 * straight through. A plan has several if it has gears (listed sets of input sizes), branches, a
 * While or sizes that depend on data, and each ends in a control task that chooses the next. The
 * executor follows those tasks, and submits the programs to a context. It is written as a state
 * machine, whose state is a ged_progress_t, since a back end calls it for one submission at a time,
 * and from a thread of its own choice. */
#pragma once
#include "runtime/exec/instances.h"
#include "runtime/exec/staging.h"
#include "runtime/exec/transaction.h"
#include "runtime/exec/weights.h"

/* One of the plan's programs, other than the one that loads the weights, as a rank holds it. */
typedef struct {
  const Ged__V1__Program *message;
  const Ged__V1__Task *control; /* The task that chooses the next program, or NULL. */
  ged_template_t *template;     /* If only a run knows its shapes: see instances.h. */
  ged_program_t prepared;       /* If its shapes are known. */
  /* How many kernels and profiling traces it has. Each gives a span, or timing. */
  size_t span_count;
  uint64_t timed_in; /* The latest step in which it was timed. */
  bool ends_step;    /* See ged_program_ends_step. */
} ged_loaded_program_t;

typedef struct ged_rank ged_rank_t;

/* How far a rank has come in a loop: the executor's state between two submissions. */
typedef struct {
  ged_rank_t *rank;
  ged_context_t *context;
  const ged_loop_t *loop;
  bool running; /* The loop has been started, and has not ended. */
  /* The loop's result, once it has ended. Whoever started the loop owns this. */
  ged_status_t status;
  bool begun; /* The variables are in place, and the counters set. */
  /* The program that is being submitted or was submitted last, or NULL. */
  ged_loaded_program_t *loaded;

  bool went_back;    /* The latest control task has started another iteration of a While. */
  bool submitting;   /* `loaded` has more to submit. */
  bool has_range;    /* Its next range of tasks has been prepared. */
  size_t moves_made; /* How many of the moves that precede the program (ged_frame_move) are done. */
  ged_program_t *program; /* `loaded` as prepared for the current shapes, once it has started. */
  ged_span_t *spans;      /* Where that program's times go, or NULL. */
  /* The step's spans so far, and how many of them are of programs that ran again in a While. The
   * latter are limited. */
  size_t span_count, repeated_spans;
  /* The steps that have ended or, until the run is over, are queued to their ends. */
  uint64_t steps;
} ged_progress_t;

struct ged_rank {
  ged_communicator_t *communicator; /* Or NULL. */
  uint32_t number;
  bool shares_weights; /* The rank uses another rank's weights. */
  ged_load_progress_t load_progress;
  size_t programs_prepared;
  ged_arena_t memory;
  ged_frame_t frame;
  ged_staging_t *staging; /* NULL if the host can address the device's memory. */
  ged_preparer_t preparer;
  ged_instances_t instances;
  ged_loaded_program_t *programs; /* By program number. */
  size_t program_count;
  const void **feeds;
  ged_span_t *spans; /* NULL until a run is timed. */
  uint64_t step;     /* Counts from 1, through all runs. */
  uint32_t gear;
  bool assigns; /* The plan assigns to some variable. */
  /* Steps are transactions (transaction.h), because this rank or another of its plan assigns. */
  bool transacts;
  /* The rank is of a deployed plan, so the verifier has matched its collectives with the other
   * ranks'. */
  bool deployed;
  bool torn; /* See ged_model_take_torn. */
  ged_transaction_t transaction;
  bool iterates;     /* A program may run twice in a step. */
  size_t task_count; /* The number of tasks in the longest program. */
};

/* What a rank shares with the others on its device. */
typedef struct {
  uint32_t concurrent_ranks;       /* How many of them work at once, with this one. */
  const ged_rank_t *weights_owner; /* One of the same plan whose weights it shares, or NULL. */
} ged_rank_sharing_t;

/* As ged_model_load. The plan and the weights' owner must outlive the rank. */
GED_MUST_USE ged_status_t ged_rank_load(ged_context_t *context, const Ged__V1__Plan *plan,
                                        const void *const *weights,
                                        const ged_rank_sharing_t *sharing,
                                        const ged_cancel_t *cancel, ged_rank_t **out);

/* As ged_model_resume_load, for a plan that passes ged_weights_can_stream. */
GED_MUST_USE ged_status_t ged_rank_resume_load(ged_context_t *context, const Ged__V1__Plan *plan,
                                               const void *const *weights, ged_blob_t **blobs,
                                               const ged_cancel_t *cancel, ged_rank_t **rank);
void ged_rank_destroy(ged_rank_t *rank); /* Accepts NULL. */

/* The executor (executor.c) runs a rank's loop. runtime/exec/coordinator.h calls these two. This
 * one starts the context, and does not wait for other ranks. */
void ged_rank_start(ged_rank_t *rank, ged_context_t *context, const ged_loop_t *loop,
                    ged_progress_t *out);

/* Takes over the status that the context ended with. Either starts the context again, or ends the
 * rank's loop. */
void ged_rank_continue(ged_progress_t *progress, ged_status_t status);
