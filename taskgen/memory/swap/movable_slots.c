#include "taskgen/memory/swap/movable_slots.h"

#include "core/plan/stashes.h"

static void fix_slots_of_part(bool *fixed, const uint32_t *numbers, const ged_part_t *part) {
  for (size_t i = 0; i < part->moves.size; i++) {
    const Ged__V1__Move *move = &part->moves.data[i];
    fixed[numbers[move->target]] |= !ged_move_uses_stash(move);
    if (ged_move_has_source(move)) fixed[numbers[move->source]] = true;
  }
  for (size_t i = 0; i < part->bindings.size; i++)
    if (part->bindings.data[i].space == GED__V1__SPACE__SPACE_SLOT)
      fixed[numbers[part->bindings.data[i].index]] = true;
  if (part->selector.space == GED__V1__SPACE__SPACE_SLOT)
    fixed[numbers[part->selector.index]] = true;
}

/* A program that gets no transfers fixes its slots, and so does one with two buffers for a slot. */
ged_buffer_t **ged_slot_buffers(const ged_movable_slots_t *movable, const ged_units_t *units,
                                const ged_unit_t *unit, ged_arena_t *arena) {
  const ged_schedule_t *program = &unit->build.programs[GED_BRANCH_STEP];
  ged_buffer_t **buffers = GED_NEW(arena, ged_buffer_t *, movable->slots.infos.size);
  for (size_t i = 0; i < program->buffers.size && movable->slots.infos.size; i++) {
    ged_buffer_t *buffer = program->buffers.data[i];
    bool enters = buffer->space == GED__V1__SPACE__SPACE_INPUT;
    if (buffer->reused || (!enters && buffer->space != GED__V1__SPACE__SPACE_OUTPUT) ||
        ged_partition_is_whole(&units->modules[unit->module].partition))
      continue;
    ged_site_t site = (enters ? unit->part->inputs.data : unit->part->outputs.data)[buffer->index];
    if (site.space != GED__V1__SPACE__SPACE_SLOT) continue;
    uint32_t number = movable->numbers[unit->module % units->gear_count][site.index];
    movable->fixed[number] |= program->pooled || buffers[number] || buffer->bytes == 0;
    buffers[number] = buffer;
  }
  return buffers;
}

ged_movable_slots_t ged_find_movable_slots(const ged_units_t *units, ged_unit_t *const *members,
                                           size_t count, ged_arena_t *arena) {
  size_t gears = units->gear_count;
  const ged_module_t *modules = units->modules + (*members)->module / gears * gears;
  ged_movable_slots_t movable = {.numbers = GED_NEW(arena, const uint32_t *, gears)};
  for (size_t gear = 0; gear < gears; gear++)
    movable.numbers[gear] = ged_link_slots(&movable.slots, &modules[gear].partition, arena);
  movable.fixed = GED_NEW(arena, bool, movable.slots.infos.size);
  for (size_t gear = 0; gear < gears; gear++) {
    const ged_partition_t *partition = &modules[gear].partition;
    for (size_t i = 0; i < partition->parts.size; i++)
      fix_slots_of_part(movable.fixed, movable.numbers[gear], partition->parts.data[i]);
    for (size_t i = 0; i < partition->slots.size; i++)
      movable.fixed[movable.numbers[gear][i]] |= !ged_type_known(&partition->slots.data[i].type);
  }
  for (size_t i = 0; i < count; i++) ged_slot_buffers(&movable, units, members[i], arena);
  return movable;
}
