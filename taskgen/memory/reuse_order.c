/* Adds the dependencies that reusing memory needs: the job that first writes a buffer must follow
 * the jobs on other streams that used those bytes of the arena before. It sweeps the jobs in order,
 * with a search tree of which buffer last had each range of bytes. */
#include <search.h>

#include "core/base/alloc.h"
#include "taskgen/schedule/schedule.h"

typedef struct {
  GED_VEC(ged_kernel_job_t *) users; /* The latest on each stream. */
} buffer_users_t;

/* Bytes of the arena, and the buffer that had them last. */
typedef struct {
  int64_t start, end;
  const buffer_users_t *owner;
} byte_range_t;

typedef struct {
  ged_arena_t *arena, *scratch;
  buffer_users_t *owners; /* By buffer. */
  void *ranges;           /* A search tree. No two overlap. */
} tracker_t;

/* Ranges that overlap compare equal. */
static int compare_ranges(const void *a, const void *b) {
  const byte_range_t *x = a, *y = b;
  return (x->start >= y->end) - (x->end <= y->start);
}

static void add_range(tracker_t *t, byte_range_t range) {
  if (range.start < range.end)
    ged_allocated(
        tsearch(ged_arena_copy(t->scratch, &range, sizeof range), &t->ranges, compare_ranges));
}

static void take_over_bytes(tracker_t *t, ged_kernel_job_t *job, const ged_buffer_t *buffer) {
  byte_range_t range = {buffer->offset, buffer->offset + buffer->bytes, &t->owners[buffer->number]};
  for (byte_range_t **found; (found = tfind(&range, &t->ranges, compare_ranges));) {
    byte_range_t old = **found;
    tdelete(&old, &t->ranges, compare_ranges);
    add_range(t, (byte_range_t){old.start, range.start, old.owner});
    add_range(t, (byte_range_t){range.end, old.end, old.owner});
    for (size_t i = 0; i < old.owner->users.size; i++)
      if (old.owner->users.data[i]->stream != job->stream)
        GED_PUSH(t->arena, &job->after, old.owner->users.data[i]);
  }
  add_range(t, range);
}

static void use(tracker_t *t, ged_kernel_job_t *job, ged_buffer_t *buffer) {
  buffer = ged_buffer_at(buffer, job);
  if (!ged_in_arena(buffer) || buffer->bytes == 0) return;
  buffer_users_t *owner = &t->owners[buffer->number];
  if (owner->users.size == 0) take_over_bytes(t, job, buffer);
  size_t i = 0;
  while (i < owner->users.size && owner->users.data[i]->stream != job->stream) i++;
  if (i == owner->users.size) GED_PUSH(t->scratch, &owner->users, job);
  owner->users.data[i] = job;
}

static void leave_to_scratch(void *range) { (void)range; }

void ged_follow_previous_users(const ged_schedule_t *program, ged_arena_t *arena,
                               ged_arena_t *scratch) {
  tracker_t t = {arena, scratch, GED_NEW(scratch, buffer_users_t, program->buffers.size)};
  for (size_t i = 0; i < program->jobs.size; i++) {
    ged_kernel_job_t *job = program->jobs.data[i];
    for (size_t j = 0; j < job->reads.size; j++) use(&t, job, job->reads.data[j]);
    for (uint32_t j = 0; j < job->node->output_count; j++)
      use(&t, job, ged_buffer_of(program, &job->node->outputs[j]));
    if (job->workspace) use(&t, job, job->workspace);
  }
  tdestroy(t.ranges, leave_to_scratch);
}
