/* Rewrites a program by a rota. Each stay becomes a buffer, and a lodger that leaves gets a home on
 * the host. The graph is left alone: a transfer's node is in no block. */
#include "core/pack.h"
#include "taskgen/swap/lodgers.h"

typedef GED_VEC(ged_job_t *) jobs_t;

typedef struct {
  ged_build_t *build;
  ged_schedule_t *program;
  ged_arena_t *arena, *scratch;
  uint32_t save_stream, fetch_stream;
  jobs_t *fetches, *saves;       /* By time: those before its job, and those after. */
  GED_VEC(ged_buffer_t *) homes; /* In the arena. */
  GED_VEC(ged_block_life_t) home_lives;

  /* Of the lodger at hand. */
  ged_buffer_t *home;
  ged_value_t *here, *there; /* All its elements, on the device and at home. */
  ged_job_t *transfer;       /* Its latest. */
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
      ged_arena_copy(m->arena, &(ged_place_t){value, {.strides = {1}}}, sizeof *value->place);
  m->program->buffer_of[value->id] = buffer;
  return value;
}

/* A variable's buffer becomes that of its first stay, and the home takes its place. */
static void add_home(mover_t *m, const ged_lodger_t *lodger) {
  ged_buffer_t *buffer = lodger->buffer;
  m->home = copy_buffer(m, buffer);
  m->home->swapped = true;
  m->here = add_vector(m, buffer, buffer->storage->type.dtype);
  m->there = add_vector(m, m->home, buffer->storage->type.dtype);
  m->transfer = NULL;
  if (lodger->state) {
    buffer->space = GED__V1__SPACE__SPACE_ARENA;
    buffer->index = 0;
    buffer->bytes = ged_target_padded(m->build->options->target, buffer->size);
    return;
  }
  const ged_touch_t *touches = lodger->touches.data;
  GED_PUSH(m->scratch, &m->homes, m->home);
  GED_PUSH(
      m->scratch, &m->home_lives,
      (ged_block_life_t){touches->time, touches[lodger->touches.size - 1].time + 1, lodger->size});
}

/* A lodger's transfers take turns, since all touch its home. */
static ged_job_t *add_transfer(mover_t *m, bool fetches) {
  ged_value_t *from = fetches ? m->there : m->here;
  ged_node_t *node = ged_node_create(m->build->graph, GED_OP_TRANSFER, 1, 0);
  node->origin.name = m->home->name;
  node->inputs->value = from;
  node->outputs = fetches ? m->here : m->there;
  node->output_count = 1;
  ged_job_t *job = GED_NEW(m->arena, ged_job_t, 1);
  *job = (ged_job_t){.node = node,
                     .engine = GED_ENGINE_TRANSFER,
                     .seconds = ged_transfer_seconds(m->build->options->target, m->home->size),
                     .stream = fetches ? m->fetch_stream : m->save_stream};
  GED_PUSH(m->arena, &job->reads, ged_buffer_of(m->program, from));
  if (m->transfer) GED_PUSH(m->arena, &job->after, m->transfer);
  return m->transfer = job;
}

/* `touch` is the stay's first. The one after its last is returned. */
static const ged_touch_t *add_stay(mover_t *m, const ged_stay_t *stay, const ged_touch_t *touch) {
  const ged_lodger_t *lodger = stay->lodger;
  ged_job_t **jobs = m->program->jobs.data, *fetch = NULL, *writer = NULL;
  if (stay->fetched) GED_PUSH(m->scratch, &m->fetches[stay->birth], fetch = add_transfer(m, true));
  ged_buffer_t *buffer = lodger->buffer;
  if (touch > lodger->touches.data) {
    buffer = copy_buffer(m, lodger->buffer);
    buffer->writer = fetch ? fetch : jobs[stay->first];
    GED_PUSH(m->arena, &lodger->buffer->returns, buffer);
  }
  buffer->offset = stay->offset;
  for (; touch < lodger->touches.data + lodger->touches.size && touch->time <= stay->last;
       touch++) {
    if (fetch) GED_PUSH(m->arena, &jobs[touch->time]->after, fetch);
    if (touch->writes) writer = jobs[touch->time];
  }
  if (!stay->saved) return touch;
  ged_job_t *save = add_transfer(m, false);
  GED_PUSH(m->arena, &save->after, writer);
  GED_PUSH(m->scratch, &m->saves[stay->last], save);
  return touch;
}

static void add_stays(mover_t *m, const ged_stay_t *stay, const ged_stay_t *end) {
  const ged_touch_t *touch = NULL;
  for (const ged_lodger_t *lodger = NULL; stay < end; lodger = stay++->lodger) {
    if (stay->lodger != lodger) {
      touch = stay->lodger->touches.data;
      if (stay->lodger->state || stay->saved) add_home(m, stay->lodger);
    }
    touch = add_stay(m, stay, touch);
  }
}

static void list_jobs(mover_t *m) {
  ged_schedule_t *program = m->program;
  ged_job_t **old = program->jobs.data;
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
    ged_job_t *job = program->jobs.data[i];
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
  program->swap_bytes = ged_pack(m->home_lives.data, m->homes.size, 0, 0, m->scratch);
  for (size_t i = 0; i < m->homes.size; i++)
    m->homes.data[i]->offset = program->arena_bytes + m->home_lives.data[i].offset;
  program->arena_bytes += program->swap_bytes;
}

/* The link carries both directions at once, so each gets a stream, as far as max_streams allows. */
void ged_follow_rota(const ged_house_t *house, const ged_rota_t *rota, ged_arena_t *scratch) {
  ged_build_t *build = house->build;
  ged_schedule_t *program = house->program;
  uint32_t last = build->options->max_streams - 1, values = build->graph->value_ids;
  bool saves = false;
  for (size_t i = 0; i < rota->stays.size; i++) saves |= rota->stays.data[i].saved;
  mover_t m = {build,
               program,
               &build->graph->arena,
               scratch,
               (uint32_t)ged_min(program->stream_count, last),
               (uint32_t)ged_min(program->stream_count + saves, last),
               GED_NEW(scratch, jobs_t, house->length),
               GED_NEW(scratch, jobs_t, house->length)};
  ged_buffer_t **buffer_of = GED_NEW(m.arena, ged_buffer_t *, values + 2 * house->lodgers.size);
  if (program->buffer_of) memcpy(buffer_of, program->buffer_of, values * sizeof *buffer_of);
  program->buffer_of = buffer_of;
  for (size_t i = 0; i < house->lodgers.size; i++) {
    const ged_lodger_t *lodger = &house->lodgers.data[i];
    if (lodger->buffer && !lodger->touches.size) lodger->buffer->swapped = lodger->state->swapped;
  }
  if (rota->stays.size) add_stays(&m, rota->stays.data, rota->stays.data + rota->stays.size);
  list_jobs(&m);
  stack_arena(&m, rota->arena);
  program->offers_waits = true;
}
