/* Changes to a plan's message, which the linker's steps share. */
#pragma once
#include "core/base/proto.h"
#include "core/plan/task.h"
#include "core/plan/tensor_info.h"

#define GED_MESSAGE(arena, type, name)                                                             \
  ((Ged__V1__##type *)ged_message_new(arena, &ged__v1__##name##__descriptor))

/* Hands a vector to a repeated field. */
#define GED_SET_LIST(message, field, vec)                                                          \
  ((message)->field = (vec).data, (message)->n_##field = (vec).size)

/* A new task on stream 0, before the one at `position`. */
Ged__V1__Task *ged_insert_task(Ged__V1__Program *program, size_t position, Ged__V1__TaskKind kind,
                               ged_arena_t *arena);

/* Gives each of a task's buffers the number that `numbers` has for it. Reads may merge. */
void ged_renumber_buffers(Ged__V1__Task *task, const uint32_t *numbers);
