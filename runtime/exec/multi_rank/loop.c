/* Runs a multi-rank run's steps. The calling thread starts a step on all members, does for each
 * what its device's threads would not, and ends the step when all have finished it.
 *
 * A step that goes round a loop for long is paused: members leave at their bookmarks, and the rest
 * run until they finish or wait for one that has left. Only then is it left. */
#include "core/base/clock.h"
#include "runtime/exec/multi_rank/multi_rank.h"

enum { PAUSE_NS = 20 * 1000 * 1000 }; /* Between pauses, if the caller has no bookmark. */

static bool give_feeds(void *data, const void **feeds) {
  const ged_member_t *member = data;
  const ged_frame_t *frame = &member->rank->frame;
  for (ptrdiff_t i = 0; i < frame->outputs - frame->feeds; i++)
    feeds[i] = member->ports[member->plan->n_inputs + (size_t)i];
  return true;
}

static void keep_spans(void *data, const ged_span_t *spans, size_t span_count) {
  ged_member_t *member = data;
  member->spans = spans;
  member->span_count = span_count;
}

static ged_status_t announce_results(void *data, size_t output_bytes) {
  const ged_loop_t *loop = ((const ged_member_t *)data)->multi_rank->loop;
  return loop->before_commit ? loop->before_commit(loop->data, output_bytes) : GED_OK;
}

/* Starts those that have left at a bookmark, or all. */
static void start_members(ged_multi_rank_t *multi_rank, const ged_loop_t *loop, bool all) {
  int64_t pause_ns = loop->bookmark ? loop->bookmark->after_ns : ged_now_ns() + PAUSE_NS;
  for (size_t i = 0; i < multi_rank->count; i++)
    multi_rank->members[i].bookmark.after_ns = pause_ns;
  for (size_t i = 0; i < multi_rank->count; i++) {
    ged_member_t *member = &multi_rank->members[i];
    if (!all && (member->running || !member->bookmark.program)) continue;
    member->running = true;
    ged_rank_start(member->rank, multi_rank->contexts[i], &member->loop, &member->progress);
  }
}

static ged_status_t begin_step(ged_multi_rank_t *multi_rank, const ged_loop_t *loop) {
  GED_TRY(ged_ports_deal(multi_rank, loop));
  for (ged_member_t *member = multi_rank->members; member < multi_rank->members + multi_rank->count;
       member++) {
    member->bookmark.program = 0;
    member->loop =
        (ged_loop_t){member->ports,
                     member->rank == multi_rank->speaker ? loop->outputs : member->outputs,
                     member->variables,
                     .iterations = 1,
                     .timed = loop->timed && member == multi_rank->members,
                     .cancel = loop->cancel,
                     .before_step = give_feeds,
                     .after_step = keep_spans,
                     .data = member,
                     .types = member->types,
                     .bookmark = &member->bookmark,
                     .abandon = loop->abandon};
    if (member->rank == multi_rank->speaker) member->loop.before_commit = announce_results;
  }
  start_members(multi_rank, loop, true);
  return GED_OK;
}

/* False if no member that awaits a vote can go on. */
static bool poll_votes(ged_multi_rank_t *multi_rank) {
  bool started = false;
  for (ged_member_t *member = multi_rank->members; member < multi_rank->members + multi_rank->count;
       member++)
    if (member->awaits_vote && ged_rank_poll_vote(&member->progress)) {
      member->awaits_vote = false;
      started = true;
    }
  return started;
}

/* Returns when no member can go on by itself. A failure breaks the communicator. */
static void attend(ged_multi_rank_t *multi_rank) {
  for (;;) {
    size_t index;
    ged_status_t status =
        multi_rank->device->backend->wait(multi_rank->contexts, multi_rank->count, &index);
    if (index == multi_rank->count) {
      if (poll_votes(multi_rank)) continue;
      return;
    }
    ged_member_t *member = &multi_rank->members[index];
    ged_rank_state_t state = ged_rank_continue(&member->progress, &status);
    member->running = state != GED_RANK_ENDED;
    member->awaits_vote = state == GED_RANK_AWAITS_VOTE;
    if (status)
      ged_communicator_abort(multi_rank->communicator,
                             ged_status_wrap(status, "rank %u", member->number));
  }
}

static const ged_member_t *find_waiting(const ged_multi_rank_t *multi_rank) {
  for (size_t i = 0; i < multi_rank->count; i++)
    if (multi_rank->members[i].running) return &multi_rank->members[i];
  return NULL;
}

static bool is_paused(const ged_multi_rank_t *multi_rank) {
  for (size_t i = 0; i < multi_rank->count; i++)
    if (multi_rank->members[i].bookmark.program) return true;
  return false;
}

void ged_multi_rank_abandon(ged_multi_rank_t *multi_rank) {
  if (find_waiting(multi_rank)) {
    ged_communicator_abort(multi_rank->communicator,
                           ged_error(GED_ABORTED, "the step was given up"));
    attend(multi_rank);
  }
  if (multi_rank->communicator) ged_communicator_mend(multi_rank->communicator);
}

/* Returns when the step has finished, or when it is paused and the caller has a bookmark. */
static ged_status_t finish_step(ged_multi_rank_t *multi_rank, const ged_loop_t *loop) {
  for (;;) {
    attend(multi_rank);
    GED_TRY(ged_communicator_check(multi_rank->communicator));
    if (!is_paused(multi_rank)) break;
    if (loop->bookmark) {
      loop->bookmark->program = 1;
      return GED_OK;
    }
    start_members(multi_rank, loop, false);
  }
  const ged_member_t *waiting = find_waiting(multi_rank);
  if (!waiting) return GED_OK;
  return ged_invalid("rank %u waits in a collective that the others never reach", waiting->number);
}

static ged_status_t run_steps(ged_multi_rank_t *multi_rank, const ged_loop_t *loop, bool resumes,
                              uint64_t *out_steps) {
  for (; *out_steps < loop->iterations; resumes = false) {
    if (resumes) {
      loop->bookmark->program = 0;
      start_members(multi_rank, loop, false);
    } else {
      GED_TRY(ged_cancel_check(loop->cancel));
      if (loop->before_step && !loop->before_step(loop->data, multi_rank->feeds)) break;
      GED_TRY(begin_step(multi_rank, loop));
    }
    multi_rank->in_step = false;
    GED_TRY(finish_step(multi_rank, loop));
    if (loop->bookmark && loop->bookmark->program) break;
    multi_rank->in_step = true;
    ++*out_steps;
    if (loop->after_step)
      loop->after_step(loop->data, multi_rank->members->spans, multi_rank->members->span_count);
  }
  return GED_OK;
}

/* A member that fails undoes its own part. One that has left at a bookmark knows of no failure. */
static void undo_step(ged_multi_rank_t *multi_rank) {
  ged_multi_rank_abandon(multi_rank);
  for (size_t i = 0; i < multi_rank->count; i++)
    multi_rank->torn |= !ged_transaction_roll_back(&multi_rank->members[i].rank->transaction);
}

ged_status_t ged_multi_rank_loop(ged_multi_rank_t *multi_rank, const ged_loop_t *loop,
                                 uint64_t *out_steps) {
  bool resumes = loop->bookmark && loop->bookmark->program;
  multi_rank->loop = loop;
  if (!resumes) {
    ged_multi_rank_abandon(multi_rank);
    GED_TRY(ged_variable_shards_lend(multi_rank, loop->variables));
    multi_rank->in_step = true;
  }
  ged_status_t status = run_steps(multi_rank, loop, resumes, out_steps);
  if (status) undo_step(multi_rank);
  ged_status_t collected = ged_variable_shards_collect(multi_rank, multi_rank->in_step);
  if (!status) return collected;
  ged_status_free(collected);
  return status;
}
