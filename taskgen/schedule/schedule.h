/* Planning, GraphEngine's GraphBuilder: the steps from an optimised graph without control flow to a
 * plan, and the data that they hand each other. All of it lies in the graph's arena.
 *
 * A plan has several *programs*: the step, the small branches of the training loop, and the load
 * program, which prepares the weights once. In each, a kernel node becomes a *job*, and a tensor's
 * storage a *buffer*. The steps order the jobs, put them on *streams* (queues that a device runs in
 * parallel), give the intermediate buffers offsets in one block of memory, the program's *arena*,
 * and add the *events* by which one stream waits for another. Streams come before offsets, because
 * two buffers may share bytes only if their uses are ordered. */
#pragma once
#include "core/ir/graph.h"
#include "core/target/cost.h"
#include "ged/v1/plan.pb-c.h"

typedef struct ged_kernel_job ged_kernel_job_t;

typedef struct ged_buffer {
  const char *name;
  Ged__V1__Space space;
  uint32_t index;             /* Of the input, output, variable, queue tensor or counter. */
  ged_dim_t size;             /* Of its elements, in bytes. */
  int64_t bytes, offset;      /* With padding. A guess if the size is open. */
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
  uint32_t position;
  GED_VEC(ged_buffer_t *) reads; /* Each once. */
  ged_buffer_t *workspace;
  GED_VEC(ged_kernel_job_t *) after; /* What must finish before it starts; perhaps with repeats. */

  ged_engine_t engine;
  double seconds;            /* Modelled. */
  ged_kernel_job_t *cluster; /* The first job of the chain that it belongs to. */
  uint32_t stream;
  GED_VEC(uint64_t) traces_before, traces_after; /* Log ids. */

  /* The jobs whose events it waits for. Until events are made: those that it could wait for at no
   * cost in time, which would let their memory be reused. */
  GED_VEC(ged_kernel_job_t *) waits;
  uint32_t waiters; /* How many jobs wait for its event. */
  uint32_t event;
  uint32_t
      finished_before; /* The first position from which every job starts after it has finished. */
};

/* One program. */
typedef struct {
  Ged__V1__Role role;
  ged_branch_t branch;
  bool pooled;       /* Its shapes are unknown: it gets one stream, and offsets only at run time. */
  bool offers_waits; /* Some job has such optional waits. */
  GED_VEC(ged_node_t *) kernels, boundaries;
  GED_VEC(const ged_node_t *) requirements;
  const ged_node_t *control; /* What ends it, or NULL. */
  GED_VEC(ged_kernel_job_t *) jobs;
  GED_VEC(ged_buffer_t *) buffers; /* Those in the weight region first, by offset. */
  ged_buffer_t **buffer_of;        /* By the id of a value that is its own storage. */
  uint32_t stream_count, event_count;
  int64_t arena_bytes;
  int64_t device_bytes,
      swap_bytes; /* The arena's lowest bytes, on the device; and its highest, for swap. */
} ged_schedule_t;

typedef struct {
  ged_graph_t *graph;
  const ged_options_t *options;
  uint64_t trace_id;
  ged_cost_model_t costs;
  ged_schedule_t programs[GED_BRANCH_COUNT + 1]; /* By branch, and then the load program. */
  size_t program_count;
  GED_VEC(const ged_node_t *) inputs, outputs, weights, variables, queues;
  GED_VEC(const ged_value_t *)
  residents;                 /* The weight region: constants, then the load's results. */
  int64_t *resident_offsets; /* By value id. */
  int64_t constant_bytes, weight_bytes;
} ged_plan_builder_t;

/* The steps follow in their order. `scratch` is cleared after each. */
typedef ged_status_t ged_build_fn(ged_plan_builder_t *build, ged_schedule_t *program,
                                  ged_arena_t *scratch);

/* Lists the graph's interface and its programs, and gives each weight its offset. */
void ged_list_programs(ged_plan_builder_t *build);

/* Makes a job of each kernel and a buffer of each storage, sized with the target's padding. */
ged_build_fn ged_build_jobs;

/* Orders the jobs so that memory is freed early. */
ged_build_fn ged_build_order;

/* Writes straight into concatenations, and computes in place where an input dies. */
ged_build_fn ged_build_aliases;

/* Places each job on an engine, models its time, and joins chains into clusters. */
ged_build_fn ged_build_clusters;

/* Gives each cluster the stream on which it can start soonest. */
ged_build_fn ged_build_streams;

/* Marks the profiling points, if the options ask for them. */
ged_build_fn ged_build_profiling;

/* Sets each job's finished_before, supposing that all optional waits are made. */
ged_build_fn ged_build_lifetimes;

/* Gives each buffer in the arena its offset, and checks the memory limit. */
ged_build_fn ged_build_memory;

/* Orders streams by events, each of which data or reused memory needs, and splits the streams that
 * are too long. */
ged_build_fn ged_build_events;

/* Writes the plan's message, which lies in `arena` and borrows nothing from the build. */
GED_MUST_USE ged_status_t ged_generate_plan(ged_plan_builder_t *build, ged_arena_t *arena,
                                            Ged__V1__Plan **out);

/* Orders a job that overwrites a buffer after its other readers. */
void ged_follow_readers(ged_kernel_job_t *job, const ged_buffer_t *buffer, ged_arena_t *arena);

/* Orders each job that writes a buffer first after the users of what lay there before. */
void ged_follow_previous_users(const ged_schedule_t *program, ged_arena_t *arena,
                               ged_arena_t *scratch);

/* Sorts jobs by position. */
void ged_sort_jobs(ged_kernel_job_t **jobs, size_t count);

/* How many tasks a job becomes: its waits, traces, kernel and record. */
static inline size_t ged_task_count(const ged_kernel_job_t *job) {
  return job->waits.size + job->traces_before.size + 1 + job->traces_after.size +
         (job->waiters > 0);
}

/* The buffer that holds a value, or that it is a view of. */
static inline ged_buffer_t *ged_buffer_of(const ged_schedule_t *program, const ged_value_t *value) {
  return program->buffer_of[value->place->storage->id];
}

/* The buffer that is really there, after results in place have taken over their inputs'. */
static inline ged_buffer_t *ged_real_buffer(ged_buffer_t *buffer) {
  return buffer->reused ? buffer->reused : buffer;
}

/* The real buffer as a job finds it, which after a swap is another. */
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
