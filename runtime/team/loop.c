/* Runs a team's steps. The calling thread starts a step on all members, does for each what its
 * device's threads would not, and ends the step when all have finished it.
 *
 * A step that goes round a loop for long is paused: members leave at their bookmarks, and the rest
 * run until they finish or wait for one that has left. Only then is it left, or cancelled. */
#include "core/clock.h"
#include "runtime/team/team.h"

enum {
  PAUSE_NS = 20 * 1000 * 1000, /* Between pauses, if the caller has no bookmark. */
  BASE_PATIENCE = 16,
};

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

/* A pause lets some rank go round once at least, so this outlasts any pipeline's schedule. */
static uint64_t patience_of(const Ged__V1__Deployment *deployment) {
  uint64_t rounds =
      deployment->micro_batches < GED_MAX_RANKS ? deployment->micro_batches : GED_MAX_RANKS;
  return BASE_PATIENCE + 4 * rounds * deployment->n_ranks;
}

static ged_status_t begin_step(ged_team_t *team, const ged_loop_t *loop) {
  GED_TRY(ged_ports_deal(team, loop));
  team->patience = team->assigns ? patience_of(team->plan->deployment) : 0;
  for (ged_member_t *member = team->members; member < team->members + team->count; member++) {
    member->bookmark.program = 0;
    member->loop = (ged_loop_t){member->ports,
                                member->rank == team->speaker ? loop->outputs : member->outputs,
                                member->variables,
                                .iterations = 1,
                                .timed = loop->timed && member == team->members,
                                .cancel = team->assigns ? NULL : loop->cancel,
                                .before_step = give_feeds,
                                .after_step = keep_spans,
                                .data = member,
                                .types = member->types,
                                .bookmark = &member->bookmark};
  }
  start_members(team, loop, true);
  return GED_OK;
}

/* Returns when no member can go on by itself. A failure breaks the communicator. */
static void attend(ged_team_t *team) {
  for (;;) {
    size_t index;
    ged_status_t status = team->device->backend->wait(team->contexts, team->count, &index);
    if (index == team->count) return;
    ged_member_t *member = &team->members[index];
    member->running = ged_rank_continue(&member->progress, &status);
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

/* Returns when the step has finished, or when it is paused and the caller has a bookmark. Ranks
 * assign at different times, so a step that does gets the time to finish before it is cancelled. */
static ged_status_t finish_step(ged_team_t *team, const ged_loop_t *loop) {
  for (;;) {
    attend(team);
    GED_TRY(ged_communicator_check(team->communicator));
    if (!is_paused(team)) break;
    if (ged_cancelled(loop->cancel) && team->patience-- == 0) return ged_cancel_check(loop->cancel);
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

ged_status_t ged_team_loop(ged_team_t *team, const ged_loop_t *loop, uint64_t *out_steps) {
  bool resumes = loop->bookmark && loop->bookmark->program;
  if (!resumes) {
    ged_team_abandon(team);
    GED_TRY(ged_holdings_lend(team, loop->variables));
    team->in_step = true;
  }
  ged_status_t status = run_steps(team, loop, resumes, out_steps);
  if (status) ged_team_abandon(team);
  ged_status_t collected = ged_holdings_collect(team, team->in_step);
  if (!status) return collected;
  ged_status_free(collected);
  return status;
}
