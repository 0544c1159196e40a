/* The graph's own order is kept, except that a job which frees as much as it takes runs as soon as
 * it can. In a training step, that applies each update as soon as its gradient exists. */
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
  ged_arena_t *scratch;
  state_t *states; /* By position in the graph's order. */
  size_t *unread;  /* By buffer: how many readers have not run. */
  jobs_t listed, eager;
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

static void list_job(orderer_t *o, ged_job_t *job) {
  state_t *state = &o->states[job->position];
  if (state->listed) return;
  state->listed = true;
  o->listed.data[o->listed.size++] = job;
  for (size_t i = 0; i < job->reads.size; i++)
    if (--o->unread[job->reads.data[i]->number] == 1) credit_last_reader(o, job->reads.data[i]);
  for (size_t i = state->successors.size; i-- > 0;) {
    o->states[state->successors.data[i]->position].blockers--;
    consider(o, state->successors.data[i]);
  }
}

ged_status_t ged_build_order(ged_build_t *build, ged_schedule_t *program, ged_arena_t *scratch) {
  (void)build;
  size_t count = program->jobs.size;
  orderer_t o = {scratch, GED_NEW(scratch, state_t, count),
                 GED_NEW(scratch, size_t, program->buffers.size),
                 .listed.data = GED_NEW(scratch, ged_job_t *, count)};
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
  for (size_t i = 0; i < count; i++) { /* The first job that has not run is always ready. */
    list_job(&o, program->jobs.data[i]);
    while (o.eager.size) list_job(&o, o.eager.data[--o.eager.size]);
  }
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
