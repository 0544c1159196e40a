#include "session/run/profile.h"

#include <jansson.h>

#include "core/base/alloc.h"

enum { MAX_EVENTS = 100 * 1000, MAX_TRACE_BYTES = 32 << 20 };

/* A span without a task is a whole step's. */
typedef struct {
  ged_span_t span;
  uint64_t step;
} event_t;

struct ged_profiler {
  ged_arena_t *arena;
  Ged__V1__StepProfile profile;
  int64_t *reduce_starts;
  uint64_t steps;
  int64_t last_end_ns;
  uint32_t streams;
  bool keeps_trace, truncated;
  GED_VEC(event_t) events;
};

static bool is_mark(const Ged__V1__Task *task) {
  return task->kind == GED__V1__TASK_KIND__TASK_KIND_PROFILER_TRACE;
}

static bool marks_all_reduce(const Ged__V1__Task *task) {
  return is_mark(task) && task->log_id >= GED_TRACE_FIRST_ALL_REDUCE &&
         task->log_id < GED_TRACE_STEP_END;
}

static size_t all_reduce_index(const Ged__V1__Task *task) {
  return (task->log_id - GED_TRACE_FIRST_ALL_REDUCE) / 2;
}

static bool starts_all_reduce(const Ged__V1__Task *task) {
  return (task->log_id - GED_TRACE_FIRST_ALL_REDUCE) % 2 == 0;
}

size_t ged_count_all_reduces(const Ged__V1__Plan *plan) {
  size_t count = 0;
  for (size_t i = 0; i < plan->n_programs; i++) {
    for (size_t j = 0; j < plan->programs[i]->n_tasks; j++) {
      const Ged__V1__Task *task = plan->programs[i]->tasks[j];
      if (marks_all_reduce(task) && all_reduce_index(task) >= count)
        count = all_reduce_index(task) + 1;
    }
  }
  return count;
}

ged_status_t ged_profiler_create(const Ged__V1__Plan *plan, bool keeps_trace, ged_arena_t *arena,
                                 ged_profiler_t **out) {
  ged_profiler_t *profiler = *out = GED_NEW(arena, ged_profiler_t, 1);
  *profiler = (ged_profiler_t){arena, GED__V1__STEP_PROFILE__INIT, .keeps_trace = keeps_trace};
  size_t count = profiler->profile.n_all_reduce_ms = ged_count_all_reduces(plan);
  profiler->profile.all_reduce_ms = GED_NEW(arena, float, count);
  profiler->reduce_starts = GED_NEW(arena, int64_t, count);
  for (size_t i = 0; i < plan->n_programs; i++)
    if (plan->programs[i]->stream_count > profiler->streams)
      profiler->streams = plan->programs[i]->stream_count;
  return ged_arena_check(arena);
}

static float milliseconds(int64_t from_ns, int64_t to_ns) {
  return (float)((double)(to_ns - from_ns) / 1e6);
}

static ged_span_t whole_step(const ged_span_t *spans, size_t count) {
  ged_span_t step = {NULL, spans[0].start_ns, spans[0].end_ns};
  for (size_t i = 1; i < count; i++) {
    if (spans[i].start_ns < step.start_ns) step.start_ns = spans[i].start_ns;
    if (spans[i].end_ns > step.end_ns) step.end_ns = spans[i].end_ns;
  }
  return step;
}

static void break_down(ged_profiler_t *profiler, const ged_span_t *step, const ged_span_t *spans,
                       size_t count) {
  Ged__V1__StepProfile *profile = &profiler->profile;
  int64_t forward = step->start_ns, backward = step->end_ns;
  for (const ged_span_t *span = spans; span < spans + count; span++) {
    if (!is_mark(span->task)) continue;
    if (span->task->log_id == GED_TRACE_FORWARD_START) forward = span->start_ns;
    if (span->task->log_id == GED_TRACE_BACKWARD_END) backward = span->start_ns;
    if (!marks_all_reduce(span->task)) continue;
    size_t index = all_reduce_index(span->task);
    if (starts_all_reduce(span->task))
      profiler->reduce_starts[index] = span->start_ns;
    else
      profile->all_reduce_ms[index] = milliseconds(profiler->reduce_starts[index], span->start_ns);
  }
  if (backward < forward) backward = forward; /* Named points may lie on unrelated streams. */
  profile->gap_ms = profile->step ? milliseconds(profiler->last_end_ns, step->start_ns) : 0;
  profile->before_forward_ms = milliseconds(step->start_ns, forward);
  profile->forward_backward_ms = milliseconds(forward, backward);
  profile->after_backward_ms = milliseconds(backward, step->end_ns);
  profile->step_ms = milliseconds(step->start_ns, step->end_ns);
  profiler->last_end_ns = step->end_ns;
}

static void keep(ged_profiler_t *profiler, const ged_span_t *spans, size_t count) {
  for (size_t i = 0; i < count && profiler->keeps_trace && !profiler->truncated; i++) {
    profiler->truncated = profiler->events.size == MAX_EVENTS;
    if (!profiler->truncated)
      GED_PUSH(profiler->arena, &profiler->events, (event_t){spans[i], profiler->profile.step});
  }
}

const Ged__V1__StepProfile *ged_profiler_add(ged_profiler_t *profiler, const ged_span_t *spans,
                                             size_t count) {
  profiler->profile.step = profiler->steps++;
  if (!count) return &profiler->profile;
  ged_span_t step = whole_step(spans, count);
  break_down(profiler, &step, spans, count);
  keep(profiler, &step, 1);
  keep(profiler, spans, count);
  return &profiler->profile;
}

static json_t *mark_name(const Ged__V1__Task *task) {
  if (marks_all_reduce(task))
    return json_sprintf("all-reduce %zu %s", all_reduce_index(task),
                        starts_all_reduce(task) ? "start" : "end");
  switch (task->log_id) {
  case GED_TRACE_FORWARD_START: return json_string("forward start");
  case GED_TRACE_BACKWARD_END: return json_string("backward end");
  case GED_TRACE_STEP_END: return json_string("step end");
  default: return json_string("plan");
  }
}

/* Track 0 has the steps, and the streams follow. Times are in microseconds. */
static json_t *describe(const event_t *event, int64_t origin_ns) {
  const Ged__V1__Task *task = event->span.task;
  json_int_t step = (json_int_t)event->step;
  double start = (double)(event->span.start_ns - origin_ns) / 1e3;
  double length = (double)(event->span.end_ns - event->span.start_ns) / 1e3;
  if (!task)
    return json_pack("{so ss ss si si sf sf}", "name", json_sprintf("step %lld", step), "cat",
                     "step", "ph", "X", "pid", 1, "tid", 0, "ts", start, "dur", length);
  int track = (int)task->stream + 1;
  if (is_mark(task))
    return json_pack("{so ss ss ss si si sf s{sI sI}}", "name", mark_name(task), "cat", "point",
                     "ph", "i", "s", "t", "pid", 1, "tid", track, "ts", start, "args", "step", step,
                     "log_id", (json_int_t)task->log_id);
  json_t *ops = json_array();
  for (size_t i = 0; i < task->n_steps; i++)
    json_array_append_new(ops, json_string(task->steps[i]->op));
  return json_pack("{ss ss ss si si sf sf s{sI so}}", "name", task->node, "cat", "kernel", "ph",
                   "X", "pid", 1, "tid", track, "ts", start, "dur", length, "args", "step", step,
                   "ops", ops);
}

static json_t *name_track(uint32_t track) {
  return json_pack("{ss ss si si s{so}}", "name", "thread_name", "ph", "M", "pid", 1, "tid",
                   (int)track, "args", "name",
                   track ? json_sprintf("stream %u", track - 1) : json_string("steps"));
}

/* Events are written one by one, since a tree of them all would take ten times the memory. */
static void write_event(FILE *out, const char *separator, json_t *event) {
  if (!event) return;
  fputs(separator, out);
  json_dumpf(event, out, JSON_COMPACT | JSON_REAL_PRECISION(15));
  json_decref(event);
}

ged_status_t ged_profiler_render(const ged_profiler_t *profiler, ProtobufCBinaryData *out) {
  *out = (ProtobufCBinaryData){0};
  if (!profiler->keeps_trace) return GED_OK;
  char *text;
  size_t size, written = 0;
  FILE *stream = ged_allocated(open_memstream(&text, &size));
  write_event(stream, "{\"traceEvents\":[\n", name_track(0));
  for (uint32_t i = 0; i < profiler->streams; i++) write_event(stream, ",\n", name_track(i + 1));
  const event_t *events = profiler->events.data;
  for (; written < profiler->events.size && ftell(stream) < MAX_TRACE_BYTES; written++)
    write_event(stream, ",\n", describe(&events[written], events[0].span.start_ns));
  write_event(stream, "\n],\"otherData\":",
              json_pack("{sI sb}", "steps", (json_int_t)profiler->steps, "truncated",
                        profiler->truncated || written < profiler->events.size));
  fputs("}\n", stream);
  fclose(stream);
  void *copy;
  ged_status_t status = ged_arena_try_alloc(profiler->arena, size, "the trace", &copy);
  if (!status) *out = (ProtobufCBinaryData){size, memcpy(copy, text, size)};
  free(text);
  return status;
}
