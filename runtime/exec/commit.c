#include "runtime/exec/commit.h"

typedef ged_progress_t run_t;

static size_t task_count(const run_t *run) { return run->program->work.message->n_tasks; }

static size_t tasks_submitted(const run_t *run) { return run->program->work.range.end; }

/* A range yields after each iteration of a While, which must let other contexts run even if it has
 * no kernels. */
static void extend_range(run_t *run, size_t end, const ged_cancel_t *cancel, bool checked) {
  ged_task_range_t *range = &run->program->work.range;
  *range = (ged_task_range_t){range->end, end, cancel, checked, run->went_back};
}

/* Whatever the step's results need is reserved now, while a refusal can still undo it. */
static ged_status_t reserve_results(const run_t *run) {
  const ged_frame_t *frame = &run->rank->frame;
  if (run->rank->staging) GED_TRY(ged_staging_reserve(run->rank->staging));
  if (!run->loop->before_commit) return GED_OK;
  size_t bytes = 0;
  for (const ged_frame_tensor_t *place = frame->outputs; place < frame->slots; place++)
    bytes += (size_t)ged_type_bytes(&place->tensor.type);
  return run->loop->before_commit(run->loop->data, bytes);
}

/* A rank that is alone commits at once. */
static ged_status_t vote(run_t *run) {
  ged_rank_t *rank = run->rank;
  ged_transaction_t *transaction = &rank->transaction;
  transaction->unconfirmed |= rank->communicator != NULL;
  GED_TRY(ged_transaction_check(transaction, run->program, tasks_submitted(run)));
  GED_TRY(reserve_results(run));
  GED_TRY(ged_cancel_check(run->loop->cancel));
  transaction->state = rank->communicator ? GED_STEP_VOTED : GED_STEP_COMMITTED;
  if (rank->communicator)
    ged_communicator_vote(rank->communicator, rank->number,
                          rank->deployed ? NULL : &transaction->collectives);
  return GED_OK;
}

/* The others may commit at any time after this rank's vote, so it heeds no cancellation. Even the
 * last rank to vote awaits the result, since that is how its back end comes to wake the others. */
static void await_vote(run_t *run) {
  ged_communicator_await_vote(run->rank->communicator, run->rank->number);
  extend_range(run, tasks_submitted(run), NULL, true);
  run->program->work.range.awaits_vote = true;
}

/* Takes a rank that has voted through a collective in which the others wait for it. */
static ged_status_t pass_collective(run_t *run) {
  ged_rank_t *rank = run->rank;
  size_t end = ged_next_collective(&run->program->work, tasks_submitted(run)) + 1;
  if (end > task_count(run)) return ged_too_few_collectives(rank->number);
  GED_TRY(ged_transaction_back_up(&rank->transaction, run->program, end));
  extend_range(run, end, run->loop->abandon, true);
  return GED_OK;
}

static ged_status_t follow_vote(run_t *run) {
  ged_rank_t *rank = run->rank;
  ged_vote_t result = ged_communicator_poll_vote(rank->communicator, rank->number);
  if (result == GED_VOTE_LOST) return ged_communicator_check(rank->communicator);
  if (result == GED_VOTE_NEEDED) return pass_collective(run);
  if (result == GED_VOTE_PENDING) {
    await_vote(run);
    return GED_OK;
  }
  rank->transaction.state = GED_STEP_COMMITTED;
  extend_range(run, task_count(run), run->loop->abandon, true);
  return GED_OK;
}

static ged_status_t leave_commit_point(run_t *run) {
  GED_TRY(vote(run));
  if (run->rank->communicator)
    await_vote(run);
  else
    extend_range(run, task_count(run), run->loop->abandon, true);
  return GED_OK;
}

/* Where no task precedes the commit point, the host goes straight on. An accelerator is given the
 * empty range, since it may yet refuse the program its streams. */
static ged_status_t approach_commit_point(run_t *run) {
  size_t point;
  GED_TRY(ged_transaction_choose_commit_point(&run->rank->transaction, run->program, &point));
  if (point == 0 && !ged_is_accelerator(run->rank->frame.device)) return leave_commit_point(run);
  extend_range(run, point, run->loop->cancel, false);
  return GED_OK;
}

ged_status_t ged_commit_next_range(run_t *run) {
  ged_transaction_t *transaction = &run->rank->transaction;
  size_t end = task_count(run);
  if (transaction->state == GED_STEP_AT_COMMIT_POINT) return leave_commit_point(run);
  if (transaction->state == GED_STEP_VOTED) return follow_vote(run);
  if (transaction->state == GED_STEP_COMMITTED) {
    extend_range(run, end, run->loop->abandon, true);
    return GED_OK;
  }
  if (run->rank->transacts && run->loaded->ends_step) return approach_commit_point(run);
  if (run->rank->transacts) GED_TRY(ged_transaction_back_up(transaction, run->program, end));
  extend_range(run, end, run->loop->cancel, false);
  return GED_OK;
}

bool ged_commit_has_more(const run_t *run) {
  unsigned state = run->rank->transaction.state;
  return state == GED_STEP_AT_COMMIT_POINT || state == GED_STEP_VOTED;
}

/* The vote may have passed while this rank went on through a collective, and failed. */
void ged_commit_roll_back(run_t *run) {
  ged_rank_t *rank = run->rank;
  if (rank->transaction.state == GED_STEP_VOTED &&
      ged_communicator_poll_vote(rank->communicator, rank->number) == GED_VOTE_PASSED)
    rank->transaction.state = GED_STEP_COMMITTED;
  rank->torn |= !ged_transaction_roll_back(&rank->transaction);
}
