/* A loaded plan, as loading leaves it for the executor. */
#pragma once
#include "runtime/instances.h"

/* One of the plan's programs, other than the load program. */
typedef struct {
  const Ged__V1__Program *message;
  const Ged__V1__Task *control; /* Or NULL. */
  ged_template_t *template;     /* If it is open. */
  ged_program_t prepared;       /* If it is not. */
  size_t span_count;            /* Its kernels and traces. */
  uint64_t timed_in;            /* The latest step that has spans of it. */
} ged_routine_t;

struct ged_model {
  ged_plan_t *plan;
  ged_arena_t memory;
  ged_frame_t frame;
  ged_preparer_t preparer;
  ged_instances_t instances;
  ged_routine_t *routines; /* By program number. */
  size_t routine_count;
  const void **feeds;
  ged_span_t *spans; /* NULL until a run is timed. */
  uint64_t step;     /* Counts from 1, through all runs. */
  uint32_t gear;
  bool assigns;
  bool iterates; /* A program may run twice in a step. */

  /* The most of any program. */
  uint32_t stream_count, event_count;
  size_t task_count;
};
