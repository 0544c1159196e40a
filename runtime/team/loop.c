/* Runs a team's steps. The calling thread starts a step on all members, does for each what its
 * device's threads would not, and ends the step when all have finished it.
 *
 * A step that goes round a loop for long is paused: members leave at their bookmarks, and the rest
 * run until they finish or wait for one that has left. Only then is it left. */
#include "core/clock.h"
#include "runtime/team/team.h"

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
  const ged_loop_t *loop = ((const ged_member_t *)data)->team->loop;
  return loop->before_commit ? loop->before_commit(loop->data, output_bytes) : GED_OK;
}

/* Starts those that have left at a bookmark, or all. */
static void start_members(ged_team_t *team, const ged_loop_t *loop, bool all) {
  int64_t pause_ns = loop->bookmark ? loop->bookmark->after_ns : ged_now_ns() + PAUSE_NS;
  for (size_t i = 0; i < team->count; i++) team->members[i].bookmark.after_ns = pause_ns;
  for (size_t i = 0; i < team->count; i++) {
    ged_member_t *member = &team->members[i];
    if (!all && (member->running || !member->bookmark.program)) continue;
    member->running = true;
    ged_rank_start(member->rank, team->contexts[i], &member->loop, &member->progress);
  }
}

static ged_status_t begin_step(ged_team_t *team, const ged_loop_t *loop) {
  GED_TRY(ged_ports_deal(team, loop));
  for (ged_member_t *member = team->members; member < team->members + team->count; member++) {
    member->bookmark.program = 0;
    member->loop = (ged_loop_t){member->ports,
                                member->rank == team->speaker ? loop->outputs : member->outputs,
                                member->variables,
                                .iterations = 1,
                                .timed = loop->timed && member == team->members,
                                .cancel = loop->cancel,
                                .before_step = give_feeds,
                                .after_step = keep_spans,
                                .data = member,
                                .types = member->types,
                                .bookmark = &member->bookmark,
                                .abandon = loop->abandon};
    if (member->rank == team->speaker) member->loop.before_commit = announce_results;
  }
  start_members(team, loop, true);
  return GED_OK;
}

/* False if no member that awaits a vote can go on. */
static bool poll_votes(ged_team_t *team) {
  bool started = false;
  for (ged_member_t *member = team->members; member < team->members + team->count; member++)
    if (member->awaits_vote && ged_rank_poll_vote(&member->progress)) {
      member->awaits_vote = false;
      started = true;
    }
  return started;
}

/* Returns when no member can go on by itself. A failure breaks the communicator. */
static void attend(ged_team_t *team) {
  for (;;) {
    size_t index;
    ged_status_t status = team->device->backend->wait(team->contexts, team->count, &index);
    if (index == team->count) {
      if (poll_votes(team)) continue;
      return;
    }
    ged_member_t *member = &team->members[index];
    ged_rank_state_t state = ged_rank_continue(&member->progress, &status);
    member->running = state != GED_RANK_ENDED;
    member->awaits_vote = state == GED_RANK_AWAITS_VOTE;
    if (status)
      ged_communicator_abort(team->communicator,
                             ged_status_wrap(status, "rank %u", member->number));
  }
}

static const ged_member_t *find_waiting(const ged_team_t *team) {
  for (size_t i = 0; i < team->count; i++)
    if (team->members[i].running) return &team->members[i];
  return NULL;
}

static bool is_paused(const ged_team_t *team) {
  for (size_t i = 0; i < team->count; i++)
    if (team->members[i].bookmark.program) return true;
  return false;
}

void ged_team_abandon(ged_team_t *team) {
  if (find_waiting(team)) {
    ged_communicator_abort(team->communicator, ged_error(GED_ABORTED, "the step was given up"));
    attend(team);
  }
  if (team->communicator) ged_communicator_mend(team->communicator);
}

/* Returns when the step has finished, or when it is paused and the caller has a bookmark. */
static ged_status_t finish_step(ged_team_t *team, const ged_loop_t *loop) {
  for (;;) {
    attend(team);
    GED_TRY(ged_communicator_check(team->communicator));
    if (!is_paused(team)) break;
    if (loop->bookmark) {
      loop->bookmark->program = 1;
      return GED_OK;
    }
    start_members(team, loop, false);
  }
  const ged_member_t *waiting = find_waiting(team);
  if (!waiting) return GED_OK;
  return ged_invalid("rank %u waits in a collective that the others never reach", waiting->number);
}

static ged_status_t run_steps(ged_team_t *team, const ged_loop_t *loop, bool resumes,
                              uint64_t *out_steps) {
  for (; *out_steps < loop->iterations; resumes = false) {
    if (resumes) {
      loop->bookmark->program = 0;
      start_members(team, loop, false);
    } else {
      GED_TRY(ged_cancel_check(loop->cancel));
      if (loop->before_step && !loop->before_step(loop->data, team->feeds)) break;
      GED_TRY(begin_step(team, loop));
    }
    team->in_step = false;
    GED_TRY(finish_step(team, loop));
    if (loop->bookmark && loop->bookmark->program) break;
    team->in_step = true;
    ++*out_steps;
    if (loop->after_step)
      loop->after_step(loop->data, team->members->spans, team->members->span_count);
  }
  return GED_OK;
}

/* A member that fails undoes its own part. One that has left at a bookmark knows of no failure. */
static void undo_step(ged_team_t *team) {
  ged_team_abandon(team);
  for (size_t i = 0; i < team->count; i++)
    team->torn |= !ged_transaction_roll_back(&team->members[i].rank->transaction);
}

ged_status_t ged_team_loop(ged_team_t *team, const ged_loop_t *loop, uint64_t *out_steps) {
  bool resumes = loop->bookmark && loop->bookmark->program;
  team->loop = loop;
  if (!resumes) {
    ged_team_abandon(team);
    GED_TRY(ged_holdings_lend(team, loop->variables));
    team->in_step = true;
  }
  ged_status_t status = run_steps(team, loop, resumes, out_steps);
  if (status) undo_step(team);
  ged_status_t collected = ged_holdings_collect(team, team->in_step);
  if (!status) return collected;
  ged_status_free(collected);
  return status;
}
