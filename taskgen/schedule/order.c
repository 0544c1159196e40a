/* Orders a program's jobs for a low peak of memory. The graph's own order is kept, except that a
 * job which frees as much as it takes runs as soon as it can. In a training step, that applies each
 * update as soon as its gradient exists.
 *
 * A step that fails must leave its variables unchanged (runtime/exec/transaction.h), so it copies
 * those that it writes before it is known whether any job will fail on data. Hence indices and
 * divisors, which *decide* that, are computed early where it takes little memory, and no update
 * runs early until all of them are there. */
#include <stdlib.h>

#include "core/ir/data_checks.h"
#include "taskgen/schedule/schedule.h"

/* The largest results that are computed early for a check: of integers, and of any type. */
enum { HOISTED_INDEX_BYTES = 1 << 20, HOISTED_BYTES = 64 };

/* The most that a job may add to the arena and still run early for the sake of updates. */
enum { COEFFICIENT_BYTES = 1 << 16 };

typedef GED_VEC(ged_kernel_job_t *) jobs_t;

typedef struct {
  jobs_t successors;
  size_t blockers;
  int64_t growth; /* What the arena would gain if it ran now. */
  bool listed;
  bool assigns; /* It writes a variable. */
  bool decides; /* It writes what a check reads, or is itself the check. */
  bool hoisted; /* It runs as soon as it can, because a check or the updates need it. */
} state_t;

typedef struct {
  ged_arena_t *scratch;
  state_t *states; /* By position in the graph's order. */
  size_t *unread;  /* By buffer: how many readers have not run. */
  jobs_t listed, eager;
  size_t undecided; /* The jobs that decide, and are not listed. */
  jobs_t updates;   /* Updates that wait for those or free memory. They go before eager jobs. */
} orderer_t;

static void consider(orderer_t *o, ged_kernel_job_t *job) {
  const state_t *state = &o->states[job->position];
  if (state->blockers || (state->growth > 0 && !state->hoisted)) return;
  bool is_update = state->assigns && !state->decides && (o->undecided || state->growth < 0);
  jobs_t *jobs = is_update ? &o->updates : &o->eager;
  GED_PUSH(o->scratch, jobs, job);
}

/* Credits a buffer's bytes to its one remaining reader. */
static void credit_last_reader(orderer_t *o, const ged_buffer_t *buffer) {
  for (size_t i = 0; i < buffer->readers.size && ged_in_arena(buffer); i++) {
    ged_kernel_job_t *reader = buffer->readers.data[i];
    if (o->states[reader->position].listed) continue;
    o->states[reader->position].growth -= buffer->bytes;
    consider(o, reader);
  }
}

static void release_successors(orderer_t *o, const ged_kernel_job_t *job) {
  const jobs_t *successors = &o->states[job->position].successors;
  for (size_t i = successors->size; i-- > 0;) {
    o->states[successors->data[i]->position].blockers--;
    consider(o, successors->data[i]);
  }
}

static void list_job(orderer_t *o, ged_kernel_job_t *job) {
  state_t *state = &o->states[job->position];
  if (state->listed) return;
  state->listed = true;
  o->listed.data[o->listed.size++] = job;
  o->undecided -= state->decides;
  for (size_t i = 0; i < job->reads.size; i++)
    if (--o->unread[job->reads.data[i]->number] == 1) credit_last_reader(o, job->reads.data[i]);
  release_successors(o, job);
}

/* A whole backward pass may be eager, and its gradients would pile up if it went before updates. */
static ged_kernel_job_t *take_eager_job(orderer_t *o) {
  jobs_t *jobs = o->updates.size && !o->undecided ? &o->updates : &o->eager;
  return jobs->size ? jobs->data[--jobs->size] : NULL;
}

/* The first job that has not run is ready. */
static void visit_job(orderer_t *o, ged_kernel_job_t *job) {
  for (; job; job = take_eager_job(o)) list_job(o, job);
}

/* The job after which it is known whether a node will fail, or NULL. The node is the job's own, or
 * a member of its fusion group. */
static ged_kernel_job_t *find_decider(const ged_schedule_t *program, ged_kernel_job_t *job,
                                      const ged_node_t *node) {
  if (!node->output_count || !ged_op_checks_data(node->op, node->outputs->type.dtype)) return NULL;
  const ged_value_t *checked = ged_input(node, GED_CHECKED_INPUT);
  if (node != job->node) {
    if (checked->producer->op != GED_OP_INPUT) return job;
    checked = ged_input(job->node, (uint32_t)ged_attr_int(checked->producer, 0));
  }
  return ged_buffer_of(program, checked)->writer;
}

static void note_decider(orderer_t *o, const ged_kernel_job_t *job) {
  if (!job || o->states[job->position].decides) return;
  o->states[job->position].decides = o->states[job->position].hoisted = true;
  o->undecided++;
}

static bool is_light(const ged_schedule_t *program, const ged_kernel_job_t *job) {
  for (uint32_t i = 0; i < job->node->output_count; i++) {
    const ged_value_t *result = &job->node->outputs[i];
    const ged_buffer_t *buffer = ged_buffer_of(program, result);
    bool is_float = ged_dtype_in(result->type.dtype, GED_FLOATS);
    if (!ged_in_arena(buffer) || buffer->bytes > (is_float ? HOISTED_BYTES : HOISTED_INDEX_BYTES))
      return false;
  }
  return !ged_op_is(job->node->op, GED_COLLECTIVE);
}

/* False if no job writes a variable. */
static bool mark_updates(orderer_t *o, const ged_schedule_t *program) {
  bool any = false;
  for (size_t i = 0; i < program->buffers.size; i++) {
    const ged_buffer_t *buffer = program->buffers.data[i];
    if (buffer->space != GED__V1__SPACE__SPACE_VARIABLE || !buffer->writer) continue;
    any = o->states[buffer->writer->position].assigns = true;
  }
  return any;
}

static void hoist_checks(orderer_t *o, const ged_schedule_t *program) {
  for (size_t i = 0; i < program->jobs.size; i++) {
    ged_kernel_job_t *job = program->jobs.data[i];
    note_decider(o, find_decider(program, job, job->node));
    if (job->node->body)
      GED_EACH_NODE (job->node->body, node) note_decider(o, find_decider(program, job, node));
  }
  for (size_t i = program->jobs.size; i-- > 0;) {
    ged_kernel_job_t *job = program->jobs.data[i];
    o->states[i].hoisted = o->states[i].hoisted && is_light(program, job);
    if (!o->states[i].hoisted) continue;
    for (size_t j = 0; j < job->after.size; j++)
      o->states[job->after.data[j]->position].hoisted = true;
    consider(o, job);
  }
}

static int64_t written_bytes(const ged_schedule_t *program, const ged_kernel_job_t *job) {
  int64_t bytes = 0;
  for (uint32_t i = 0; i < job->node->output_count; i++)
    bytes += ged_buffer_of(program, &job->node->outputs[i])->bytes;
  return bytes;
}

/* An optimiser's coefficients, such as Adam's bias corrections, come last in the graph, where every
 * gradient would wait for them. So small jobs that lead only to updates run as soon as they can. */
static void hoist_coefficients(orderer_t *o, const ged_schedule_t *program) {
  bool *updates = GED_NEW(o->scratch, bool, program->jobs.size);
  for (size_t i = program->jobs.size; i-- > 0;) {
    state_t *state = &o->states[i];
    ged_kernel_job_t *job = program->jobs.data[i];
    updates[i] = state->successors.size > 0 && !ged_op_is(job->node->op, GED_COLLECTIVE);
    for (size_t j = 0; j < state->successors.size; j++)
      updates[i] &= updates[state->successors.data[j]->position];
    updates[i] |= state->assigns;
    if (!updates[i] || written_bytes(program, job) > COEFFICIENT_BYTES) continue;
    state->hoisted = true;
    consider(o, job);
  }
}

ged_status_t ged_build_order(ged_plan_builder_t *build, ged_schedule_t *program,
                             ged_arena_t *scratch) {
  (void)build;
  size_t count = program->jobs.size;
  orderer_t o = {scratch, GED_NEW(scratch, state_t, count),
                 GED_NEW(scratch, size_t, program->buffers.size),
                 .listed.data = GED_NEW(scratch, ged_kernel_job_t *, count)};
  for (size_t i = 0; i < count; i++) {
    ged_kernel_job_t *job = program->jobs.data[i];
    o.states[i].blockers = job->after.size;
    for (size_t j = 0; j < job->after.size; j++)
      GED_PUSH(scratch, &o.states[job->after.data[j]->position].successors, job);
  }
  for (size_t i = 0; i < program->buffers.size; i++) {
    const ged_buffer_t *buffer = program->buffers.data[i];
    o.unread[i] = buffer->readers.size;
    if (!ged_in_arena(buffer) || buffer->readers.size == 0) continue;
    o.states[buffer->writer->position].growth += buffer->bytes;
    if (buffer->readers.size == 1)
      o.states[buffer->readers.data[0]->position].growth -= buffer->bytes;
  }
  if (mark_updates(&o, program)) {
    hoist_checks(&o, program);
    hoist_coefficients(&o, program);
  }
  for (size_t i = 0; i < count; i++) visit_job(&o, program->jobs.data[i]);
  for (uint32_t i = 0; i < count; i++) {
    program->jobs.data[i] = o.listed.data[i];
    o.listed.data[i]->position = i;
  }
  return GED_OK;
}

static int by_position(const void *a, const void *b) {
  uint32_t x = (*(ged_kernel_job_t *const *)a)->position,
           y = (*(ged_kernel_job_t *const *)b)->position;
  return (x > y) - (x < y);
}

void ged_sort_jobs(ged_kernel_job_t **jobs, size_t count) {
  if (count > 1) qsort(jobs, count, sizeof *jobs, by_position);
}
