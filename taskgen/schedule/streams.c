/* Stream assignment, by list scheduling. It takes the jobs in order, simulates their times by the
 * cost model, and puts each cluster on the stream of its engine where it can start soonest, opening
 * a new stream where that wins. It then notes which waits between streams would cost no time and
 * let memory be reused sooner. */
#include <math.h>

#include "core/base/usage.h"
#include "taskgen/schedule/schedule.h"

typedef struct {
  ged_engine_t engine;
  const char *label; /* Interned. A labelled stream runs nothing else. */
  double free_at;
  const ged_kernel_job_t *critical_successor; /* The most urgent successor of its last job. */
} stream_t;

typedef struct {
  const ged_options_t *options;
  double event_seconds;
  bool overlaps;
  stream_t *streams;
  uint32_t count;
  uint32_t spare; /* How many more unlabelled streams may be opened. */
  uint32_t per_engine[GED_ENGINE_COUNT];
  /* By job. */
  double *ends;
  double *critical_paths; /* The longest path from its start to the program's end. */
  const ged_kernel_job_t **critical_successors;
} scheduler_t;

static double start_time(const scheduler_t *s, const ged_kernel_job_t *job, uint32_t stream) {
  double start = s->streams[stream].free_at;
  for (size_t i = 0; i < job->after.size; i++) {
    const ged_kernel_job_t *before = job->after.data[i];
    double ready = s->ends[before->position];
    if (before->stream != stream) ready += s->event_seconds;
    if (ready > start) start = ready;
  }
  return start;
}

/* A job with time to spare leaves a stream to the more urgent one that would follow on it without
 * an event, and so keeps events off the critical path. */
static double cost_on(const scheduler_t *s, const ged_kernel_job_t *job, uint32_t stream) {
  const ged_kernel_job_t *critical_successor = s->streams[stream].critical_successor;
  double event = s->event_seconds;
  bool yields =
      critical_successor && critical_successor->position > job->position && job->seconds > event &&
      s->critical_paths[critical_successor->position] > s->critical_paths[job->position] + event;
  return start_time(s, job, stream) + (yields ? 3 * event : 0);
}

static void find_critical_paths(scheduler_t *s, const ged_schedule_t *program) {
  for (size_t i = program->jobs.size; i-- > 0;) {
    const ged_kernel_job_t *job = program->jobs.data[i];
    s->critical_paths[i] += job->seconds;
    for (size_t j = 0; j < job->after.size; j++) {
      uint32_t before = job->after.data[j]->position;
      if (s->critical_paths[i] <= s->critical_paths[before]) continue;
      s->critical_paths[before] = s->critical_paths[i];
      s->critical_successors[before] = job;
    }
  }
}

/* A transfer keeps to the stream of the host's kernels, between which and it no event is needed. */
static ged_engine_t stream_class_of(const scheduler_t *s, const ged_kernel_job_t *job) {
  if (job->engine == GED_ENGINE_COLLECTIVE && !s->overlaps)
    return s->options->target->vector_engine;
  return job->engine == GED_ENGINE_TRANSFER ? GED_ENGINE_HOST : job->engine;
}

static uint32_t open_stream(scheduler_t *s, const ged_kernel_job_t *job) {
  s->streams[s->count] = (stream_t){stream_class_of(s, job), job->node->stream_label};
  if (!job->node->stream_label) {
    s->per_engine[stream_class_of(s, job)]++;
    s->spare--;
  }
  return s->count++;
}

/* Collectives run in turn, and so keep to the first stream of their engine. If they overlap, that
 * is their own, and is opened before others can use up the streams. */
static void reserve_for_collectives(scheduler_t *s, const ged_schedule_t *program) {
  if (!s->overlaps || s->spare < 2) return;
  for (size_t i = 0; i < program->jobs.size && s->count == 0; i++) {
    const ged_kernel_job_t *job = program->jobs.data[i];
    if (job->engine == GED_ENGINE_COLLECTIVE && !job->node->stream_label) open_stream(s, job);
  }
}

/* A job takes a stream of its own engine. It shares another's only if it can have none. */
static uint32_t choose_stream(scheduler_t *s, const ged_kernel_job_t *job) {
  const char *label = job->node->stream_label;
  bool own = s->per_engine[stream_class_of(s, job)] > 0;
  if (!label && !own && s->spare) return open_stream(s, job);
  uint32_t best = s->count;
  for (uint32_t i = 0; i < s->count; i++) {
    if (s->streams[i].label != label ||
        (!label && own && s->streams[i].engine != stream_class_of(s, job)))
      continue;
    if (job->engine == GED_ENGINE_COLLECTIVE) return i;
    if (best == s->count || cost_on(s, job, i) < cost_on(s, job, best)) best = i;
  }
  if (best == s->count) return open_stream(s, job);
  bool may_open =
      !label && s->spare &&
      s->per_engine[stream_class_of(s, job)] < s->options->engine_streams[stream_class_of(s, job)];
  /* A new stream must win by more than the event that will join it again. */
  if (may_open && start_time(s, job, s->count) + s->event_seconds < cost_on(s, job, best))
    return open_stream(s, job);
  return best;
}

/* Each label takes a stream, and all unlabelled jobs at least one. */
static ged_status_t count_spare(const ged_plan_builder_t *build, const ged_schedule_t *program,
                                ged_arena_t *scratch, uint32_t *out) {
  ged_map_t labels = {0};
  bool unlabelled = false;
  for (size_t i = 0; i < program->jobs.size; i++) {
    const ged_node_t *node = program->jobs.data[i]->node;
    if (node->stream_label && build->options->single_stream)
      return ged_invalid("node \"%s\" has a stream label, which enable_single_stream forbids",
                         node->origin.name);
    if (node->stream_label) ged_map_put(&labels, scratch, node->stream_label, &labels);
    unlabelled |= !node->stream_label;
  }
  uint32_t most = build->options->max_streams;
  if (labels.size + unlabelled > most)
    return ged_invalid("the stream labels need %zu streams, and max_streams allows %u",
                       labels.size + unlabelled, most);
  *out = program->role == GED__V1__ROLE__ROLE_LOAD ? 1 : most - (uint32_t)labels.size;
  return GED_OK;
}

static double peak_bytes(const ged_schedule_t *program, ged_arena_t *scratch) {
  ged_usage_t usage = ged_usage(program->jobs.size, scratch);
  for (size_t i = 0; i < program->buffers.size; i++) {
    const ged_buffer_t *buffer = program->buffers.data[i];
    if (!ged_in_arena(buffer)) continue;
    uint32_t last = buffer->writer->position;
    for (size_t j = 0; j < buffer->readers.size; j++)
      if (buffer->readers.data[j]->position > last) last = buffer->readers.data[j]->position;
    ged_usage_add(&usage, buffer->writer->position, last + 1, buffer->bytes);
  }
  return ged_usage_peak(&usage).bytes;
}

/* A job, and the arena bytes that its stream has read up to and including it. */
typedef struct progress {
  ged_kernel_job_t *job;
  double bytes;
  const struct progress *previous;
} progress_t;

/* Of a stream's last few jobs, the latest that a wait at `time` would not be held up by. */
static const progress_t *finished_by(const scheduler_t *s, const progress_t *latest, double time) {
  for (int tries = 0; latest && tries < 8; tries++, latest = latest->previous)
    if (s->ends[latest->job->position] + s->event_seconds <= time) return latest;
  return NULL;
}

/* Memory that a stream has read is free only once the others have waited for it, which data alone
 * may never make them do: nothing waits for a weight's gradient. So once enough is held up, a job
 * offers to wait for one that by the model has finished already, or, if it is running ahead of the
 * program's order with time to spare, before it is needed. */
static void release_memory(const scheduler_t *s, ged_schedule_t *program, ged_arena_t *arena,
                           ged_arena_t *scratch) {
  double enough = fmax(0x1p20, peak_bytes(program, scratch) / 8);
  double front = 0, end = 0; /* The latest start so far, and the latest end of all. */
  for (uint32_t stream = 0; stream < s->count; stream++)
    end = fmax(end, s->streams[stream].free_at);
  double *released = GED_NEW(scratch, double, s->count * s->count);
  progress_t *progress = GED_NEW(scratch, progress_t, program->jobs.size);
  const progress_t **latest = GED_NEW(scratch, const progress_t *, s->count);
  for (size_t i = 0; i < program->jobs.size; i++) {
    ged_kernel_job_t *job = program->jobs.data[i];
    double start = s->ends[i] - job->seconds;
    front = fmax(front, start);
    double time = fmax(start, fmin(front, end - s->critical_paths[i]));
    double *known = released + job->stream * s->count;
    for (size_t j = 0; j < job->after.size; j++) {
      const ged_kernel_job_t *before = job->after.data[j];
      known[before->stream] = fmax(known[before->stream], progress[before->position].bytes);
    }
    for (uint32_t other = 0; other < s->count; other++) {
      const progress_t *done = finished_by(s, latest[other], time);
      if (other == job->stream || !done || done->bytes - known[other] <= enough) continue;
      GED_PUSH(arena, &job->waits, done->job);
      program->offers_waits = true;
      known[other] = done->bytes;
    }
    const progress_t *previous = latest[job->stream];
    progress[i] = (progress_t){job, previous ? previous->bytes : 0, previous};
    for (size_t j = 0; j < job->reads.size; j++)
      if (ged_in_arena(job->reads.data[j])) progress[i].bytes += (double)job->reads.data[j]->bytes;
    latest[job->stream] = &progress[i];
  }
}

ged_status_t ged_build_streams(ged_plan_builder_t *build, ged_schedule_t *program,
                               ged_arena_t *scratch) {
  program->stream_count = 1;
  if (program->pooled) return GED_OK;
  scheduler_t s = {build->options, ged_event_seconds(&build->costs), program->overlaps,
                   GED_NEW(scratch, stream_t, build->options->max_streams + 1),
                   .ends = GED_NEW(scratch, double, program->jobs.size)};
  s.critical_paths = GED_NEW(scratch, double, program->jobs.size);
  s.critical_successors = GED_NEW(scratch, const ged_kernel_job_t *, program->jobs.size);
  find_critical_paths(&s, program);
  GED_TRY(count_spare(build, program, scratch, &s.spare));
  reserve_for_collectives(&s, program);
  for (size_t i = 0; i < program->jobs.size; i++) {
    ged_kernel_job_t *job = program->jobs.data[i];
    job->stream = job->cluster == job ? choose_stream(&s, job) : job->cluster->stream;
    s.ends[i] = s.streams[job->stream].free_at = start_time(&s, job, job->stream) + job->seconds;
    s.streams[job->stream].critical_successor = s.critical_successors[i];
  }
  if (s.count) program->stream_count = s.count;
  if (s.count > 1 && build->options->reuse_memory)
    release_memory(&s, program, &build->graph->arena, scratch);
  return GED_OK;
}
