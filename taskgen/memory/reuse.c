/* What a placement needs of the order: a job that moves a buffer in follows the jobs that used
 * those bytes before. */
#include <search.h>

#include "core/base/alloc.h"
#include "taskgen/schedule/schedule.h"

typedef struct {
  GED_VEC(ged_kernel_job_t *) users; /* The latest on each stream. */
} tenant_t;

/* Bytes of the arena, and who had them last. */
typedef struct {
  int64_t start, end;
  const tenant_t *tenant;
} lease_t;

typedef struct {
  ged_arena_t *arena, *scratch;
  tenant_t *tenants; /* By buffer. */
  void *leases;      /* A search tree. No two overlap. */
} landlord_t;

/* Leases that overlap are equal. */
static int compare_leases(const void *a, const void *b) {
  const lease_t *x = a, *y = b;
  return (x->start >= y->end) - (x->end <= y->start);
}

static void add_lease(landlord_t *l, lease_t lease) {
  if (lease.start < lease.end)
    ged_allocated(
        tsearch(ged_arena_copy(l->scratch, &lease, sizeof lease), &l->leases, compare_leases));
}

static void move_in(landlord_t *l, ged_kernel_job_t *job, const ged_buffer_t *buffer) {
  lease_t lease = {buffer->offset, buffer->offset + buffer->bytes, &l->tenants[buffer->number]};
  for (lease_t **found; (found = tfind(&lease, &l->leases, compare_leases));) {
    lease_t old = **found;
    tdelete(&old, &l->leases, compare_leases);
    add_lease(l, (lease_t){old.start, lease.start, old.tenant});
    add_lease(l, (lease_t){lease.end, old.end, old.tenant});
    for (size_t i = 0; i < old.tenant->users.size; i++)
      if (old.tenant->users.data[i]->stream != job->stream)
        GED_PUSH(l->arena, &job->after, old.tenant->users.data[i]);
  }
  add_lease(l, lease);
}

static void use(landlord_t *l, ged_kernel_job_t *job, ged_buffer_t *buffer) {
  buffer = ged_buffer_at(buffer, job);
  if (!ged_in_arena(buffer) || buffer->bytes == 0) return;
  tenant_t *tenant = &l->tenants[buffer->number];
  if (tenant->users.size == 0) move_in(l, job, buffer);
  size_t i = 0;
  while (i < tenant->users.size && tenant->users.data[i]->stream != job->stream) i++;
  if (i == tenant->users.size) GED_PUSH(l->scratch, &tenant->users, job);
  tenant->users.data[i] = job;
}

static void leave_to_scratch(void *lease) { (void)lease; }

void ged_follow_previous_users(const ged_schedule_t *program, ged_arena_t *arena,
                               ged_arena_t *scratch) {
  landlord_t l = {arena, scratch, GED_NEW(scratch, tenant_t, program->buffers.size)};
  for (size_t i = 0; i < program->jobs.size; i++) {
    ged_kernel_job_t *job = program->jobs.data[i];
    for (size_t j = 0; j < job->reads.size; j++) use(&l, job, job->reads.data[j]);
    for (uint32_t j = 0; j < job->node->output_count; j++)
      use(&l, job, ged_buffer_of(program, &job->node->outputs[j]));
    if (job->workspace) use(&l, job, job->workspace);
  }
  tdestroy(l.leases, leave_to_scratch);
}
