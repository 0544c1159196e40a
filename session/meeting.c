#include "session/meeting.h"

#include <inttypes.h>

#include "core/tensor_info.h"
#include "session/lockstep.h"

static bool take_no_step(void *data) {
  (void)data;
  return false;
}

ged_status_t ged_seat_take(ged_seat_t *seat, ged_group_member_t *member) {
  if (member->seat)
    return ged_error(GED_FAILED_PRECONDITION,
                     "rank %" PRIu32 " of group \"%s\" has a run with collectives already, and may "
                     "have one at a time",
                     member->rank, member->group->name);
  seat->member = ged_member_retain(member);
  member->seat = seat;
  ged_steps_pace(seat->steps, (ged_pace_t){take_no_step});
  return GED_OK;
}

ged_status_t ged_seat_check(const ged_seat_t *seat) {
  return ged_status_clone(seat->member->group->failure);
}

/* The first member that has not come so far, or NULL. */
static const ged_group_member_t *find_straggler(const ged_group_t *group, unsigned state) {
  for (const ged_group_member_t *each = group->members; each < group->members + group->size; each++)
    if (!each->seat || each->seat->state != state) return each;
  return NULL;
}

static void time_out(void *data) {
  ged_seat_t *seat = data;
  seat->alarm = NULL;
  ged_group_t *group = seat->member->group;
  const ged_group_member_t *absent = find_straggler(group, GED_SEAT_READY);
  ged_group_break(group,
                  ged_error(GED_ABORTED, "rank %td %s, and rank %" PRIu32 " has waited %g s for it",
                            absent - group->members,
                            absent->group ? "has not come to the next step"
                                          : "has not joined it on this daemon",
                            seat->member->rank, (double)seat->member->timeout_ms / 1e3));
}

void ged_seat_withdraw(ged_seat_t *seat) {
  ged_executor_t *executor = seat->member->group->service->executor;
  if (seat->alarm) executor->clear_alarm(seat->alarm);
  seat->alarm = NULL;
  seat->state = GED_SEAT_IDLE;
}

/* An input or, numbered on from those, a tensor of a queue. NULL past the last. */
static const Ged__V1__TensorInfo *port_of(const Ged__V1__Plan *plan, size_t index) {
  if (index < plan->n_inputs) return plan->inputs[index];
  index -= plan->n_inputs;
  for (size_t i = 0; i < plan->n_queues; index -= plan->queues[i++]->n_tensors)
    if (index < plan->queues[i]->n_tensors) return plan->queues[i]->tensors[index];
  return NULL;
}

static ged_status_t check_same_plan(const ged_group_member_t *first,
                                    const ged_group_member_t *other) {
  const Ged__V1__Plan *a = ged_plan_message(first->seat->plan);
  const Ged__V1__Plan *b = ged_plan_message(other->seat->plan);
  if (strcmp(a->key, b->key) == 0) return GED_OK;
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
    ged_seat_withdraw(each->seat);
    each->seat->state = GED_SEAT_CALLED;
    each->seat->on_call(each->seat->context);
  }
  ged_member_release(first);
}

static void refuse_uneven_data(const ged_seat_t *seat) {
  ged_group_break(seat->member->group, ged_error(GED_FAILED_PRECONDITION,
                                                 "the batches of rank %" PRIu32
                                                 " have ended, and rank %" PRIu32 " has more",
                                                 seat->exhausted->rank, seat->member->rank));
}

void ged_seat_ready(ged_seat_t *seat) {
  ged_group_t *group = seat->member->group;
  ged_executor_t *executor = group->service->executor;
  seat->state = GED_SEAT_READY;
  if (seat->exhausted)
    refuse_uneven_data(seat);
  else if (find_straggler(group, GED_SEAT_READY))
    seat->alarm = executor->set_alarm(executor, seat->member->timeout_ms, time_out, seat);
  else
    call_all(group);
}

/* A step that is torn on one rank fails on all, lest they be left at different steps. */
static void slice_done(ged_group_t *group, ged_status_t *statuses, bool stepped) {
  ged_group_member_t *first = ged_member_retain(group->members), *end = first + group->size;
  bool is_torn = false;
  for (ged_group_member_t *each = first; each < end; each++) {
    each->seat->has_met |= stepped;
    is_torn |= ged_model_take_torn(each->seat->model);
    ged_steps_pace(each->seat->steps, (ged_pace_t){take_no_step});
  }
  for (uint32_t rank = 0; rank < group->size && group->failure; rank++) {
    if (!statuses[rank]) continue;
    ged_status_free(statuses[rank]); /* The break has cancelled the step, and is the cause. */
    statuses[rank] = ged_status_clone(group->failure);
  }
  ged_status_t failure = ged_communicator_check(group->communicator);
  if (failure) ged_group_break(group, failure);
  ged_communicator_mend(group->communicator);
  for (ged_group_member_t *each = first; each < end; each++) {
    if (is_torn && !statuses[each->rank]) statuses[each->rank] = ged_status_clone(group->failure);
    each->seat->is_torn = is_torn;
    each->seat->state = GED_SEAT_IDLE;
    each->seat->on_done(each->seat->context, statuses[each->rank]);
  }
  ged_member_release(first);
}

void ged_seat_arrive(ged_seat_t *seat, ged_model_t *model) {
  seat->state = GED_SEAT_ARRIVED;
  seat->model = model;
  ged_group_t *group = seat->member->group;
  if (find_straggler(group, GED_SEAT_ARRIVED)) return;
  for (uint32_t rank = 0; rank < group->size; rank++)
    group->members[rank].seat->state = GED_SEAT_WORKING;
  ged_lockstep_submit(group, slice_done);
}

/* Passes the end of a loop on to the loops that it has met. */
static void end_together(const ged_group_member_t *member, bool stopped) {
  ged_group_t *group = member->group;
  for (ged_group_member_t *each = group->members; each < group->members + group->size; each++) {
    ged_seat_t *seat = each->seat;
    if (!seat || !seat->has_met || !seat->conveyor) continue;
    if (stopped) {
      ged_conveyor_stop(seat->conveyor);
      seat->on_change(seat->context);
    } else {
      seat->exhausted = member;
      if (seat->state == GED_SEAT_READY) refuse_uneven_data(seat);
    }
  }
}

static void break_by_run(const ged_group_member_t *member, const char *cause) {
  ged_group_break(member->group, ged_error(GED_ABORTED, "the run of rank %" PRIu32 " has ended: %s",
                                           member->rank, cause));
}

void ged_seat_cancel(const ged_seat_t *seat) {
  if (seat->state == GED_SEAT_WORKING) break_by_run(seat->member, "cancelled");
}

void ged_seat_leave(ged_seat_t *seat, ged_status_t status) {
  ged_group_member_t *member = seat->member;
  if (!member) return;
  ged_seat_withdraw(seat);
  seat->member = NULL;
  member->seat = NULL;
  if (status)
    break_by_run(member, ged_status_message(status));
  else if (seat->has_met && !ged_steps_finished(seat->steps))
    end_together(member, ged_conveyor_stopped(seat->conveyor));
  ged_member_release(member);
}
