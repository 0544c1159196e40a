/* Where the runs of a group's members meet. A run waits for the others on the loop, holding
 * nothing. Once all are ready and have their turns, one job runs a slice of steps for all of them.
 *
 * Steps meet one by one, however they are divided into runs. But loops that have met end together:
 * stopping one stops the others, and once one is out of data the others may take no further step.
 */
#pragma once
#include "session/conveyor.h"
#include "session/group.h"

/* A run's place in its group. The run zeroes it and sets the members above the gap. */
typedef struct ged_seat {
  const ged_plan_t *plan;
  ged_steps_t *steps;
  ged_conveyor_t *conveyor;         /* NULL unless it is a loop. */
  void (*on_change)(void *context); /* The group has broken, or the conveyor was stopped. */
  void (*on_call)(void *context);   /* All are ready. Get the turns, then call ged_seat_arrive. */
  ged_status_t (*work)(void *context, ged_context_t *device_context); /* On some thread. */
  void (*on_done)(void *context, ged_status_t status); /* After `work`, and owns its status. */
  void *context;

  ged_group_member_t *member; /* NULL unless it is taken. */
  enum { GED_SEAT_IDLE, GED_SEAT_READY, GED_SEAT_CALLED, GED_SEAT_ARRIVED, GED_SEAT_WORKING } state;
  ged_model_t *model;
  ged_alarm_t *alarm;
  bool has_met;
  bool is_torn; /* For on_done: ged_model_take_torn has said so of some member's model. */
  /* One whose loop has met this one, and has run out of data. */
  const ged_group_member_t *exhausted;
} ged_seat_t;

/* A member has one seat. From now on its steps run only in meetings. */
GED_MUST_USE ged_status_t ged_seat_take(ged_seat_t *seat, ged_group_member_t *member);

/* A copy of the reason why the group has broken, or GED_OK. */
GED_MUST_USE ged_status_t ged_seat_check(const ged_seat_t *seat);

/* The run can take a step, and the group is whole. Callbacks may come before this returns. */
void ged_seat_ready(ged_seat_t *seat);
void ged_seat_withdraw(ged_seat_t *seat); /* Takes that back, before on_call. */
void ged_seat_arrive(ged_seat_t *seat, ged_model_t *model);

/* The run has been cancelled. If it is working, that breaks the group, which stops the step. */
void ged_seat_cancel(const ged_seat_t *seat);

/* The run has ended with `status`, which is borrowed. An error breaks the group. Does nothing if
 * the seat was never taken. */
void ged_seat_leave(ged_seat_t *seat, ged_status_t status);
