#include "runtime/exec/commit.h"

typedef ged_progress_t run_t;

static size_t task_count(const run_t *run) { return run->program->work.message->n_tasks; }

/* A range yields after each iteration of a While, which must let other contexts run even if it has
 * no kernels. */
static void extend_range(run_t *run, size_t end, const ged_cancel_t *cancel, bool checked) {
  run->range = (ged_task_range_t){run->range.end, end, cancel, checked, run->went_back};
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
  GED_TRY(ged_transaction_check(transaction, run->program, run->range.end));
  GED_TRY(reserve_results(run));
  GED_TRY(ged_cancel_check(run->loop->cancel));
  transaction->state = rank->communicator ? GED_STEP_VOTED : GED_STEP_COMMITTED;
  run->vote = GED_VOTE_PENDING;
  if (rank->communicator)
    ged_communicator_vote(rank->communicator, rank->number,
                          rank->deployed ? 0 : transaction->collectives);
  return GED_OK;
}

/* The others may commit at any time after this rank's vote, so it heeds no cancellation. */
static ged_status_t follow_vote(run_t *run) {
  ged_rank_t *rank = run->rank;
  run->awaits_vote = run->vote == GED_VOTE_PENDING;
  if (run->awaits_vote) return GED_OK;
  if (run->vote == GED_VOTE_LOST) return ged_communicator_check(rank->communicator);
  size_t end = ged_next_collective(&run->program->work, run->range.end) + 1;
  if (end > task_count(run)) return ged_too_few_collectives(rank->number);
  GED_TRY(ged_transaction_back_up(&rank->transaction, run->program, end));
  extend_range(run, end, run->loop->abandon, true);
  run->vote = GED_VOTE_PENDING;
  return GED_OK;
}

ged_status_t ged_commit_next_range(run_t *run) {
  ged_transaction_t *transaction = &run->rank->transaction;
  size_t end = task_count(run);
  if (transaction->state == GED_STEP_AT_COMMIT_POINT) GED_TRY(vote(run));
  if (transaction->state == GED_STEP_VOTED) return follow_vote(run);
  if (transaction->state == GED_STEP_COMMITTED) {
    extend_range(run, end, run->loop->abandon, true);
    return GED_OK;
  }
  if (run->rank->transacts)
    GED_TRY(run->loaded->ends_step
                ? ged_transaction_choose_commit_point(transaction, run->program, &end)
                : ged_transaction_back_up(transaction, run->program, end));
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
