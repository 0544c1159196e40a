#include "session/run/barrier.h"

#include <inttypes.h>

#include "core/plan/group.h"
#include "core/plan/tensor_info.h"
#include "session/run/lockstep.h"

static bool take_no_step(void *data) {
  (void)data;
  return false;
}

ged_status_t ged_participant_take(ged_participant_t *participant, ged_group_member_t *member) {
  if (member->participant)
    return ged_error(GED_FAILED_PRECONDITION,
                     "rank %" PRIu32 " of group \"%s\" has a run with collectives already, and may "
                     "have one at a time",
                     member->rank, member->group->name);
  participant->member = ged_member_retain(member);
  member->participant = participant;
  member->on_break_for_run = (ged_event_t){participant->on_change, participant->context};
  ged_steps_set_slice_policy(participant->steps, (ged_slice_policy_t){take_no_step});
  return GED_OK;
}

ged_status_t ged_participant_check(const ged_participant_t *participant) {
  return ged_status_clone(participant->member->group->failure);
}

/* The first member that has not come so far, or NULL. */
static const ged_group_member_t *find_straggler(const ged_group_t *group, unsigned state) {
  for (const ged_group_member_t *each = group->members; each < group->members + group->size; each++)
    if (!each->participant || each->participant->state != state) return each;
  return NULL;
}

static void time_out(void *data) {
  ged_participant_t *participant = data;
  participant->alarm = NULL;
  ged_group_t *group = participant->member->group;
  const ged_group_member_t *absent = find_straggler(group, GED_PARTICIPANT_READY);
  ged_group_break(
      group, ged_error(GED_ABORTED, "rank %td %s, and rank %" PRIu32 " has waited %g s for it",
                       absent - group->members,
                       absent->group ? "has not come to the next step"
                                     : "has not joined it on this daemon",
                       participant->member->rank, (double)participant->member->timeout_ms / 1e3));
}

void ged_participant_withdraw(ged_participant_t *participant) {
  ged_dispatcher_t *dispatcher = participant->member->group->service->dispatcher;
  if (participant->alarm) dispatcher->clear_alarm(participant->alarm);
  participant->alarm = NULL;
  participant->state = GED_PARTICIPANT_IDLE;
}

/* An input or, numbered on from those, a tensor of a queue. NULL past the last. */
static const Ged__V1__TensorInfo *port_of(const Ged__V1__Plan *plan, size_t index) {
  if (index < plan->n_inputs) return plan->inputs[index];
  index -= plan->n_inputs;
  for (size_t i = 0; i < plan->n_queues; index -= plan->queues[i++]->n_tensors)
    if (index < plan->queues[i]->n_tensors) return plan->queues[i]->tensors[index];
  return NULL;
}

/* Graphs that list their ranks are exported for one rank each, and so differ. */
static ged_status_t check_same_plan(const ged_group_member_t *first,
                                    const ged_group_member_t *other) {
  const Ged__V1__Plan *a = ged_plan_message(first->participant->plan);
  const Ged__V1__Plan *b = ged_plan_message(other->participant->plan);
  if (strcmp(a->key, b->key) == 0) return GED_OK;
  if (a->n_rank_lists && b->n_rank_lists)
    return ged_status_wrap(ged_plans_check_fellows(a, b, first->group->size),
                           "the graphs of ranks 0 and %" PRIu32, other->rank);
  for (size_t i = 0; port_of(a, i) && port_of(b, i); i++) {
    ged_type_t x = ged_tensor_info_type(port_of(a, i)), y = ged_tensor_info_type(port_of(b, i));
    if (!ged_same_type(&x, &y))
      return ged_error(GED_FAILED_PRECONDITION,
                       "ranks 0 and %" PRIu32
                       " run different graphs: one is fed %s, and the other %s",
                       other->rank, GED_TYPE_TEXT(&x), GED_TYPE_TEXT(&y));
  }
  return ged_error(GED_FAILED_PRECONDITION,
                   "ranks 0 and %" PRIu32
                   " run different graphs or options: their keys are %.12s and %.12s",
                   other->rank, a->key, b->key);
}

/* A callback may end any of the runs, and with the last one the group. */
static void call_all(ged_group_t *group) {
  ged_group_member_t *first = ged_member_retain(group->members), *end = first + group->size;
  ged_status_t status = GED_OK;
  for (ged_group_member_t *each = first; each < end && !status; each++)
    status = check_same_plan(first, each);
  if (status) ged_group_break(group, status);
  for (ged_group_member_t *each = first; each < end && !group->failure; each++) {
    ged_participant_withdraw(each->participant);
    each->participant->state = GED_PARTICIPANT_CALLED;
    each->is_taking_locks = true;
    each->participant->on_call(each->participant->context);
  }
  ged_member_release(first);
}

static void refuse_uneven_data(const ged_participant_t *participant) {
  ged_group_break(participant->member->group,
                  ged_error(GED_FAILED_PRECONDITION,
                            "the batches of rank %" PRIu32 " have ended, and rank %" PRIu32
                            " has more",
                            participant->exhausted->rank, participant->member->rank));
}

void ged_participant_ready(ged_participant_t *participant) {
  ged_group_t *group = participant->member->group;
  ged_dispatcher_t *dispatcher = group->service->dispatcher;
  participant->state = GED_PARTICIPANT_READY;
  if (participant->exhausted)
    refuse_uneven_data(participant);
  else if (find_straggler(group, GED_PARTICIPANT_READY))
    participant->alarm =
        dispatcher->set_alarm(dispatcher, participant->member->timeout_ms, time_out, participant);
  else
    call_all(group);
}

/* A step that is torn on one rank fails on all, lest they be left at different steps. */
static void slice_done(ged_group_t *group, ged_status_t *statuses, bool stepped) {
  ged_group_member_t *first = ged_member_retain(group->members), *end = first + group->size;
  bool is_torn = false;
  for (ged_group_member_t *each = first; each < end; each++) {
    each->participant->has_met |= stepped;
    is_torn |= ged_model_take_torn(each->participant->model);
    ged_steps_set_slice_policy(each->participant->steps, (ged_slice_policy_t){take_no_step});
  }
  for (uint32_t rank = 0; rank < group->size && group->failure; rank++) {
    if (!statuses[rank]) continue;
    ged_status_free(statuses[rank]); /* The break has cancelled the step, and is the cause. */
    statuses[rank] = ged_status_clone(group->failure);
  }
  ged_status_t failure = ged_communicator_check(group->communicator);
  if (failure) ged_group_break(group, failure);
  ged_communicator_reset(group->communicator);
  for (ged_group_member_t *each = first; each < end; each++) {
    if (is_torn && !statuses[each->rank]) statuses[each->rank] = ged_status_clone(group->failure);
    each->participant->is_torn = is_torn;
    each->participant->state = GED_PARTICIPANT_IDLE;
    each->participant->on_done(each->participant->context, statuses[each->rank]);
  }
  ged_member_release(first);
}

void ged_participant_arrive(ged_participant_t *participant, ged_model_t *model) {
  participant->state = GED_PARTICIPANT_ARRIVED;
  participant->member->is_taking_locks = false;
  participant->model = model;
  ged_group_t *group = participant->member->group;
  if (find_straggler(group, GED_PARTICIPANT_ARRIVED)) return;
  for (uint32_t rank = 0; rank < group->size; rank++)
    group->members[rank].participant->state = GED_PARTICIPANT_WORKING;
  ged_lockstep_submit(group, slice_done);
}

/* Passes the end of a loop on to the loops that it has met. */
static void end_together(const ged_group_member_t *member, bool stopped) {
  ged_group_t *group = member->group;
  for (ged_group_member_t *each = group->members; each < group->members + group->size; each++) {
    ged_participant_t *participant = each->participant;
    if (!participant || !participant->has_met || !participant->loop_io) continue;
    if (stopped) {
      ged_loop_io_stop(participant->loop_io);
      participant->on_change(participant->context);
    } else {
      participant->exhausted = member;
      if (participant->state == GED_PARTICIPANT_READY) refuse_uneven_data(participant);
    }
  }
}

static void break_by_run(const ged_group_member_t *member, const char *cause) {
  ged_group_break(member->group, ged_error(GED_ABORTED, "the run of rank %" PRIu32 " has ended: %s",
                                           member->rank, cause));
}

void ged_participant_cancel(const ged_participant_t *participant) {
  if (participant->state == GED_PARTICIPANT_WORKING) break_by_run(participant->member, "cancelled");
}

void ged_participant_leave(ged_participant_t *participant, ged_status_t status) {
  ged_group_member_t *member = participant->member;
  if (!member) return;
  ged_participant_withdraw(participant);
  participant->member = NULL;
  member->participant = NULL;
  member->is_taking_locks = false;
  if (status)
    break_by_run(member, ged_status_message(status));
  else if (participant->has_met && !ged_steps_finished(participant->steps))
    end_together(member, ged_loop_io_stopped(participant->loop_io));
  ged_member_release(member);
}
