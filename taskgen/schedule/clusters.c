/* Joins chains of jobs into *clusters*, which the stream scheduler keeps together. This is
 * GraphEngine's second partition, and the compile's report calls it "partition". */
#include "taskgen/schedule/schedule.h"

/* The one job that a job follows, or NULL if there are none or several. */
static ged_kernel_job_t *only_predecessor(const ged_kernel_job_t *job) {
  for (size_t i = 1; i < job->after.size; i++)
    if (job->after.data[i] != job->after.data[0]) return NULL;
  return job->after.size ? job->after.data[0] : NULL;
}

/* A cluster is a chain on one engine and under one label. Nothing enters or leaves it midway, so
 * clusters form no cycle, and no stream could run part of one sooner. */
ged_status_t ged_build_clusters(ged_plan_builder_t *build, ged_schedule_t *program,
                                ged_arena_t *scratch) {
  (void)build;
  uint32_t *successors = GED_NEW(scratch, uint32_t, program->jobs.size);
  for (size_t i = 0; i < program->jobs.size; i++)
    for (size_t j = 0; j < program->jobs.data[i]->after.size; j++)
      successors[program->jobs.data[i]->after.data[j]->position]++;
  for (size_t i = 0; i < program->jobs.size; i++) {
    ged_kernel_job_t *job = program->jobs.data[i], *before = only_predecessor(job);
    bool continues = before && successors[before->position] == job->after.size &&
                     before->engine == job->engine &&
                     before->node->stream_label == job->node->stream_label;
    job->cluster = continues ? before->cluster : job;
  }
  return GED_OK;
}
