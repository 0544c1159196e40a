/* Planning, GraphEngine's GraphBuilder: turns an optimised graph without control flow into a plan.
 * This header declares the *planners*, the functions that do so in turn, and the data that they
 * hand each other, which lives as long as the graph. taskgen/compile.c calls them.
 *
 * A plan has several *programs*, or lists of tasks. The step program executes the graph once, and
 * the load program prepares the weights. A graph that repeats its step on the device also has small
 * programs that jump back to the step, end the loop and exit.
 *
 * In each program, a kernel node becomes a *job*, and a tensor's storage a *buffer*. The planners
 * order the jobs, put them on *streams* (queues that a device runs in parallel), give the
 * intermediate buffers offsets in one block of memory, the program's *arena*, and add the *events*
 * by which one stream waits for another. Streams come before offsets, because two buffers may share
 * bytes only if their uses are ordered. If the arena is too large, *swap*
 * (taskgen/memory/swap/swap.h) then moves idle buffers to the host's memory. */
#pragma once
#include "core/ir/graph.h"
#include "core/target/cost.h"
#include "ged/v1/plan.pb-c.h"

typedef struct ged_kernel_job ged_kernel_job_t;

/* The storage of one tensor, or a kernel's workspace. */
typedef struct ged_buffer {
  const char *name;
  Ged__V1__Space space;       /* Where it lies: the arena, an input, a variable, and so on. */
  uint32_t index;             /* Of the input, output, variable, queue tensor or counter. */
  ged_dim_t size;             /* Of its elements, in bytes. */
  int64_t bytes, offset;      /* With padding. A guess if only a run knows the size. */
  const ged_value_t *storage; /* NULL for a workspace. */
  const ged_type_t *port;     /* For an input, output or queue tensor: what the caller sees. */
  struct ged_buffer *reused;  /* The buffer that it lies in, if it has no memory of its own... */
  ged_dim_t shift;            /* ...and from which element on. */
  ged_kernel_job_t *writer;
  GED_VEC(ged_kernel_job_t *) readers; /* Each once. */
  uint32_t number;                     /* In its program's list. */
  bool on_host;                        /* On an accelerator: it is in the host's memory. */
  bool swapped;                        /* It is where swap keeps a tensor on the host. */
  /* With swap: the buffer that holds it after each copy back from the host, in order. */
  GED_VEC(struct ged_buffer *) reloads;
} ged_buffer_t;

/* One launch of a kernel, which becomes a task of the plan. */
struct ged_kernel_job {
  ged_node_t *node;
  uint32_t position;             /* In its program's order of jobs. */
  GED_VEC(ged_buffer_t *) reads; /* Each once. */
  ged_buffer_t *workspace;
  GED_VEC(ged_kernel_job_t *) after; /* What must finish before it starts; perhaps with repeats. */

  ged_engine_t engine;       /* The kind of execution unit that runs it. */
  double seconds;            /* Modelled. */
  ged_kernel_job_t *cluster; /* The first job of the chain that it belongs to. */
  uint32_t stream;
  GED_VEC(uint64_t) traces_before, traces_after; /* The ids of profiling marks around it. */

  /* The jobs whose events it waits for. Until ged_build_events, these are *optional waits*: jobs on
   * other streams that it could wait for at no cost in time, so that their memory could be
   * reused. */
  GED_VEC(ged_kernel_job_t *) waits;
  uint32_t waiters; /* How many jobs wait for its event. */
  uint32_t event;
  /* Every job from this position on starts after this one has finished. */
  uint32_t finished_before;
};

/* One program. */
typedef struct {
  /* Whether it is the step program, the load program or one that is jumped to. */
  Ged__V1__Role role;
  ged_branch_t branch; /* Which program of the loop on the device it is (core/ir/graph.h). */
  /* The program's shapes are unknown, so it gets one stream, and offsets only at run time. */
  bool pooled;
  bool overlaps;     /* Its collectives have a stream of their own. */
  bool offers_waits; /* Some job has optional waits. */
  /* The nodes that compute, and those that only name a value that enters or leaves. */
  GED_VEC(ged_node_t *) kernels, boundaries;
  GED_VEC(const ged_node_t *) requirements; /* Conditions on sizes, which a run checks. */
  const ged_node_t *control;                /* The jump or exit that ends it, or NULL. */
  GED_VEC(ged_kernel_job_t *) jobs;
  GED_VEC(ged_buffer_t *) buffers; /* Those in the weight region first, by offset. */
  ged_buffer_t **buffer_of;        /* By the id of a value that is its own storage. */
  uint32_t stream_count, event_count;
  int64_t arena_bytes;
  /* The arena's lowest device_bytes are on the device, and swap uses its highest swap_bytes. */
  int64_t device_bytes, swap_bytes;
} ged_schedule_t;

typedef struct {
  ged_graph_t *graph; /* The graph that is being planned. */
  const ged_options_t *options;
  uint64_t trace_id; /* The id of the profiling trace that marks the start of the forward pass. */
  ged_cost_model_t costs;
  ged_schedule_t programs[GED_BRANCH_COUNT + 1]; /* By branch, and then the load program. */
  size_t program_count;
  GED_VEC(const ged_node_t *) inputs, outputs, weights, variables, queues;
  /* The *weight region*, which lasts from step to step: constants, then the load's results. */
  GED_VEC(const ged_value_t *) residents;
  int64_t *resident_offsets; /* By value id. */
  int64_t constant_bytes, weight_bytes;
} ged_plan_builder_t;

/* A planner works on one program. The planners are declared below in the order in which they run.
 * `scratch` is cleared after each. */
typedef ged_status_t ged_build_fn(ged_plan_builder_t *build, ged_schedule_t *program,
                                  ged_arena_t *scratch);

/* Lists the graph's interface and its programs, and gives each weight its offset. */
void ged_list_programs(ged_plan_builder_t *build);

/* Makes a job of each kernel, with its engine and modelled time, and a buffer of each storage,
 * sized with the target's padding. */
ged_build_fn ged_build_jobs;

/* Orders the jobs so that memory is freed early. */
ged_build_fn ged_build_order;

/* Moves jobs so that collectives run beside compute, where that pays or hcom_parallel asks. */
ged_build_fn ged_build_overlap;

/* Writes straight into concatenations, and computes in place where an input has no later reader. */
ged_build_fn ged_build_aliases;

/* Joins each chain of dependent jobs into a *cluster*, which stays on one stream. */
ged_build_fn ged_build_clusters;

/* Gives each cluster the stream on which it can start soonest. */
ged_build_fn ged_build_streams;

/* Marks the profiling points, if the options ask for them. */
ged_build_fn ged_build_profiling;

/* Sets each job's finished_before, supposing that all optional waits are made. */
ged_build_fn ged_build_lifetimes;

/* Gives each buffer in the arena its offset. */
ged_build_fn ged_build_memory;

/* Adds the events that data dependencies and reused memory need between streams, and splits the
 * streams that are too long. */
ged_build_fn ged_build_events;

/* Writes the plan's message, which lies in `arena` and borrows nothing from the build. */
GED_MUST_USE ged_status_t ged_generate_plan(ged_plan_builder_t *build, ged_arena_t *arena,
                                            Ged__V1__Plan **out);

/* Orders a job that overwrites a buffer after its other readers. */
void ged_follow_readers(ged_kernel_job_t *job, const ged_buffer_t *buffer, ged_arena_t *arena);

/* Orders each buffer's first writer after the jobs that used the same bytes for an earlier
 * buffer. */
void ged_follow_previous_users(const ged_schedule_t *program, ged_arena_t *arena,
                               ged_arena_t *scratch);

/* Sorts jobs by position. */
void ged_sort_jobs(ged_kernel_job_t **jobs, size_t count);

/* How many tasks a job becomes: its waits, its profiling marks, its kernel, and the recording of
 * its event. */
static inline size_t ged_task_count(const ged_kernel_job_t *job) {
  return job->waits.size + job->traces_before.size + 1 + job->traces_after.size +
         (job->waiters > 0);
}

/* The buffer that holds a value, or that it is a view of. */
static inline ged_buffer_t *ged_buffer_of(const ged_schedule_t *program, const ged_value_t *value) {
  return program->buffer_of[value->place->storage->id];
}

/* The buffer that owns the memory: for a result computed in place, the one that it lies in. */
static inline ged_buffer_t *ged_real_buffer(ged_buffer_t *buffer) {
  return buffer->reused ? buffer->reused : buffer;
}

/* As ged_real_buffer, but if swap has copied it back from the host before `job`, the buffer of the
 * latest such copy. */
static inline ged_buffer_t *ged_buffer_at(ged_buffer_t *buffer, const ged_kernel_job_t *job) {
  buffer = ged_real_buffer(buffer);
  size_t low = 0, high = buffer->reloads.size;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (buffer->reloads.data[middle]->writer->position <= job->position)
      low = middle + 1;
    else
      high = middle;
  }
  return low ? buffer->reloads.data[low - 1] : buffer;
}

static inline bool ged_in_arena(const ged_buffer_t *buffer) {
  return buffer->space == GED__V1__SPACE__SPACE_ARENA;
}
