/* The first steps of planning (schedule.h). They sort a graph's nodes into programs, give constants
 * and prepared weights their offsets in the weight region, and make a job of each kernel and a
 * buffer of each tensor's storage, with the dependencies that data and control edges give. */
#include "taskgen/schedule/schedule.h"

static void add_resident(ged_plan_builder_t *build, const ged_value_t *storage) {
  if (build->resident_offsets[storage->id] >= 0) return;
  const ged_target_t *target = build->options->target;
  int64_t offset = ged_round_up(build->weight_bytes, target->alignment);
  build->resident_offsets[storage->id] = offset;
  /* It stops growing past any target's memory, so the sum cannot overflow. */
  if ((uint64_t)offset <= target->memory_bytes)
    build->weight_bytes = offset + ged_target_padded(target, ged_type_bytes(&storage->type));
  GED_PUSH(&build->graph->arena, &build->residents, storage);
}

static void list_boundary(ged_plan_builder_t *build, ged_schedule_t *program,
                          const ged_node_t *node) {
  ged_arena_t *arena = &build->graph->arena;
  if (node->op == GED_OP_INPUT) GED_PUSH(arena, &build->inputs, node);
  if (node->op == GED_OP_OUTPUT) GED_PUSH(arena, &build->outputs, node);
  if (node->op == GED_OP_WEIGHT) GED_PUSH(arena, &build->weights, node);
  if (node->op == GED_OP_VARIABLE) GED_PUSH(arena, &build->variables, node);
  if (node->op == GED_OP_GET_NEXT) GED_PUSH(arena, &build->queues, node);
  if (node->op == GED_OP_REQUIRE) GED_PUSH(arena, &program->requirements, node);
  if (node->op == GED_OP_CONST) add_resident(build, node->outputs);
  if (ged_op_is(node->op, GED_CONTROL)) program->control = node;
}

/* The one walk of the graph. Later steps read the programs' arrays, which is faster. */
static void list_programs(ged_plan_builder_t *build) {
  ged_graph_t *graph = build->graph;
  ged_schedule_t load = {.role = GED__V1__ROLE__ROLE_LOAD};
  build->program_count = 1;
  GED_EACH_NODE (&graph->root, node) {
    ged_schedule_t *branch = &build->programs[node->branch],
                   *program = node->at_load ? &load : branch;
    if (node->branch >= build->program_count) build->program_count = node->branch + 1;
    if (graph->dims->symbol_count && ged_node_is_open(node)) branch->pooled = true;
    if (ged_is_kernel(node)) GED_PUSH(&graph->arena, &program->kernels, node);
    if (!ged_op_is(node->op, GED_BOUNDARY)) continue;
    GED_PUSH(&graph->arena, &program->boundaries, node);
    list_boundary(build, branch, node);
  }
  for (ged_branch_t branch = 0; branch < build->program_count; branch++) {
    build->programs[branch].branch = branch;
    build->programs[branch].role = branch ? GED__V1__ROLE__ROLE_BRANCH : GED__V1__ROLE__ROLE_STEP;
  }
  build->programs->pooled |= build->options->on_host;
  build->programs[build->program_count++] = load;
}

/* What the load program computes for this one. */
static void add_loaded(ged_plan_builder_t *build, const ged_schedule_t *program) {
  for (size_t i = 0; i < program->kernels.size; i++) {
    const ged_node_t *node = program->kernels.data[i];
    for (uint32_t j = 0; j < node->input_count; j++) {
      const ged_value_t *storage = ged_input(node, j)->place->storage;
      if (storage->producer->at_load) add_resident(build, storage);
    }
  }
}

void ged_list_programs(ged_plan_builder_t *build) {
  ged_graph_t *graph = build->graph;
  build->resident_offsets = GED_NEW(&graph->arena, int64_t, graph->value_ids);
  memset(build->resident_offsets, -1, graph->value_ids * sizeof(int64_t));
  list_programs(build);
  build->constant_bytes = build->weight_bytes;
  const ged_schedule_t *load = &build->programs[build->program_count - 1];
  for (const ged_schedule_t *program = build->programs; program < load && load->kernels.size;
       program++)
    add_loaded(build, program);
}

typedef struct {
  ged_plan_builder_t *build;
  ged_schedule_t *program;
  ged_arena_t *arena, brief;
  uint32_t counts[GED_OP_COUNT];
  ged_kernel_job_t
      *collective; /* The latest. Ranks must issue theirs in one order, which is the graph's. */
} collector_t;

static ged_buffer_t *add_buffer(collector_t *c, const char *name, Ged__V1__Space space,
                                ged_dim_t size) {
  int64_t bytes = ged_type_guess(c->build->graph->dims, &(ged_type_t){GED_U8, 1, {size}});
  bool padded = space == GED__V1__SPACE__SPACE_ARENA || space == GED__V1__SPACE__SPACE_WEIGHT;
  ged_buffer_t *buffer = GED_NEW(c->arena, ged_buffer_t, 1);
  buffer->name = name;
  buffer->space = space;
  buffer->size = size;
  buffer->number = (uint32_t)c->program->buffers.size;
  buffer->bytes = padded ? ged_target_padded(c->build->options->target, bytes) : bytes;
  GED_PUSH(c->arena, &c->program->buffers, buffer);
  return buffer;
}

static ged_buffer_t *add_storage(collector_t *c, const ged_value_t *storage, Ged__V1__Space space) {
  const char *name = storage->name ? storage->name : storage->producer->origin.name;
  ged_dim_table_t *dims = c->build->graph->dims;
  ged_buffer_t *buffer = add_buffer(c, name, space,
                                    ged_dim_mul(dims, ged_type_count(dims, &storage->type),
                                                (ged_dim_t)ged_dtype_size(storage->type.dtype)));
  buffer->storage = storage;
  buffer->on_host = storage->producer->on_host;
  return c->program->buffer_of[storage->id] = buffer;
}

/* Of the weight region, only what the program touches. */
static void add_weight_buffers(collector_t *c, ged_arena_t *scratch) {
  const ged_plan_builder_t *build = c->build;
  if (build->residents.size == 0) return;
  bool *touched = GED_NEW(scratch, bool, build->graph->value_ids);
  for (size_t k = 0; k < c->program->kernels.size; k++) {
    const ged_node_t *node = c->program->kernels.data[k];
    for (uint32_t i = 0; i < node->input_count; i++)
      touched[ged_input(node, i)->place->storage->id] = true;
    for (uint32_t i = 0; i < node->output_count; i++) touched[node->outputs[i].id] = true;
  }
  for (size_t i = 0; i < build->residents.size; i++) {
    const ged_value_t *storage = build->residents.data[i];
    if (touched[storage->id])
      add_storage(c, storage, GED__V1__SPACE__SPACE_WEIGHT)->offset =
          build->resident_offsets[storage->id];
  }
}

/* The buffers of what enters and leaves. Each kind is numbered in the graph's order. */
static void add_boundary(collector_t *c, const ged_node_t *node) {
  static const Ged__V1__Space spaces[GED_OP_COUNT] = {
      [GED_OP_INPUT] = GED__V1__SPACE__SPACE_INPUT,
      [GED_OP_WEIGHT] = GED__V1__SPACE__SPACE_INPUT,
      [GED_OP_VARIABLE] = GED__V1__SPACE__SPACE_VARIABLE,
      [GED_OP_GET_NEXT] = GED__V1__SPACE__SPACE_QUEUE,
      [GED_OP_COUNTER] = GED__V1__SPACE__SPACE_COUNTER};
  for (uint32_t i = 0; i < node->output_count && spaces[node->op]; i++) {
    ged_buffer_t *buffer = add_storage(c, &node->outputs[i], spaces[node->op]);
    buffer->index =
        node->op == GED_OP_COUNTER ? (uint32_t)ged_attr_int(node, 0) : c->counts[node->op]++;
    if (node->op == GED_OP_INPUT || node->op == GED_OP_GET_NEXT)
      buffer->port = &node->outputs[i].type;
  }
  if (node->op == GED_OP_OUTPUT) {
    ged_buffer_t *buffer =
        add_storage(c, ged_input(node, 0)->place->storage, GED__V1__SPACE__SPACE_OUTPUT);
    buffer->index = c->counts[node->op]++;
    buffer->name = node->origin.name;
    buffer->port = &ged_input(node, 0)->type;
  }
  if (node->op == GED_OP_ASSIGN) {
    ged_buffer_t *variable = ged_buffer_of(c->program, ged_input(node, 0));
    add_storage(c, ged_input(node, 1)->place->storage, variable->space)->reused = variable;
  }
}

static void add_reads(collector_t *c, ged_kernel_job_t *job) {
  const ged_node_t *node = job->node;
  for (uint32_t i = 0; i < node->input_count + node->control_count; i++) {
    ged_buffer_t *buffer = ged_buffer_of(c->program, ged_input(node, i));
    if (!buffer) continue; /* A control edge from the load program, which has run by then. */
    size_t readers = buffer->readers.size;
    if (readers && buffer->readers.data[readers - 1] == job) continue;
    if (buffer->writer) GED_PUSH(c->arena, &job->after, buffer->writer);
    if (i >= node->input_count) continue;
    GED_PUSH(c->arena, &buffer->readers, job);
    GED_PUSH(c->arena, &job->reads, buffer);
  }
}

void ged_follow_readers(ged_kernel_job_t *job, const ged_buffer_t *buffer, ged_arena_t *arena) {
  for (size_t i = 0; i < buffer->readers.size; i++)
    if (buffer->readers.data[i] != job) GED_PUSH(arena, &job->after, buffer->readers.data[i]);
}

/* 0 if only a run knows its sizes. */
static double kernel_seconds(collector_t *c, const ged_node_t *node) {
  if (c->program->pooled && ged_node_is_open(node)) return 0;
  ged_kernel_work_t work = ged_node_work(&c->build->costs, c->build->graph, node, &c->brief);
  ged_arena_rewind(&c->brief);
  return ged_work_seconds(&c->build->costs, &work);
}

static void add_job(collector_t *c, ged_node_t *node, ged_arena_t *scratch) {
  ged_kernel_job_t *job = GED_NEW(c->arena, ged_kernel_job_t, 1);
  job->node = node;
  job->engine = ged_node_engine(c->build->options->target, node);
  job->seconds = kernel_seconds(c, node);
  job->position = (uint32_t)c->program->jobs.size;
  GED_PUSH(c->arena, &c->program->jobs, job);
  add_reads(c, job);
  if (ged_op_is(node->op, GED_COLLECTIVE)) {
    if (c->collective) GED_PUSH(c->arena, &job->after, c->collective);
    c->collective = job;
  }
  for (uint32_t i = 0; i < node->output_count; i++) {
    ged_buffer_t *buffer = ged_buffer_of(c->program, &node->outputs[i]);
    if (!buffer) buffer = add_storage(c, &node->outputs[i], GED__V1__SPACE__SPACE_ARENA);
    buffer->writer = job;
    if (buffer->reused) ged_follow_readers(job, buffer->reused, c->arena);
  }
  const ged_target_t *target = c->build->options->target;
  if (!ged_ops[node->op].workspace && !target->workspace) return;
  ged_call_t call = ged_node_call(c->build->graph, node, scratch);
  ged_dim_t bytes = target->workspace && !node->on_host ? target->workspace(&call) : 0;
  if (ged_ops[node->op].workspace)
    bytes = ged_dim_max(call.dims, bytes, ged_ops[node->op].workspace(&call));
  else if (bytes == 0)
    return;
  job->workspace = add_buffer(c, node->origin.name, GED__V1__SPACE__SPACE_ARENA, bytes);
  job->workspace->writer = job;
  job->workspace->on_host = node->on_host;
}

ged_status_t ged_build_jobs(ged_plan_builder_t *build, ged_schedule_t *program,
                            ged_arena_t *scratch) {
  collector_t c = {build, program, &build->graph->arena};
  if (program->kernels.size + program->boundaries.size == 0) return GED_OK;
  program->buffer_of = GED_NEW(c.arena, ged_buffer_t *, build->graph->value_ids);
  add_weight_buffers(&c, scratch);
  for (size_t i = 0; i < program->boundaries.size; i++)
    add_boundary(&c, program->boundaries.data[i]);
  for (size_t i = 0; i < program->kernels.size; i++) add_job(&c, program->kernels.data[i], scratch);
  ged_arena_clear(&c.brief);
  return GED_OK;
}
