/* Buffer aliasing: finds results that need no buffer of their own. The inputs of a concatenation
 * are written straight into their places in its result, and an elementwise kernel overwrites an
 * input that nothing reads later. Both add the dependencies between jobs that make this safe. */
#include "taskgen/schedule/schedule.h"

/* A concatenation's memory is taken from its first part on, so a part may come only this many jobs
 * early, for each of the parts. A collective's inputs are made contiguous however early they are.
 */
enum { HEAD_START = 4 };

static bool feeds_collective(const ged_buffer_t *buffer) {
  return buffer->readers.size == 1 && ged_op_is(buffer->readers.data[0]->node->op, GED_COLLECTIVE);
}

/* Whether a value, and each that it is a view of, leads only one way. */
static bool has_one_use(const ged_value_t *value) {
  while (value->use_count == 1 && value != value->place->storage)
    value = ged_input(value->producer, 0);
  return value->use_count == 1;
}

/* Whether a value's kernel could write it at `offset` in `whole`, and takes the strides if so. */
static bool fit_part(const ged_plan_builder_t *build, ged_value_t *part, const ged_value_t *whole,
                     ged_dim_t offset) {
  const ged_target_t *target = build->options->target;
  ged_dim_table_t *dims = build->graph->dims;
  const ged_value_t *storage = part->place->storage;
  const ged_node_t *writer = storage->producer;
  ged_dim_t count = ged_type_count(dims, &part->type), granules;
  int64_t granule = target->granule / (int64_t)ged_dtype_size(part->type.dtype);
  if (writer->output_count != 1 || writer->op == GED_OP_CONCAT || !has_one_use(part) ||
      count == 0 || count != ged_type_count(dims, &storage->type))
    return false;
  if (ged_is_dense(dims, &part->type, &part->place->layout) &&
      ged_same_strides(&part->type, &part->place->layout, &whole->place->layout))
    return !target->guard || (ged_dim_divides(dims, offset, granule, &granules) &&
                              ged_dim_divides(dims, count, granule, &granules));
  if (target->guard || part != storage || !ged_op_is(ged_node_leader(writer)->op, GED_ELEMENTWISE))
    return false;
  part->place->layout = whole->place->layout;
  return true;
}

/* Whether independent kernels of one engine may run at the same time. */
static bool runs_side_by_side(const ged_options_t *options, const ged_schedule_t *program) {
  return !program->pooled && options->max_streams > 1 &&
         options->engine_streams[options->target->vector_engine] > 1;
}

/* The concatenation's own task stays, and copies the other parts. Writers of one buffer take turns,
 * which would put parallel branches in a row, so with several streams only a collective's
 * inputs are written directly. */
static void write_parts_directly(ged_plan_builder_t *build, const ged_schedule_t *program,
                                 const ged_kernel_job_t *job, ged_arena_t *scratch) {
  const ged_node_t *node = job->node;
  ged_buffer_t *whole = ged_buffer_of(program, node->outputs);
  if (whole->reused || whole->space == GED__V1__SPACE__SPACE_WEIGHT) return;
  if (runs_side_by_side(build->options, program) && !feeds_collective(whole)) return;
  bool any_head_start = !ged_in_arena(whole) || feeds_collective(whole);
  ged_dim_table_t *dims = build->graph->dims;
  int64_t axis = ged_attr_int(node, 0);
  ged_dim_t offset = 0, stride = node->outputs->place->layout.strides[axis];
  GED_VEC(ged_kernel_job_t *) writers = {0};
  for (uint32_t i = 0; i < node->input_count; i++) {
    ged_value_t *part = ged_input(node, i);
    ged_buffer_t *buffer = ged_buffer_of(program, part);
    if (ged_in_arena(buffer) &&
        (any_head_start ||
         job->position - buffer->writer->position <= HEAD_START * node->input_count) &&
        fit_part(build, part, node->outputs, offset)) {
      buffer->reused = whole;
      buffer->shift = offset;
      GED_PUSH(scratch, &writers, buffer->writer);
    }
    offset = ged_dim_add(dims, offset, ged_dim_mul(dims, part->type.dims[axis], stride));
  }
  ged_sort_jobs(writers.data, writers.size);
  for (size_t i = 1; i < writers.size; i++)
    GED_PUSH(&build->graph->arena, &writers.data[i]->after, writers.data[i - 1]);
}

static void try_in_place(ged_plan_builder_t *build, const ged_schedule_t *program,
                         ged_kernel_job_t *job, const ged_value_t *result, uint32_t *last_reads) {
  ged_buffer_t *output = ged_buffer_of(program, result);
  for (size_t i = 0; i < job->reads.size && ged_in_arena(output) && !output->reused; i++) {
    ged_buffer_t *input = job->reads.data[i];
    if (!ged_in_arena(input) || input->bytes != output->bytes ||
        last_reads[input->number] != job->position || !ged_can_overwrite(input->storage, result))
      continue;
    last_reads[input->number] = UINT32_MAX; /* Taken. */
    output->reused = ged_real_buffer(input);
    ged_follow_readers(job, input, &build->graph->arena);
  }
}

ged_status_t ged_build_aliases(ged_plan_builder_t *build, ged_schedule_t *program,
                               ged_arena_t *scratch) {
  if (!build->options->reuse_memory) return GED_OK;
  uint32_t *last_reads = GED_NEW(scratch, uint32_t, program->buffers.size);
  for (uint32_t i = 0; i < program->jobs.size; i++) {
    const ged_kernel_job_t *job = program->jobs.data[i];
    if (job->node->op == GED_OP_CONCAT) write_parts_directly(build, program, job, scratch);
    for (size_t j = 0; j < job->reads.size; j++) last_reads[job->reads.data[j]->number] = i;
  }
  for (size_t i = 0; i < program->jobs.size; i++) {
    ged_kernel_job_t *job = program->jobs.data[i];
    if (!ged_op_is(ged_node_leader(job->node)->op, GED_ELEMENTWISE | GED_REF)) continue;
    for (uint32_t j = 0; j < job->node->output_count; j++)
      try_in_place(build, program, job, &job->node->outputs[j], last_reads);
  }
  return GED_OK;
}
