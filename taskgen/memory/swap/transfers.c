/* Rewrites a program by a swap schedule. Each stay becomes a buffer, and a swap candidate that
 * leaves gets a home on the host. The graph is left alone: a transfer's node is in no block. */
#include "core/plan/offset_assignment.h"
#include "taskgen/memory/swap/candidates.h"

typedef GED_VEC(ged_kernel_job_t *) jobs_t;

typedef struct {
  ged_plan_builder_t *build;
  ged_schedule_t *program;
  ged_arena_t *arena, *scratch;
  uint32_t save_stream, fetch_stream;
  jobs_t *fetches, *saves;       /* By time: those before its job, and those after. */
  GED_VEC(ged_buffer_t *) homes; /* In the arena. */
  GED_VEC(ged_block_life_t) home_lives;

  /* Of the swap candidate at hand. */
  ged_buffer_t *home;
  ged_value_t *here, *there;  /* All its elements, on the device and at home. */
  ged_kernel_job_t *transfer; /* Its latest. */
} mover_t;

static ged_buffer_t *copy_buffer(mover_t *m, const ged_buffer_t *model) {
  ged_buffer_t *buffer = GED_NEW(m->arena, ged_buffer_t, 1);
  *buffer = (ged_buffer_t){model->name, model->space, model->index, model->size, model->bytes};
  buffer->number = (uint32_t)m->program->buffers.size;
  GED_PUSH(m->arena, &m->program->buffers, buffer);
  return buffer;
}

/* A vector over all of a buffer. */
static ged_value_t *add_vector(mover_t *m, ged_buffer_t *buffer, ged_dtype_t dtype) {
  ged_value_t *value = GED_NEW(m->arena, ged_value_t, 1);
  value->id = m->build->graph->value_ids++;
  value->type = (ged_type_t){dtype, 1, {buffer->size / (int64_t)ged_dtype_size(dtype)}};
  value->place =
      ged_arena_copy(m->arena, &(ged_location_t){value, {.strides = {1}}}, sizeof *value->place);
  m->program->buffer_of[value->id] = buffer;
  return value;
}

/* A variable's buffer becomes that of its first stay, and the home takes its place. */
static void add_home(mover_t *m, const ged_swap_candidate_t *candidate) {
  ged_buffer_t *buffer = candidate->buffer;
  m->home = copy_buffer(m, buffer);
  m->home->swapped = true;
  m->here = add_vector(m, buffer, buffer->storage->type.dtype);
  m->there = add_vector(m, m->home, buffer->storage->type.dtype);
  m->transfer = NULL;
  if (candidate->state) {
    buffer->space = GED__V1__SPACE__SPACE_ARENA;
    buffer->index = 0;
    buffer->bytes = ged_target_padded(m->build->options->target, buffer->size);
    return;
  }
  const ged_touch_t *touches = candidate->touches.data;
  GED_PUSH(m->scratch, &m->homes, m->home);
  GED_PUSH(m->scratch, &m->home_lives,
           (ged_block_life_t){touches->time, touches[candidate->touches.size - 1].time + 1,
                              candidate->size});
}

/* A swap candidate's transfers take turns, since all touch its home. */
static ged_kernel_job_t *add_transfer(mover_t *m, bool fetches) {
  ged_value_t *from = fetches ? m->there : m->here;
  ged_node_t *node = ged_node_create(m->build->graph, GED_OP_TRANSFER, 1, 0);
  node->origin.name = m->home->name;
  node->inputs->value = from;
  node->outputs = fetches ? m->here : m->there;
  node->output_count = 1;
  ged_kernel_job_t *job = GED_NEW(m->arena, ged_kernel_job_t, 1);
  *job =
      (ged_kernel_job_t){.node = node,
                         .engine = GED_ENGINE_TRANSFER,
                         .seconds = ged_transfer_seconds(&m->build->costs, (double)m->home->size),
                         .stream = fetches ? m->fetch_stream : m->save_stream};
  GED_PUSH(m->arena, &job->reads, ged_buffer_of(m->program, from));
  if (m->transfer) GED_PUSH(m->arena, &job->after, m->transfer);
  return m->transfer = job;
}

/* `touch` is the stay's first. The one after its last is returned. */
static const ged_touch_t *add_residency(mover_t *m, const ged_residency_t *residency,
                                        const ged_touch_t *touch) {
  const ged_swap_candidate_t *candidate = residency->candidate;
  ged_kernel_job_t **jobs = m->program->jobs.data, *fetch = NULL, *writer = NULL;
  if (residency->fetched)
    GED_PUSH(m->scratch, &m->fetches[residency->birth], fetch = add_transfer(m, true));
  ged_buffer_t *buffer = candidate->buffer;
  if (touch > candidate->touches.data) {
    buffer = copy_buffer(m, candidate->buffer);
    buffer->writer = fetch ? fetch : jobs[residency->first];
    GED_PUSH(m->arena, &candidate->buffer->returns, buffer);
  }
  buffer->offset = residency->offset;
  for (;
       touch < candidate->touches.data + candidate->touches.size && touch->time <= residency->last;
       touch++) {
    if (fetch) GED_PUSH(m->arena, &jobs[touch->time]->after, fetch);
    if (touch->writes) writer = jobs[touch->time];
  }
  if (!residency->saved) return touch;
  ged_kernel_job_t *save = add_transfer(m, false);
  GED_PUSH(m->arena, &save->after, writer);
  GED_PUSH(m->scratch, &m->saves[residency->last], save);
  return touch;
}

static void add_residencies(mover_t *m, const ged_residency_t *residency,
                            const ged_residency_t *end) {
  const ged_touch_t *touch = NULL;
  for (const ged_swap_candidate_t *candidate = NULL; residency < end;
       candidate = residency++->candidate) {
    if (residency->candidate != candidate) {
      touch = residency->candidate->touches.data;
      if (residency->candidate->state || residency->saved) add_home(m, residency->candidate);
    }
    touch = add_residency(m, residency, touch);
  }
}

static void list_jobs(mover_t *m) {
  ged_schedule_t *program = m->program;
  ged_kernel_job_t **old = program->jobs.data;
  size_t count = program->jobs.size;
  memset(&program->jobs, 0, sizeof program->jobs);
  for (size_t time = 0; time < count; time++) {
    for (size_t i = 0; i < m->fetches[time].size; i++)
      GED_PUSH(m->arena, &program->jobs, m->fetches[time].data[i]);
    GED_PUSH(m->arena, &program->jobs, old[time]);
    for (size_t i = 0; i < m->saves[time].size; i++)
      GED_PUSH(m->arena, &program->jobs, m->saves[time].data[i]);
  }
  for (uint32_t i = 0; i < program->jobs.size; i++) {
    ged_kernel_job_t *job = program->jobs.data[i];
    job->position = i;
    job->settled = 0;
    if (job->stream >= program->stream_count) program->stream_count = job->stream + 1;
  }
}

/* What an accelerator leaves to the host lies on the device's part, and the homes on top. */
static void stack_arena(mover_t *m, int64_t device_bytes) {
  ged_schedule_t *program = m->program;
  int64_t shift = device_bytes - program->device_bytes;
  for (size_t i = 0; i < program->buffers.size; i++)
    if (ged_in_arena(program->buffers.data[i]) && program->buffers.data[i]->on_host)
      program->buffers.data[i]->offset += shift;
  program->device_bytes = device_bytes;
  program->arena_bytes += shift;
  program->swap_bytes = ged_assign_offsets(m->home_lives.data, m->homes.size, 0, 0, m->scratch);
  for (size_t i = 0; i < m->homes.size; i++)
    m->homes.data[i]->offset = program->arena_bytes + m->home_lives.data[i].offset;
  program->arena_bytes += program->swap_bytes;
}

/* The link carries both directions at once, so each gets a stream, as far as max_streams allows. */
void ged_follow_swap_schedule(const ged_swap_problem_t *swap_problem,
                              const ged_swap_schedule_t *swap_schedule, ged_arena_t *scratch) {
  ged_plan_builder_t *build = swap_problem->build;
  ged_schedule_t *program = swap_problem->program;
  uint32_t last = build->options->max_streams - 1, values = build->graph->value_ids;
  bool saves = false;
  for (size_t i = 0; i < swap_schedule->residencies.size; i++)
    saves |= swap_schedule->residencies.data[i].saved;
  mover_t m = {build,
               program,
               &build->graph->arena,
               scratch,
               (uint32_t)ged_min(program->stream_count, last),
               (uint32_t)ged_min(program->stream_count + saves, last),
               GED_NEW(scratch, jobs_t, swap_problem->length),
               GED_NEW(scratch, jobs_t, swap_problem->length)};
  ged_buffer_t **buffer_of =
      GED_NEW(m.arena, ged_buffer_t *, values + 2 * swap_problem->candidates.size);
  if (program->buffer_of) memcpy(buffer_of, program->buffer_of, values * sizeof *buffer_of);
  program->buffer_of = buffer_of;
  for (size_t i = 0; i < swap_problem->candidates.size; i++) {
    const ged_swap_candidate_t *candidate = &swap_problem->candidates.data[i];
    if (candidate->buffer && !candidate->touches.size)
      candidate->buffer->swapped = candidate->state->swapped;
  }
  if (swap_schedule->residencies.size)
    add_residencies(&m, swap_schedule->residencies.data,
                    swap_schedule->residencies.data + swap_schedule->residencies.size);
  list_jobs(&m);
  stack_arena(&m, swap_schedule->arena);
  program->offers_waits = true;
}
