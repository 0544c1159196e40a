/* A module's programs are one for each part, and then those of its loop. With gears, a program that
 * only switches stands before them all, and is the one that each gear's loop starts again. */
#include "taskgen/link/link.h"
#include "core/plan/plan_target.h"

#include "core/plan/stashes.h"
#include "taskgen/link/edit.h"
#include "taskgen/link/ports.h"
#include "taskgen/link/weights.h"

typedef struct {
  const ged_options_t *options;
  uint64_t trace_id;
  ged_arena_t *arena;
  GED_VEC(Ged__V1__Program *) programs;
  ged_plan_slots_t slots;
  GED_VEC(Ged__V1__Symbol *) symbols;
  GED_VEC(Ged__V1__PlanVariable *) variables;
  ged_map_t variable_numbers;

  /* Of the module at hand. */
  const ged_module_t *module;
  uint32_t first_program;
  const uint32_t *slot_numbers;
} linker_t;

static Ged__V1__Program *empty_program(linker_t *l) {
  Ged__V1__Program *program = GED_MESSAGE(l->arena, Program, program);
  program->stream_count = 1;
  return program;
}

static Ged__V1__Task *add_control(linker_t *l, Ged__V1__Program *program, Ged__V1__TaskKind kind,
                                  const char *node, size_t target_count) {
  Ged__V1__Task *task = ged_insert_task(program, program->n_tasks, kind, l->arena);
  task->node = (char *)node;
  task->n_targets = target_count;
  task->targets = GED_NEW(l->arena, uint32_t, target_count);
  return task;
}

static uint32_t index_of(const linker_t *l, Ged__V1__Space space, uint32_t index) {
  return space == GED__V1__SPACE__SPACE_SLOT ? l->slot_numbers[index] : index;
}

static ged_status_t link_variable(linker_t *l, Ged__V1__PlanVariable *own, uint32_t *out) {
  uint32_t *number = ged_map_get(&l->variable_numbers, own->info->name);
  if (!number) {
    number = ged_arena_copy(l->arena, &(uint32_t){(uint32_t)l->variables.size}, sizeof *number);
    ged_map_put(&l->variable_numbers, l->arena, own->info->name, number);
    GED_PUSH(l->arena, &l->variables, own);
  }
  Ged__V1__PlanVariable *first = l->variables.data[ *out = *number];
  first->assigned |= own->assigned;
  ged_type_t a = ged_tensor_info_type(first->info), b = ged_tensor_info_type(own->info);
  if (ged_same_type(&a, &b)) return GED_OK;
  return ged_invalid("variable \"%s\" is both %s and %s", own->info->name, GED_TYPE_TEXT(&a),
                     GED_TYPE_TEXT(&b));
}

/* Points a part's inputs and outputs at their sites. Those of a graph that is its own only part are
 * the plan's already. */
static ged_status_t link_buffers(linker_t *l, const ged_part_t *part, const Ged__V1__Plan *plan) {
  const Ged__V1__Program *program = plan->programs[0];
  for (size_t i = 0; i < program->n_buffers; i++) {
    Ged__V1__Buffer *buffer = program->buffers[i];
    if (buffer->space == GED__V1__SPACE__SPACE_VARIABLE)
      GED_TRY(link_variable(l, plan->variables[buffer->index], &buffer->index));
    bool enters = buffer->space == GED__V1__SPACE__SPACE_INPUT;
    if ((!enters && buffer->space != GED__V1__SPACE__SPACE_OUTPUT) ||
        ged_partition_is_whole(&l->module->partition))
      continue;
    ged_site_t site = (enters ? part->inputs.data : part->outputs.data)[buffer->index];
    buffer->space = site.space;
    buffer->index = index_of(l, site.space, site.index);
  }
  return GED_OK;
}

static void link_start(linker_t *l, const ged_part_t *part, Ged__V1__Program *program) {
  program->n_moves = part->moves.size;
  program->moves = GED_NEW(l->arena, Ged__V1__Move *, program->n_moves);
  for (size_t i = 0; i < program->n_moves; i++) {
    Ged__V1__Move *move = program->moves[i] = &part->moves.data[i];
    move->target = l->slot_numbers[move->target];
    if (ged_move_has_source(move)) move->source = l->slot_numbers[move->source];
  }
  program->n_bindings = part->bindings.size;
  program->bindings = GED_NEW(l->arena, Ged__V1__Binding *, program->n_bindings);
  for (size_t i = 0; i < program->n_bindings; i++) {
    Ged__V1__Binding *binding = program->bindings[i] = &part->bindings.data[i];
    binding->index = index_of(l, binding->space, binding->index);
  }
}

/* The program's buffer for a part's selector, which is added if no kernel touches it. */
static uint32_t selector_buffer(linker_t *l, const ged_part_t *part, Ged__V1__Program *program) {
  Ged__V1__Space space = part->selector.space;
  uint32_t index = index_of(l, space, part->selector.index), count = (uint32_t)program->n_buffers;
  for (uint32_t i = 0; i < count; i++)
    if (program->buffers[i]->space == space && program->buffers[i]->index == index) return i;
  Ged__V1__Buffer **buffers = GED_NEW(l->arena, Ged__V1__Buffer *, count + 1);
  for (uint32_t i = 0; i < count; i++) buffers[i] = program->buffers[i];
  Ged__V1__Buffer *buffer = buffers[count] = GED_MESSAGE(l->arena, Buffer, buffer);
  buffer->name = (char *)part->node;
  buffer->space = space;
  buffer->index = index;
  buffer->bytes = ged_dtype_size(part->selector_dtype);
  buffer->memory_type = l->options->target->accelerator ? GED__V1__MEMORY_TYPE__MEMORY_TYPE_DEVICE
                                                        : GED__V1__MEMORY_TYPE__MEMORY_TYPE_HOST;
  program->buffers = buffers;
  return (uint32_t)program->n_buffers++;
}

static void link_end(linker_t *l, const ged_part_t *part, Ged__V1__Program *program) {
  if (part->targets.size == 0) return;
  bool chooses = part->targets.size > 1;
  Ged__V1__Task *task = add_control(l, program,
                                    chooses ? GED__V1__TASK_KIND__TASK_KIND_LABEL_SWITCH
                                            : GED__V1__TASK_KIND__TASK_KIND_STREAM_ACTIVE,
                                    chooses ? part->node : program->name, part->targets.size);
  for (size_t i = 0; i < task->n_targets; i++)
    task->targets[i] = l->first_program + part->targets.data[i]->number;
  if (!chooses) return;
  Ged__V1__Operand *operand = GED_MESSAGE(l->arena, Operand, operand);
  operand->buffer = selector_buffer(l, part, program);
  operand->dtype = (Ged__V1__DataType)part->selector_dtype;
  operand->kind = GED__V1__OPERAND_KIND__OPERAND_KIND_DATA;
  task->n_inputs = task->n_reads = 1;
  task->inputs = ged_arena_copy(l->arena, &operand, sizeof operand);
  task->reads = ged_arena_copy(l->arena, &operand->buffer, sizeof operand->buffer);
}

/* The last part's plan has the module's loop, if there is one. */
static void link_loop(linker_t *l, const Ged__V1__Plan *plan) {
  uint32_t shift = (uint32_t)l->programs.size - 1;
  for (size_t i = 0; i < plan->n_programs; i++) {
    Ged__V1__Program *program = plan->programs[i];
    if (program->role == GED__V1__ROLE__ROLE_BRANCH) GED_PUSH(l->arena, &l->programs, program);
    const Ged__V1__Task *control = ged_program_control(program);
    for (size_t j = 0; control && j < control->n_targets; j++)
      if (control->targets[j]) control->targets[j] += shift;
  }
}

/* The plan lists, and binds, only the symbols that some size names. */
static void link_symbols(linker_t *l) {
  const ged_dim_table_t *dims = l->module->partition.graph->dims;
  uint32_t *numbers = GED_NEW(l->arena, uint32_t, dims->symbol_count); /* From 1. */
  for (size_t i = l->first_program; i < l->programs.size; i++)
    for (size_t j = 0; j < l->programs.data[i]->n_sizes; j++)
      if (l->programs.data[i]->sizes[j]->kind == GED__V1__SIZE_KIND__SIZE_KIND_SYMBOL)
        numbers[l->programs.data[i]->sizes[j]->value] = 1;
  for (size_t i = 0; i < dims->entries.size; i++) {
    const ged_dim_entry_t *entry = dims->entries.data[i];
    if (entry->kind != GED_DIM_SYMBOL || !numbers[entry->left]) continue;
    Ged__V1__Symbol *symbol = GED_MESSAGE(l->arena, Symbol, symbol);
    symbol->name = (char *)entry->name;
    symbol->may_be_negative = entry->least < 0;
    GED_PUSH(l->arena, &l->symbols, symbol);
    numbers[entry->left] = (uint32_t)l->symbols.size;
  }
  for (size_t i = l->first_program; i < l->programs.size; i++) {
    Ged__V1__Program *program = l->programs.data[i];
    for (size_t j = 0; j < program->n_sizes; j++)
      if (program->sizes[j]->kind == GED__V1__SIZE_KIND__SIZE_KIND_SYMBOL)
        program->sizes[j]->value = numbers[program->sizes[j]->value] - 1;
    size_t kept = 0;
    for (size_t j = 0; j < program->n_bindings; j++) {
      Ged__V1__Binding *binding = program->bindings[j];
      if (!numbers[binding->symbol]) continue;
      binding->symbol = numbers[binding->symbol] - 1;
      program->bindings[kept++] = binding;
    }
    program->n_bindings = kept;
  }
}

static ged_status_t link_module(linker_t *l, const ged_module_t *module) {
  const ged_partition_t *partition = &module->partition;
  size_t count = partition->parts.size;
  l->module = module;
  l->first_program = (uint32_t)l->programs.size;
  l->slot_numbers = ged_link_slots(&l->slots, partition, l->arena);
  for (size_t i = 0; i < count; i++) {
    const ged_part_t *part = partition->parts.data[i];
    const Ged__V1__Plan *plan = module->plans[i];
    Ged__V1__Program *program = plan ? plan->programs[0] : empty_program(l);
    program->name = (char *)part->name;
    GED_PUSH(l->arena, &l->programs, program);
    if (plan) GED_TRY(link_buffers(l, part, plan));
    link_start(l, part, program);
    link_end(l, part, program);
  }
  if (module->plans[count - 1]) link_loop(l, module->plans[count - 1]);
  link_symbols(l);
  if (!l->options->profiling) return ged_arena_check(l->arena);
  return ged_link_profiling_points(&module->points, l->trace_id,
                                   l->programs.data + l->first_program, count, l->arena);
}

static bool only_jumps(const Ged__V1__Task *task) {
  return task && task->kind == GED__V1__TASK_KIND__TASK_KIND_STREAM_ACTIVE;
}

/* Whether a program does nothing but end the run, or start one other. */
static bool is_idle(const Ged__V1__Program *program) {
  return program->n_moves + program->n_bindings + program->n_requirements == 0 &&
         program->n_tasks == only_jumps(ged_program_control(program));
}

/* Leads control past idle programs, and drops them. A jump goes forward or to the step, so the
 * programs further on are handled first. */
static void skip_idle_programs(linker_t *l) {
  Ged__V1__Program **programs = l->programs.data;
  bool *started = GED_NEW(l->arena, bool, l->programs.size);
  for (size_t i = l->programs.size; i-- > 0;) {
    const Ged__V1__Task *control = ged_program_control(programs[i]);
    for (size_t j = 0; control && j < control->n_targets; j++) {
      uint32_t *target = &control->targets[j];
      if (*target > i && is_idle(programs[*target]) && programs[*target]->n_tasks)
        *target = programs[*target]->tasks[0]->targets[0];
    }
    if (only_jumps(control) && *control->targets > i && is_idle(programs[*control->targets]))
      programs[i]->n_tasks--;
    else
      for (size_t j = 0; control && j < control->n_targets; j++)
        started[control->targets[j]] = true;
  }
  uint32_t *numbers = GED_NEW(l->arena, uint32_t, l->programs.size), kept = 0;
  for (size_t i = 0; i < l->programs.size; i++) {
    numbers[i] = kept;
    if (i == 0 || started[i]) programs[kept++] = programs[i];
  }
  l->programs.size = kept;
  for (size_t i = 0; i < kept; i++) {
    const Ged__V1__Task *control = ged_program_control(programs[i]);
    for (size_t j = 0; control && j < control->n_targets; j++)
      control->targets[j] = numbers[control->targets[j]];
    programs[i]->role = i ? GED__V1__ROLE__ROLE_BRANCH : GED__V1__ROLE__ROLE_STEP;
  }
}

static ged_status_t link_gears(linker_t *l, const ged_module_t *modules, size_t count) {
  Ged__V1__Program *step = empty_program(l);
  step->name = "step";
  GED_PUSH(l->arena, &l->programs, step);
  Ged__V1__Task *task = add_control(l, step, GED__V1__TASK_KIND__TASK_KIND_STREAM_SWITCH_N,
                                    "ascend_mbatch_shape_data_StreamSwitchN", count);
  for (size_t gear = 0; gear < count; gear++) {
    GED_TRY(link_module(l, &modules[gear]));
    task->targets[gear] = l->first_program;
    char *label = ged_arena_printf(l->arena, "Batch_%zu", gear);
    for (size_t i = l->first_program; i < l->programs.size; i++) {
      Ged__V1__Program *program = l->programs.data[i];
      program->batch_label = label;
      program->name = ged_arena_printf(l->arena, "%s %s", label, program->name);
    }
  }
  return GED_OK;
}

ged_status_t ged_link(const ged_module_t *modules, const ged_gear_table_t *gears,
                      const ged_options_t *options, uint64_t trace_id, ged_arena_t *arena,
                      Ged__V1__Plan **out) {
  linker_t l = {options, trace_id, arena};
  Ged__V1__Plan *plan = *out = GED_MESSAGE(arena, Plan, plan);
  ged_plan_set_target(plan, options->target, arena);
  GED_TRY(ged_link_ports(modules, gears, arena, plan));
  GED_VEC(Ged__V1__Plan *) plans = {0};
  for (size_t i = 0; i < (gears->count ? gears->count : 1); i++)
    for (size_t j = 0; j < modules[i].partition.parts.size; j++)
      if (modules[i].plans[j]) GED_PUSH(arena, &plans, modules[i].plans[j]);
  Ged__V1__Program *load;
  GED_TRY(ged_link_weights(plans.data, plans.size, options->target, arena, plan, &load));
  GED_TRY(gears->count ? link_gears(&l, modules, gears->count) : link_module(&l, modules));
  skip_idle_programs(&l);
  if (load) GED_PUSH(arena, &l.programs, load);
  GED_SET_LIST(plan, programs, l.programs);
  GED_SET_LIST(plan, slots, l.slots.infos);
  GED_SET_LIST(plan, stashes, l.slots.stashes);
  GED_SET_LIST(plan, symbols, l.symbols);
  GED_SET_LIST(plan, variables, l.variables);
  return GED_OK;
}
