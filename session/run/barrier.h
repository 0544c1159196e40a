/* The barrier at which the runs of a group's members (session/state/group.h) wait for one another,
 * since a collective needs all ranks at once. A *group* is sessions that train as the ranks of one
 * model, a *run* is a call that executes a graph for one or more steps, and a *participant* is such
 * a run's state at the barrier.
 *
 * A run waits on the event loop, holding no thread and no lock. Once all are ready and have taken
 * their locks, one worker runs a time slice (about GED_SLICE_NS) of steps for all of them: see
 * lockstep.h. Steps are matched one by one, however each rank divides them into runs. But training
 * loops (runs that stream their batches: see loop_io.h) that have taken a step together also end
 * together: stopping one stops the others, and once one is out of data the others may take no
 * further step. */
#pragma once
#include "session/run/loop_io.h"
#include "session/state/group.h"

/* A run's place in its group. The run zeroes it and sets the members above the gap. */
typedef struct ged_participant {
  const ged_plan_t *plan;
  ged_steps_t *steps;
  ged_loop_io_t *loop_io;           /* NULL unless the run is a training loop. */
  void (*on_change)(void *context); /* The group has broken, or the loop I/O was stopped. */
  /* All members are ready. The run takes its locks, and then calls ged_participant_arrive. */
  void (*on_call)(void *context);
  /* On a worker, before and after the slice's steps. The first calls ged_steps_begin_slice. */
  ged_status_t (*begin_slice)(void *context);
  ged_status_t (*end_slice)(void *context);
  void (*on_done)(void *context, ged_status_t status); /* After the slice, and owns its status. */
  void *context;

  ged_group_member_t *member; /* NULL until ged_participant_take. */
  enum {
    GED_PARTICIPANT_IDLE,
    GED_PARTICIPANT_READY,
    GED_PARTICIPANT_CALLED,
    GED_PARTICIPANT_ARRIVED,
    GED_PARTICIPANT_WORKING
  } state;
  ged_model_t *model;
  ged_alarm_t *alarm;
  bool has_met; /* It has taken a step together with the other members' runs. */
  /* For on_done: on some member, a step stopped half-way through its updates and could not be
   * undone (ged_model_take_torn). */
  bool is_torn;
  /* A member whose training loop has stepped with this one and then run out of data, or NULL. */
  const ged_group_member_t *exhausted;
} ged_participant_t;

/* Makes this the member's participant, or fails if it has one already. From now on the run's steps
 * run only together with the other members'. */
GED_MUST_USE ged_status_t ged_participant_take(ged_participant_t *participant,
                                               ged_group_member_t *member);

/* A copy of the reason why the group has broken, or GED_OK. */
GED_MUST_USE ged_status_t ged_participant_check(const ged_participant_t *participant);

/* Says that the run can take a step. The group must not have broken. Callbacks may come before this
 * returns. */
void ged_participant_ready(ged_participant_t *participant);

/* Takes ged_participant_ready back, before on_call has come. */
void ged_participant_withdraw(ged_participant_t *participant);

/* Says, after on_call, that the run holds its locks. `model` is its plan, which its first slice has
 * loaded on the device. */
void ged_participant_arrive(ged_participant_t *participant, ged_model_t *model);

/* Says that the run has been cancelled. If it is working, that breaks the group, which stops the
 * step. */
void ged_participant_cancel(const ged_participant_t *participant);

/* Says that the run has ended with `status`, which is borrowed. An error breaks the group. Does
 * nothing if the participant was never taken. */
void ged_participant_leave(ged_participant_t *participant, ged_status_t status);
