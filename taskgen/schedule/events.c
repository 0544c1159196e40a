/* Synchronises streams: adds the fewest event waits that enforce the jobs' dependencies, splits
 * streams that exceed the target's limit on tasks, and numbers the events. It also tells buffer
 * assignment from which position on each job has surely finished.
 *
 * Both use vector clocks. A job's clock has, for each stream, how many positions of the program are
 * known to hold no unfinished job of that stream once the job itself has finished. */
#include "taskgen/schedule/schedule.h"

typedef struct {
  ged_schedule_t *program;
  size_t streams;
  uint32_t *clocks;
  uint32_t *previous; /* By job: the position + 1 of the job before it on its stream, or 0. */
  uint32_t *last;     /* By stream: the position + 1 of its last job, or 0. */
} timeline_t;

static uint32_t *clock_of(const timeline_t *t, uint32_t position) {
  return t->clocks + position * t->streams;
}

static ged_status_t start_timeline(ged_schedule_t *program, ged_arena_t *scratch, timeline_t *out) {
  size_t count = program->jobs.size, streams = program->stream_count;
  void *clocks;
  GED_TRY(ged_arena_try_alloc(scratch, count * streams * sizeof(uint32_t), "planning", &clocks));
  *out = (timeline_t){program, streams, clocks, GED_NEW(scratch, uint32_t, count),
                      GED_NEW(scratch, uint32_t, streams)};
  return GED_OK;
}

/* Puts a job next on its stream. */
static void append(timeline_t *t, const ged_kernel_job_t *job) {
  uint32_t *clock = clock_of(t, job->position), previous = t->last[job->stream];
  if (previous) memcpy(clock, clock_of(t, previous - 1), t->streams * sizeof *clock);
  t->previous[job->position] = previous;
  t->last[job->stream] = clock[job->stream] = job->position + 1;
}

/* Has a job follow another. False if it did already. */
static bool follow(timeline_t *t, const ged_kernel_job_t *job, const ged_kernel_job_t *before) {
  uint32_t *clock = clock_of(t, job->position);
  if (clock[before->stream] > before->position) return false;
  const uint32_t *known = clock_of(t, before->position);
  for (size_t stream = 0; stream < t->streams; stream++)
    if (known[stream] > clock[stream]) clock[stream] = known[stream];
  return true;
}

/* For each pair of streams, walks both backwards to the last job of one that may overlap each job
 * of the other. */
static void find_finished_before(const timeline_t *t) {
  ged_kernel_job_t **jobs = t->program->jobs.data;
  for (size_t stream = 0; stream < t->streams; stream++) {
    for (size_t other = 0; other < t->streams; other++) {
      uint32_t concurrent = t->last[other];
      for (uint32_t at = t->last[stream]; at; at = t->previous[at - 1]) {
        while (concurrent && clock_of(t, concurrent - 1)[stream] >= at)
          concurrent = t->previous[concurrent - 1];
        uint32_t finished_before = concurrent > at ? concurrent : at;
        if (finished_before > jobs[at - 1]->finished_before)
          jobs[at - 1]->finished_before = finished_before;
      }
    }
  }
}

ged_status_t ged_build_lifetimes(ged_plan_builder_t *build, ged_schedule_t *program,
                                 ged_arena_t *scratch) {
  (void)build;
  if (program->stream_count == 1) {
    for (uint32_t i = 0; i < program->jobs.size; i++)
      program->jobs.data[i]->finished_before = i + 1;
    return GED_OK;
  }
  timeline_t t;
  GED_TRY(start_timeline(program, scratch, &t));
  for (size_t i = 0; i < program->jobs.size; i++) {
    ged_kernel_job_t *job = program->jobs.data[i];
    append(&t, job);
    for (size_t j = 0; j < job->after.size; j++) follow(&t, job, job->after.data[j]);
    while (job->waits.size) follow(&t, job, job->waits.data[--job->waits.size]);
  }
  find_finished_before(&t);
  return GED_OK;
}

/* A later job may imply an earlier one but never the reverse, so the latest is waited for first. */
static void add_waits(timeline_t *t, ged_kernel_job_t *job, ged_arena_t *arena) {
  ged_sort_jobs(job->after.data, job->after.size);
  for (size_t i = job->after.size; i-- > 0;)
    if (follow(t, job, job->after.data[i])) GED_PUSH(arena, &job->waits, job->after.data[i]);
}

/* A job's only wait may as well be for the latest job of that stream which has surely finished.
 * That costs no time, and saves the waits that the next reuses of memory would need.
 * `finished_before` has that job for each stream. */
static void wait_for_more(timeline_t *t, ged_kernel_job_t *job,
                          ged_kernel_job_t *const *finished_before) {
  ged_kernel_job_t *latest =
      job->waits.size == 1 ? finished_before[job->waits.data[0]->stream] : NULL;
  if (latest && follow(t, job, latest)) job->waits.data[0] = latest;
}

static void add_all_waits(timeline_t *t, ged_arena_t *arena, ged_arena_t *scratch) {
  ged_kernel_job_t **jobs = t->program->jobs.data,
                   **finished_before = GED_NEW(scratch, ged_kernel_job_t *, t->streams);
  size_t count = t->program->jobs.size;
  GED_VEC(ged_kernel_job_t *) *finishing =
      ged_arena_alloc(scratch, (count + 1) * sizeof *finishing);
  for (size_t i = 0; i < count; i++) {
    ged_kernel_job_t *job = jobs[i];
    for (size_t j = 0; j < finishing[i].size; j++)
      finished_before[finishing[i].data[j]->stream] = finishing[i].data[j];
    GED_PUSH(scratch, &finishing[job->finished_before], job);
    append(t, job);
    add_waits(t, job, arena);
    wait_for_more(t, job, finished_before);
    for (size_t j = 0; j < job->waits.size; j++) job->waits.data[j]->waiters++;
  }
}

typedef struct {
  uint32_t stream, tasks;
} segment_t;

/* Has the first job of a stream's new segment wait for the last of the old, unless its waits imply
 * that. */
static void join_segments(const timeline_t *t, ged_kernel_job_t *job, uint32_t whole,
                          ged_arena_t *arena) {
  ged_kernel_job_t *last = t->program->jobs.data[t->previous[job->position] - 1];
  for (size_t i = 0; i < job->waits.size; i++)
    if (clock_of(t, job->waits.data[i]->position)[whole] > last->position) return;
  GED_PUSH(arena, &job->waits, last);
  last->waiters++;
}

/* A stream that is full goes on in a new one. The order of the jobs stays exactly what it was. */
static void split_streams(const timeline_t *t, uint32_t limit, ged_arena_t *arena,
                          ged_arena_t *scratch) {
  enum { SPARE = 3 }; /* For the two ends of a join, and a control task. */
  segment_t *segments = GED_NEW(scratch, segment_t, t->streams);
  for (uint32_t stream = 0; stream < t->streams; stream++) segments[stream].stream = stream;
  for (size_t i = 0; i < t->program->jobs.size; i++) {
    ged_kernel_job_t *job = t->program->jobs.data[i];
    segment_t *segment = &segments[job->stream];
    uint32_t tasks = (uint32_t)ged_task_count(job);
    if (segment->tasks && segment->tasks + tasks > limit - SPARE) {
      *segment = (segment_t){t->program->stream_count++};
      join_segments(t, job, job->stream, arena);
    }
    segment->tasks += tasks;
    job->stream = segment->stream;
  }
}

/* A wait binds to the latest record listed before it, so an id is free after its last wait. */
static void number_events(ged_schedule_t *program, ged_arena_t *scratch) {
  GED_VEC(uint32_t) free_ids = {0};
  uint32_t *waited = GED_NEW(scratch, uint32_t, program->jobs.size);
  for (size_t i = 0; i < program->jobs.size; i++) {
    ged_kernel_job_t *job = program->jobs.data[i];
    for (size_t j = 0; j < job->waits.size; j++) {
      const ged_kernel_job_t *before = job->waits.data[j];
      if (++waited[before->position] == before->waiters)
        GED_PUSH(scratch, &free_ids, before->event);
    }
    if (job->waiters)
      job->event = free_ids.size ? free_ids.data[--free_ids.size] : program->event_count++;
  }
}

ged_status_t ged_build_events(ged_plan_builder_t *build, ged_schedule_t *program,
                              ged_arena_t *scratch) {
  const ged_target_t *target = build->options->target;
  ged_arena_t *arena = &build->graph->arena;
  bool splits =
      target->max_stream_tasks < UINT32_MAX && !build->options->single_stream && !program->pooled;
  if (program->stream_count == 1 && !splits) return GED_OK;
  if (program->offers_waits) ged_follow_previous_users(program, arena, scratch);
  timeline_t t;
  GED_TRY(start_timeline(program, scratch, &t));
  add_all_waits(&t, arena, scratch);
  if (splits) split_streams(&t, target->max_stream_tasks, arena, scratch);
  if (program->stream_count > target->max_streams)
    return ged_error(
        GED_RESOURCE_EXHAUSTED,
        "the plan needs %u streams of %u tasks, and %s has %u; enable_single_stream needs one",
        program->stream_count, target->max_stream_tasks, target->name, target->max_streams);
  number_events(program, scratch);
  if (program->event_count <= target->max_events) return GED_OK;
  return ged_error(GED_RESOURCE_EXHAUSTED,
                   "the plan needs %u events, and %s has %u; a lower max_streams needs fewer",
                   program->event_count, target->name, target->max_events);
}
