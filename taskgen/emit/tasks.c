/* The last step of planning, GraphEngine's TaskGenerator: writes the scheduled jobs and placed
 * buffers (schedule/schedule.h) as the plan's protobuf message. A job becomes its event waits, its
 * kernel between its profiling traces, and its event record. Nothing is decided here. */
#include "core/plan/plan_target.h"
#include "taskgen/emit/sizes.h"
#include "taskgen/schedule/schedule.h"

typedef struct {
  const ged_plan_builder_t *build;
  ged_arena_t *arena; /* The plan's. */
  ged_arena_t scratch;
  uint32_t *numbers; /* By value id: its number within its kernel. */
  ged_arena_t brief; /* For one task. */

  const ged_schedule_t *program;
  const ged_kernel_job_t *job;
  ged_size_writer_t sizes;
  uint32_t *listed; /* By buffer: the id + 1 of the last node that listed it. */
} generator_t;

/* A message of a type, with its defaults. */
#define MESSAGE(g, type, name) ((Ged__V1__##type *)new_message(g, &ged__v1__##name##__descriptor))

static void *new_message(generator_t *g, const ProtobufCMessageDescriptor *descriptor) {
  void *message = ged_arena_alloc(g->arena, descriptor->sizeof_message);
  descriptor->message_init(message);
  return message;
}

/* Sets a message's list of dimensions, and its open_* field with it. */
#define SET_DIMS(g, message, field, dims, count)                                                   \
  ((message)->n_##field = (size_t)(count),                                                         \
   (message)->field = ged_write_dims(&(g)->sizes, dims, (size_t)(count), &(message)->open_##field, \
                                     &(message)->n_open_##field))

static Ged__V1__Operand *make_operand(generator_t *g, ged_buffer_t *buffer, const ged_type_t *type,
                                      const ged_layout_t *layout) {
  Ged__V1__Operand *operand = MESSAGE(g, Operand, operand);
  operand->buffer = ged_buffer_at(buffer, g->job)->number;
  ged_dim_t offset = ged_dim_add(g->build->graph->dims, buffer->shift, layout->offset);
  if (!ged_dim_known(offset))
    operand->open_offset = ged_write_size(&g->sizes, offset);
  else if (ged_type_elements(type))
    operand->offset = offset;
  operand->dtype = (Ged__V1__DataType)type->dtype;
  SET_DIMS(g, operand, dims, type->dims, type->rank);
  SET_DIMS(g, operand, strides, layout->strides, type->rank);
  return operand;
}

static Ged__V1__Operand *value_operand(generator_t *g, const ged_value_t *value) {
  return make_operand(g, ged_buffer_of(g->program, value), &value->type, &value->place->layout);
}

static Ged__V1__OperandKind kind_of(const ged_schedule_t *program, const ged_value_t *value) {
  ged_buffer_t *buffer = ged_buffer_of(program, value);
  bool of_variable = buffer->space == GED__V1__SPACE__SPACE_VARIABLE; /* Unless swap moved it. */
  Ged__V1__Space space = (of_variable ? ged_real_buffer(buffer) : buffer)->space;
  if (space == GED__V1__SPACE__SPACE_VARIABLE || space == GED__V1__SPACE__SPACE_COUNTER)
    return GED__V1__OPERAND_KIND__OPERAND_KIND_VARIABLE;
  return space == GED__V1__SPACE__SPACE_WEIGHT && program->role != GED__V1__ROLE__ROLE_LOAD
             ? GED__V1__OPERAND_KIND__OPERAND_KIND_CONSTANT
             : GED__V1__OPERAND_KIND__OPERAND_KIND_DATA;
}

static void add_inputs(generator_t *g, const ged_node_t *node, Ged__V1__Task *task) {
  task->n_inputs = node->input_count;
  task->inputs = GED_NEW(g->arena, Ged__V1__Operand *, node->input_count);
  task->reads = GED_NEW(g->arena, uint32_t, node->input_count);
  for (uint32_t i = 0; i < node->input_count; i++) {
    const ged_value_t *value = ged_input(node, i);
    Ged__V1__Operand *operand = task->inputs[i] = value_operand(g, value);
    operand->kind = kind_of(g->program, value);
    if (g->listed[operand->buffer] != node->id + 1) task->reads[task->n_reads++] = operand->buffer;
    g->listed[operand->buffer] = node->id + 1;
  }
}

static void add_outputs(generator_t *g, const ged_kernel_job_t *job, Ged__V1__Task *task) {
  const ged_node_t *node = job->node;
  task->n_outputs = node->output_count;
  task->outputs = GED_NEW(g->arena, Ged__V1__Operand *, node->output_count);
  task->writes = GED_NEW(g->arena, uint32_t, node->output_count + 1);
  for (uint32_t i = 0; i < node->output_count; i++) {
    task->outputs[i] = value_operand(g, &node->outputs[i]);
    task->writes[task->n_writes++] = task->outputs[i]->buffer;
  }
  if (!job->workspace) return;
  ged_type_t bytes = {GED_U8, 1, {job->workspace->size}};
  task->workspace = make_operand(g, job->workspace, &bytes, &(ged_layout_t){.strides = {1}});
  task->writes[task->n_writes++] = task->workspace->buffer;
}

/* Its inputs are left for the caller to number. */
static Ged__V1__Step *make_step(generator_t *g, const ged_node_t *node) {
  const ged_op_t *op = &ged_ops[node->op];
  Ged__V1__Step *step = MESSAGE(g, Step, step);
  step->op = (char *)op->name;
  step->n_inputs = node->input_count;
  step->inputs = GED_NEW(g->arena, uint32_t, node->input_count);
  step->n_attributes = (size_t)ged_written_attr_count(node->op, node->attrs);
  step->attributes = GED_NEW(g->arena, Ged__V1__StepAttribute *, step->n_attributes);
  for (size_t i = 0; i < step->n_attributes; i++) {
    Ged__V1__StepAttribute *attr = step->attributes[i] = MESSAGE(g, StepAttribute, step_attribute);
    attr->name = (char *)op->attrs[i].name;
    SET_DIMS(g, attr, ints, node->attrs[i].ints, node->attrs[i].count);
    attr->real = node->attrs[i].real;
  }
  return step;
}

static void add_group_steps(generator_t *g, const ged_node_t *node, Ged__V1__Task *task) {
  Ged__V1__Step *steps[GED_MAX_FUSED_OPS];
  uint32_t next = 0;
  GED_EACH_NODE (node->body, inner) {
    if (inner->op == GED_OP_OUTPUT) {
      task->results[ged_attr_int(inner, 0)] = g->numbers[ged_input(inner, 0)->id];
      continue;
    }
    g->numbers[inner->outputs->id] = next++;
    if (inner->op == GED_OP_INPUT) continue;
    Ged__V1__Step *step = steps[task->n_steps++] = make_step(g, inner);
    for (uint32_t i = 0; i < inner->input_count; i++)
      step->inputs[i] = g->numbers[ged_input(inner, i)->id];
  }
  task->steps = ged_arena_copy(g->arena, steps, task->n_steps * sizeof *steps);
}

static void add_steps(generator_t *g, const ged_node_t *node, Ged__V1__Task *task) {
  task->n_results = node->output_count;
  task->results = GED_NEW(g->arena, uint32_t, node->output_count);
  if (node->body) {
    add_group_steps(g, node, task);
    return;
  }
  Ged__V1__Step *step = make_step(g, node);
  for (uint32_t i = 0; i < node->input_count; i++) step->inputs[i] = i;
  for (uint32_t i = 0; i < node->output_count; i++) task->results[i] = node->input_count + i;
  task->n_steps = 1;
  task->steps = ged_arena_copy(g->arena, &step, sizeof step);
}

/* Origins are added at the front of their list, so it is read out backwards. */
static void add_names(generator_t *g, const ged_node_t *node, Ged__V1__Task *task) {
  task->node = ged_arena_strdup(g->arena, node->origin.name);
  size_t count = 0;
  for (const ged_origin_t *origin = node->origin.next; origin; origin = origin->next) count++;
  if (count == 0) return;
  task->fused_nodes = GED_NEW(g->arena, char *, count) + count;
  ged_map_t named = {0};
  ged_map_put(&named, &g->brief, node->origin.name, task);
  for (const ged_origin_t *origin = node->origin.next; origin; origin = origin->next) {
    void **seen = ged_map_slot(&named, &g->brief, origin->name, strlen(origin->name));
    if (*seen) continue;
    *seen = task;
    *--task->fused_nodes = ged_arena_strdup(g->arena, origin->name);
    task->n_fused_nodes++;
  }
  ged_arena_rewind(&g->brief);
}

static Ged__V1__Task *add_task(generator_t *g, Ged__V1__Program *program, Ged__V1__TaskKind kind,
                               uint32_t stream) {
  Ged__V1__Task *task = program->tasks[program->n_tasks++] = MESSAGE(g, Task, task);
  task->kind = kind;
  task->stream = stream;
  return task;
}

static void add_traces(generator_t *g, Ged__V1__Program *program, uint32_t stream,
                       const uint64_t *log_ids, size_t count) {
  for (size_t i = 0; i < count; i++) {
    Ged__V1__Task *task =
        add_task(g, program, GED__V1__TASK_KIND__TASK_KIND_PROFILER_TRACE, stream);
    task->log_id = log_ids[i];
    task->notify = log_ids[i] == GED_TRACE_STEP_END;
  }
}

static void add_control(generator_t *g, Ged__V1__Program *program, const ged_node_t *node) {
  Ged__V1__Task *task =
      add_task(g, program,
               node->op == GED_OP_STREAM_SWITCH   ? GED__V1__TASK_KIND__TASK_KIND_STREAM_SWITCH
               : node->op == GED_OP_STREAM_ACTIVE ? GED__V1__TASK_KIND__TASK_KIND_STREAM_ACTIVE
                                                  : GED__V1__TASK_KIND__TASK_KIND_MODEL_EXIT,
               0);
  add_names(g, node, task);
  add_inputs(g, node, task);
  task->n_targets = ged_op_attr_count(node->op) ? (size_t)node->attrs[0].count : 0;
  task->targets = GED_NEW(g->arena, uint32_t, task->n_targets);
  for (size_t i = 0; i < task->n_targets; i++) task->targets[i] = (uint32_t)node->attrs[0].ints[i];
}

/* A job's waits, its kernel between its traces, and its record. The kernel is returned. */
static Ged__V1__Task *add_job(generator_t *g, Ged__V1__Program *program,
                              const ged_kernel_job_t *job) {
  size_t first = program->n_tasks;
  g->job = job;
  for (size_t i = 0; i < job->waits.size; i++) {
    Ged__V1__Task *wait =
        add_task(g, program, GED__V1__TASK_KIND__TASK_KIND_EVENT_WAIT, job->stream);
    wait->event = job->waits.data[i]->event;
    wait->modelled_ns = (uint64_t)(ged_event_seconds(&g->build->costs) * 1e9);
  }
  add_traces(g, program, job->stream, job->traces_before.data, job->traces_before.size);
  Ged__V1__Task *task = add_task(g, program, GED__V1__TASK_KIND__TASK_KIND_KERNEL, job->stream);
  task->engine = (char *)ged_engine_names[job->engine];
  task->modelled_ns = job->seconds < 1e9 ? (uint64_t)(job->seconds * 1e9) : UINT64_MAX;
  task->recomputed = job->node->recomputed;
  add_names(g, job->node, task);
  add_inputs(g, job->node, task);
  add_outputs(g, job, task);
  add_steps(g, job->node, task);
  add_traces(g, program, job->stream, job->traces_after.data, job->traces_after.size);
  if (job->waiters)
    add_task(g, program, GED__V1__TASK_KIND__TASK_KIND_EVENT_RECORD, job->stream)->event =
        job->event;
  for (size_t i = first; i < program->n_tasks; i++) program->tasks[i]->node = task->node;
  return task;
}

static void add_buffers(generator_t *g, Ged__V1__Program *program) {
  bool accelerator = g->build->options->target->accelerator;
  program->buffers = GED_NEW(g->arena, Ged__V1__Buffer *, g->program->buffers.size);
  for (size_t i = 0; i < g->program->buffers.size; i++) {
    ged_buffer_t *buffer = g->program->buffers.data[i];
    if (buffer->reused) continue;
    buffer->number = (uint32_t)program->n_buffers;
    Ged__V1__Buffer *message = program->buffers[program->n_buffers++] = MESSAGE(g, Buffer, buffer);
    message->name = ged_arena_strdup(g->arena, buffer->name);
    message->space =
        g->program->pooled && ged_in_arena(buffer) ? GED__V1__SPACE__SPACE_POOL : buffer->space;
    message->offset = (uint64_t)buffer->offset;
    if (ged_dim_known(buffer->size))
      message->bytes = (uint64_t)buffer->bytes;
    else
      message->open_bytes = ged_write_size(&g->sizes, buffer->size);
    if (buffer->port) SET_DIMS(g, message, dims, buffer->port->dims, buffer->port->rank);
    message->index = buffer->index;
    bool clients =
        buffer->space == GED__V1__SPACE__SPACE_INPUT && program->role == GED__V1__ROLE__ROLE_LOAD;
    message->memory_type = buffer->swapped ? GED__V1__MEMORY_TYPE__MEMORY_TYPE_SWAP
                           : accelerator && !clients && !buffer->on_host
                               ? GED__V1__MEMORY_TYPE__MEMORY_TYPE_DEVICE
                               : GED__V1__MEMORY_TYPE__MEMORY_TYPE_HOST;
  }
}

/* What a run needs in order to specialise a program of unknown shapes. */
static void add_sizes(generator_t *g, Ged__V1__Program *program) {
  const ged_options_t *options = g->build->options;
  program->n_requirements = g->program->requirements.size;
  program->requirements = GED_NEW(g->arena, Ged__V1__Requirement *, program->n_requirements);
  for (size_t i = 0; i < program->n_requirements; i++) {
    const ged_node_t *node = g->program->requirements.data[i];
    Ged__V1__Requirement *needed = program->requirements[i] = MESSAGE(g, Requirement, requirement);
    needed->relation = (Ged__V1__Relation)ged_attr_int(node, 0);
    needed->left = ged_write_size(&g->sizes, node->attrs[1].ints[0]);
    needed->right = ged_write_size(&g->sizes, node->attrs[1].ints[1]);
    needed->node = ged_arena_strdup(g->arena, node->origin.name);
    if (node->reason) needed->reason = ged_arena_strdup(g->arena, node->reason);
  }
  program->sizes = g->sizes.sizes.data;
  program->n_sizes = g->sizes.sizes.size;
  if (options->memory_limit < options->target->memory_bytes)
    program->memory_limit = options->memory_limit;
  program->disable_reuse_memory = !options->reuse_memory;
}

static Ged__V1__Program *make_program(generator_t *g, const ged_schedule_t *schedule) {
  static char *const names[GED_BRANCH_COUNT] = {"step", "repeat", "finish", "exit"};
  g->program = schedule;
  g->sizes = (ged_size_writer_t){g->build->graph->dims, g->arena, &g->scratch};
  g->listed = GED_NEW(&g->scratch, uint32_t, schedule->buffers.size);
  Ged__V1__Program *program = MESSAGE(g, Program, program);
  program->name = schedule->role == GED__V1__ROLE__ROLE_LOAD ? "load" : names[schedule->branch];
  program->role = schedule->role;
  program->arena_bytes = (uint64_t)schedule->arena_bytes;
  program->swap_bytes = (uint64_t)schedule->swap_bytes;
  program->stream_count = schedule->stream_count;
  program->event_count = schedule->event_count;
  add_buffers(g, program);
  size_t count = 1;
  for (size_t i = 0; i < schedule->jobs.size; i++) count += ged_task_count(schedule->jobs.data[i]);
  program->tasks = GED_NEW(g->arena, Ged__V1__Task *, count);
  Ged__V1__Task **latest =
      GED_NEW(&g->scratch, Ged__V1__Task *, schedule->stream_count * GED_ENGINE_COUNT);
  for (size_t i = 0; i < schedule->jobs.size; i++) {
    const ged_kernel_job_t *job = schedule->jobs.data[i];
    Ged__V1__Task *task = add_job(g, program, job);
    Ged__V1__Task **before = &latest[job->stream * GED_ENGINE_COUNT + job->engine];
    task->first = !*before;
    task->last = true;
    if (*before) (*before)->last = false;
    *before = task;
  }
  if (schedule->control) add_control(g, program, schedule->control);
  if (schedule->pooled) add_sizes(g, program);
  return program;
}

static Ged__V1__TensorInfo *make_info(generator_t *g, const char *name, const ged_type_t *type) {
  Ged__V1__TensorInfo *info = MESSAGE(g, TensorInfo, tensor_info);
  info->name = ged_arena_strdup(g->arena, name ? name : "");
  info->dtype = (Ged__V1__DataType)type->dtype;
  info->n_dims = (size_t)type->rank;
  info->dims = GED_NEW(g->arena, int64_t, info->n_dims);
  for (int axis = 0; axis < type->rank; axis++)
    info->dims[axis] = ged_dim_known(type->dims[axis]) ? type->dims[axis] : -1;
  return info;
}

static Ged__V1__TensorInfo **make_ports(generator_t *g, const ged_node_t *const *nodes,
                                        size_t count, size_t *out_count) {
  Ged__V1__TensorInfo **ports = GED_NEW(g->arena, Ged__V1__TensorInfo *, count);
  for (size_t i = 0; i < count; i++) {
    const ged_value_t *value = nodes[i]->output_count ? nodes[i]->outputs : ged_input(nodes[i], 0);
    ports[i] = make_info(g, nodes[i]->origin.name, &value->type);
  }
  *out_count = count;
  return ports;
}

static void add_state(generator_t *g, Ged__V1__Plan *plan) {
  const ged_plan_builder_t *build = g->build;
  plan->variables = GED_NEW(g->arena, Ged__V1__PlanVariable *, build->variables.size);
  for (; plan->n_variables < build->variables.size; plan->n_variables++) {
    const ged_node_t *node = build->variables.data[plan->n_variables];
    Ged__V1__PlanVariable *variable = MESSAGE(g, PlanVariable, plan_variable);
    variable->info = make_info(g, node->origin.name, &node->outputs->type);
    GED_EACH_USE (node->outputs, use) variable->assigned |= use->node->op == GED_OP_ASSIGN;
    plan->variables[plan->n_variables] = variable;
  }
  const ged_schedule_t *step = &build->programs[GED_BRANCH_STEP];
  for (size_t i = 0; i < step->buffers.size; i++)
    if (step->buffers.data[i]->swapped &&
        step->buffers.data[i]->space == GED__V1__SPACE__SPACE_VARIABLE)
      plan->variables[step->buffers.data[i]->index]->swapped = true;
  plan->queues = GED_NEW(g->arena, Ged__V1__PlanQueue *, build->queues.size);
  for (; plan->n_queues < build->queues.size; plan->n_queues++) {
    const ged_node_t *node = build->queues.data[plan->n_queues];
    Ged__V1__PlanQueue *queue = plan->queues[plan->n_queues] = MESSAGE(g, PlanQueue, plan_queue);
    queue->name = ged_arena_strdup(g->arena, node->origin.name);
    queue->n_tensors = node->output_count;
    queue->tensors = GED_NEW(g->arena, Ged__V1__TensorInfo *, node->output_count);
    for (uint32_t i = 0; i < node->output_count; i++)
      queue->tensors[i] = make_info(g, node->outputs[i].name, &node->outputs[i].type);
  }
}

static ged_status_t merge_constants(const ged_plan_builder_t *build, ged_arena_t *arena,
                                    ProtobufCBinaryData *out) {
  void *data;
  GED_TRY(ged_arena_try_alloc(arena, (size_t)build->constant_bytes, "the constants", &data));
  *out = (ProtobufCBinaryData){(size_t)build->constant_bytes, data};
  for (size_t i = 0; i < build->residents.size; i++) {
    const ged_value_t *value = build->residents.data[i];
    if (value->producer->op == GED_OP_CONST)
      memcpy(out->data + build->resident_offsets[value->id], value->data,
             (size_t)ged_type_bytes(&value->type));
  }
  return GED_OK;
}

ged_status_t ged_generate_plan(ged_plan_builder_t *build, ged_arena_t *arena, Ged__V1__Plan **out) {
  generator_t g = {build, arena, .scratch.budget = arena->budget};
  g.numbers = GED_NEW(&g.scratch, uint32_t, build->graph->value_ids);
  Ged__V1__Plan *plan = *out = MESSAGE(&g, Plan, plan);
  ged_plan_set_target(plan, build->options->target, arena);
  plan->inputs = make_ports(&g, build->inputs.data, build->inputs.size, &plan->n_inputs);
  plan->outputs = make_ports(&g, build->outputs.data, build->outputs.size, &plan->n_outputs);
  plan->weights = make_ports(&g, build->weights.data, build->weights.size, &plan->n_weights);
  plan->weight_bytes = (uint64_t)build->weight_bytes;
  add_state(&g, plan);
  plan->programs = GED_NEW(arena, Ged__V1__Program *, build->program_count);
  for (size_t i = 0; i < build->program_count; i++)
    if (build->programs[i].role != GED__V1__ROLE__ROLE_LOAD || build->programs[i].jobs.size)
      plan->programs[plan->n_programs++] = make_program(&g, &build->programs[i]);
  ged_arena_clear(&g.scratch);
  ged_arena_clear(&g.brief);
  return merge_constants(build, arena, &plan->constants);
}
