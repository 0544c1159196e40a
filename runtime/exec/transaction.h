/* Makes one rank's step happen wholly or not at all, without copying all its variables. A *rank* is
 * a plan loaded on one device (rank.h). A *step* is one run of that plan, made of one or more
 * *programs*, or straight lists of tasks.
 *
 * The step's last program is divided at a *commit point*. Before it, the step may fail or be
 * cancelled, so each variable that it writes there is first copied, and put back after a failure.
 * At it, the indices and divisors of the remaining tasks are checked, and the ranks vote on whether
 * to go on (runtime/collective/communicator.h). After it, no task can fail on data, and the step
 * runs to its end. An ordinary training step commits before its first update, and copies nothing. A
 * long step commits as late as copies that cost a hundredth of its time allow, so that it can still
 * be cancelled.
 *
 * A rank that has voted may be needed in a collective by one that has not. It then goes on through
 * that collective, copying what it writes, and waits again. */
#pragma once
#include "runtime/exec/program.h"

typedef struct {
  ged_frame_t *frame;
  ged_region_t *copies; /* By variable. Each is allocated when it is first needed, and kept. */
  bool *saved;          /* By variable: its copy has its value from before this step. */
  size_t saved_count;

  enum {
    GED_STEP_IDLE,
    GED_STEP_OPEN,            /* A step has begun, and can still be undone. */
    GED_STEP_AT_COMMIT_POINT, /* The tasks before the point have been submitted. */
    GED_STEP_VOTED,           /* The rank waits for the others' votes. */
    GED_STEP_COMMITTED,
  } state;
  bool unconfirmed;          /* An accelerator has been given tasks that may yet fail on data. */
  ged_digests_t collectives; /* Those of the step's programs so far. */
  ged_program_t *timed;      /* The last program, if it started at `started_ns`. */
  int64_t started_ns;
} ged_transaction_t;

/* `arena` must outlive the transaction. */
void ged_transaction_init(ged_transaction_t *transaction, ged_frame_t *frame, ged_arena_t *arena);
void ged_transaction_destroy(ged_transaction_t *transaction);
/* Of its copies of variables. */
size_t ged_transaction_bytes(const ged_transaction_t *transaction);

void ged_transaction_begin(ged_transaction_t *transaction);

/* The next three may fail with GED_WOULD_BLOCK (frame.h). This one copies the variables that a
 * program's tasks before `end` write, since those are about to be submitted while the step may
 * still be undone. */
GED_MUST_USE ged_status_t ged_transaction_back_up(ged_transaction_t *transaction,
                                                  const ged_program_t *program, size_t end);

/* Chooses the commit point of the step's last program, and backs up for the tasks before it. */
GED_MUST_USE ged_status_t ged_transaction_choose_commit_point(ged_transaction_t *transaction,
                                                              ged_program_t *program,
                                                              size_t *out_point);

/* At the commit point: fails if a task before it has failed, or one after it would. */
GED_MUST_USE ged_status_t ged_transaction_check(ged_transaction_t *transaction,
                                                const ged_program_t *program, size_t point);

/* Call it once all of the step has been submitted. */
void ged_transaction_end(ged_transaction_t *transaction);

/* Puts the saved variables back after a failure, and returns false if it cannot. The device must be
 * idle. */
bool ged_transaction_roll_back(ged_transaction_t *transaction);
