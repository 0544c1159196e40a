/* Names and numbers on which the compiler and the runtime must agree for a training loop.
 *
 * A plan that assigns to variables or reads a queue runs many steps on the device in one call.
 * passes/lower/flow_control.c writes that loop, and runtime/exec/ sets its counters and reads its
 * trace. Neither may include the other, so what they share is here. A *step* is one execution of
 * the user's graph. This loop is not a While within a graph (subgraph.h). */
#pragma once

/* The variable, u64[1], in which every plan that assigns to variables counts its steps. */
#define GED_GLOBAL_STEP "ge_global_step"

/* A loop's counters, each an i64: the current step's number, from 0, and the last step's. */
enum { GED_COUNTER_CURRENT, GED_COUNTER_LAST, GED_COUNTER_COUNT };

/* The ids of trace tasks, which mark points of a step for profiling. The numbers are
 * GraphEngine's. */
enum {
  GED_TRACE_FORWARD_START = 1,
  GED_TRACE_BACKWARD_END = 2,
  GED_TRACE_FIRST_ALL_REDUCE = 3, /* All-reduce i starts at this + 2i, and ends at the next. */
  GED_TRACE_STEP_END = 65535,
};
