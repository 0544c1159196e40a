/* Plays a plan's tasks against their modelled times, to find how long a step takes when streams
 * overlap and ranks wait for one another, and where that time goes. Times are in nanoseconds, and
 * stop growing at INT64_MAX. None is a measurement. */
#pragma once
#include "core/base/arena.h"
#include "ged/v1/plan.pb-c.h"

/* Where a device's time goes. The three add up to the step. */
typedef struct {
  uint64_t compute_ns; /* Some kernel is computing. */
  uint64_t exposed_ns; /* None is, because of a collective, a send, a copy or an event. */
  uint64_t bubble_ns;  /* It waits for another stage of a pipeline, or has finished before one. */
} ged_step_split_t;

/* A stretch of time in which a stage works on one program. What lies between spans is bubble. */
typedef struct {
  uint64_t start_ns, end_ns;
  const Ged__V1__Program *program;
  uint32_t execution; /* How often the stage has run that program before, in this step. */
  bool computes;      /* Whether most of the program's time is compute, and not traffic. */
} ged_stage_span_t;

typedef struct {
  ged_step_split_t split;
  GED_VEC(ged_stage_span_t) spans; /* In order. */
} ged_stage_timeline_t;

typedef struct {
  uint64_t step_ns;       /* 0 if it depends on a run's shapes or data. There is then no stage. */
  ged_step_split_t split; /* That of the stage with the least bubble. */
  ged_stage_timeline_t *stages; /* A plan without a pipeline has one. */
  size_t stage_count;
} ged_timeline_t;

/* A step of a whole plan, for any number of devices, in the gear that takes longest. A stage goes
 * at the pace of its slowest rank, and a send between stages starts when both are there, which
 * gives the bubbles. The result lies in `arena`, and points into the plan. */
ged_timeline_t ged_plan_timeline(const Ged__V1__Plan *whole, ged_arena_t *arena);

/* The step_ns of ged_plan_timeline, without the cost of its spans. */
uint64_t ged_plan_step_ns(const Ged__V1__Plan *whole);

/* One execution of a program with no wait for another rank, and so with no bubble. It leaves
 * garbage in `scratch`. */
ged_step_split_t ged_program_split(const Ged__V1__Program *program, ged_arena_t *scratch);
