/* The graph's own order is kept, except that a job which frees as much as it takes runs as soon as
 * it can. In a training step, that applies each update as soon as its gradient exists.
 *
 * With hcom_parallel a collective stays in flight: light jobs that need it are put off until the
 * next collective or a heavy job does, so that they do not hold up their stream. Neither side may
 * get two collectives ahead of the other, or buckets would pile up between them. */
#include <stdlib.h>

#include "taskgen/schedule.h"

typedef GED_VEC(ged_job_t *) jobs_t;

typedef struct {
  jobs_t successors;
  size_t blockers;
  int64_t growth; /* What the arena would gain if it ran now. */
  bool listed;
} state_t;

typedef struct {
  ged_arena_t *scratch, *arena;
  state_t *states; /* By position in the graph's order. */
  size_t *unread;  /* By buffer: how many readers have not run. */
  jobs_t listed, eager, put_off;
  bool overlaps;
  ged_job_t *in_flight; /* Listed, but its successors are still blocked. */
  ged_job_t *landed;    /* The one before, until a heavy job has been made to wait for it. */
  ged_job_t *fence;     /* The job that was listed just before the latest collective. */
} orderer_t;

static void consider(orderer_t *o, ged_job_t *job) {
  const state_t *state = &o->states[job->position];
  if (state->blockers == 0 && state->growth <= 0) GED_PUSH(o->scratch, &o->eager, job);
}

/* Credits a buffer's bytes to its one remaining reader. */
static void credit_last_reader(orderer_t *o, const ged_buffer_t *buffer) {
  for (size_t i = 0; i < buffer->readers.size && ged_in_arena(buffer); i++) {
    ged_job_t *reader = buffer->readers.data[i];
    if (o->states[reader->position].listed) continue;
    o->states[reader->position].growth -= buffer->bytes;
    consider(o, reader);
  }
}

static void release_successors(orderer_t *o, const ged_job_t *job) {
  const jobs_t *successors = &o->states[job->position].successors;
  for (size_t i = successors->size; i-- > 0;) {
    o->states[successors->data[i]->position].blockers--;
    consider(o, successors->data[i]);
  }
}

static void take_off(orderer_t *o, ged_job_t *collective) {
  if (o->fence) GED_PUSH(o->arena, &collective->after, o->fence);
  o->fence = o->listed.size > 1 ? o->listed.data[o->listed.size - 2] : NULL;
  o->in_flight = collective;
}

static void list_job(orderer_t *o, ged_job_t *job) {
  state_t *state = &o->states[job->position];
  if (state->listed) return;
  state->listed = true;
  o->listed.data[o->listed.size++] = job;
  for (size_t i = 0; i < job->reads.size; i++)
    if (--o->unread[job->reads.data[i]->number] == 1) credit_last_reader(o, job->reads.data[i]);
  if (o->overlaps && ged_op_is(job->node->op, GED_COLLECTIVE))
    take_off(o, job);
  else
    release_successors(o, job);
}

static void list_eager_jobs(orderer_t *o) {
  while (o->eager.size) list_job(o, o->eager.data[--o->eager.size]);
}

/* Lists what waited for the collective in flight. That may start the next. */
static void land(orderer_t *o) {
  o->landed = o->in_flight;
  o->in_flight = NULL;
  release_successors(o, o->landed);
  for (size_t i = 0; i < o->put_off.size; i++) list_job(o, o->put_off.data[i]);
  o->put_off.size = 0;
  list_eager_jobs(o);
}

/* The first job that has not run is ready, unless it needs the collective in flight. */
static void take_turn(orderer_t *o, ged_job_t *job) {
  const state_t *state = &o->states[job->position];
  ged_opcode_t op = ged_node_leader(job->node)->op;
  if (state->blockers && !ged_op_is(op, GED_COLLECTIVE) && !ged_ops[op].flops) {
    GED_PUSH(o->scratch, &o->put_off, job);
    return;
  }
  while (state->blockers) land(o);
  if (o->landed && ged_ops[op].flops && !state->listed) {
    GED_PUSH(o->arena, &job->after, o->landed);
    o->landed = NULL;
  }
  list_job(o, job);
  list_eager_jobs(o);
}

ged_status_t ged_build_order(ged_build_t *build, ged_schedule_t *program, ged_arena_t *scratch) {
  size_t count = program->jobs.size;
  orderer_t o = {scratch,
                 &build->graph->arena,
                 GED_NEW(scratch, state_t, count),
                 GED_NEW(scratch, size_t, program->buffers.size),
                 .listed.data = GED_NEW(scratch, ged_job_t *, count),
                 .overlaps = build->options->deploy.hcom_parallel && !program->pooled};
  for (size_t i = 0; i < count; i++) {
    ged_job_t *job = program->jobs.data[i];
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
  for (size_t i = 0; i < count; i++) take_turn(&o, program->jobs.data[i]);
  while (o.in_flight) land(&o);
  for (uint32_t i = 0; i < count; i++) {
    program->jobs.data[i] = o.listed.data[i];
    o.listed.data[i]->position = i;
  }
  return GED_OK;
}

static int by_position(const void *a, const void *b) {
  uint32_t x = (*(ged_job_t *const *)a)->position, y = (*(ged_job_t *const *)b)->position;
  return (x > y) - (x < y);
}

void ged_sort_jobs(ged_job_t **jobs, size_t count) {
  if (count > 1) qsort(jobs, count, sizeof *jobs, by_position);
}
