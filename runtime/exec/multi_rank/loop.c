/* Runs the steps of a deployed plan. The calling thread starts a step on all members, drives them
 * through the coordinator, and ends the step when all have finished it.
 *
 * A step with a long While is paused: members stop between two iterations, and the rest run until
 * they finish or wait for one that has stopped. Only then does the call return. */
#include "core/base/clock.h"
#include "runtime/exec/multi_rank/multi_rank.h"

enum { PAUSE_NS = 20 * 1000 * 1000 }; /* Between pauses, if the caller has no resume point. */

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

static ged_status_t before_commit(void *data, size_t output_bytes) {
  const ged_loop_t *loop = ((const ged_member_t *)data)->multi_rank->loop;
  return loop->before_commit ? loop->before_commit(loop->data, output_bytes) : GED_OK;
}

/* Starts those that have paused, or all. */
static void start_members(ged_multi_rank_t *multi_rank, const ged_loop_t *loop, bool all) {
  int64_t pause_ns = loop->resume_point ? loop->resume_point->after_ns : ged_now_ns() + PAUSE_NS;
  for (size_t i = 0; i < multi_rank->count; i++)
    multi_rank->members[i].resume_point.after_ns = pause_ns;
  for (size_t i = 0; i < multi_rank->count; i++) {
    ged_member_t *member = &multi_rank->members[i];
    ged_progress_t *run = &multi_rank->coordinator.runs[i];
    if (all || (!run->running && member->resume_point.program))
      ged_rank_start(member->rank, multi_rank->coordinator.contexts[i], &member->loop, run);
  }
}

static ged_status_t begin_step(ged_multi_rank_t *multi_rank, const ged_loop_t *loop) {
  GED_TRY(ged_ports_scatter(multi_rank, loop));
  for (ged_member_t *member = multi_rank->members; member < multi_rank->members + multi_rank->count;
       member++) {
    member->resume_point.program = 0;
    member->loop =
        (ged_loop_t){member->ports,
                     member->rank == multi_rank->result_rank ? loop->outputs : member->outputs,
                     member->variables,
                     .iterations = 1,
                     .timed = loop->timed && member == multi_rank->members,
                     .cancel = loop->cancel,
                     .before_step = give_feeds,
                     .after_step = keep_spans,
                     .data = member,
                     .types = member->types,
                     .resume_point = &member->resume_point,
                     .abandon = loop->abandon};
    if (member->rank == multi_rank->result_rank) member->loop.before_commit = before_commit;
  }
  start_members(multi_rank, loop, true);
  return GED_OK;
}

static bool is_paused(const ged_multi_rank_t *multi_rank) {
  for (size_t i = 0; i < multi_rank->count; i++)
    if (multi_rank->members[i].resume_point.program) return true;
  return false;
}

/* The communicator has the first failure, and the other ranks' only follow from it. */
static ged_status_t take_failure(ged_multi_rank_t *multi_rank) {
  for (size_t i = 0; i < multi_rank->count; i++) {
    ged_status_free(multi_rank->coordinator.runs[i].status);
    multi_rank->coordinator.runs[i].status = GED_OK;
  }
  return ged_communicator_check(multi_rank->communicator);
}

void ged_multi_rank_abandon(ged_multi_rank_t *multi_rank) {
  if (!multi_rank->communicator) return;
  ged_coordinator_finish(&multi_rank->coordinator);
  ged_status_free(take_failure(multi_rank));
  ged_communicator_reset(multi_rank->communicator);
}

/* Returns when the step has finished, or when it is paused and the caller has a resume point. */
static ged_status_t finish_step(ged_multi_rank_t *multi_rank, const ged_loop_t *loop) {
  for (;;) {
    ged_coordinator_advance(&multi_rank->coordinator);
    GED_TRY(take_failure(multi_rank));
    if (!is_paused(multi_rank)) break;
    if (loop->resume_point) {
      loop->resume_point->program = 1;
      return GED_OK;
    }
    start_members(multi_rank, loop, false);
  }
  ged_coordinator_finish(&multi_rank->coordinator);
  return take_failure(multi_rank);
}

static ged_status_t run_steps(ged_multi_rank_t *multi_rank, const ged_loop_t *loop, bool resumes,
                              uint64_t *out_steps) {
  for (; *out_steps < loop->iterations; resumes = false) {
    if (resumes) {
      loop->resume_point->program = 0;
      start_members(multi_rank, loop, false);
    } else {
      GED_TRY(ged_cancel_check(loop->cancel));
      if (loop->before_step && !loop->before_step(loop->data, multi_rank->feeds)) break;
      GED_TRY(begin_step(multi_rank, loop));
    }
    multi_rank->in_lockstep = false;
    GED_TRY(finish_step(multi_rank, loop));
    if (loop->resume_point && loop->resume_point->program) break;
    multi_rank->in_lockstep = true;
    ++*out_steps;
    if (loop->after_step)
      loop->after_step(loop->data, multi_rank->members->spans, multi_rank->members->span_count);
  }
  return GED_OK;
}

/* A member that fails undoes its own part. One that has paused knows of no failure. */
static void undo_step(ged_multi_rank_t *multi_rank) {
  ged_multi_rank_abandon(multi_rank);
  for (size_t i = 0; i < multi_rank->count; i++)
    multi_rank->torn |= !ged_transaction_roll_back(&multi_rank->members[i].rank->transaction);
}

ged_status_t ged_multi_rank_loop(ged_multi_rank_t *multi_rank, const ged_loop_t *loop,
                                 uint64_t *out_steps) {
  bool resumes = loop->resume_point && loop->resume_point->program;
  multi_rank->loop = loop;
  if (!resumes) {
    ged_multi_rank_abandon(multi_rank);
    GED_TRY(ged_variable_shards_scatter(multi_rank, loop->variables));
    multi_rank->in_lockstep = true;
  }
  ged_status_t status = run_steps(multi_rank, loop, resumes, out_steps);
  if (status) undo_step(multi_rank);
  ged_status_t collected = ged_variable_shards_gather(multi_rank, multi_rank->in_lockstep);
  if (!status) return collected;
  ged_status_free(collected);
  return status;
}
