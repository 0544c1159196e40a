/* Helpers for editing a plan's protobuf message in place.
 *
 * The linker (link.h) does not generate tasks anew. It takes the messages of separately compiled
 * programs (lists of tasks), adds jumps and profiling traces to them, and renumbers their buffers.
 * Whatever these helpers allocate lies in the arena that they are given. */
#pragma once
#include "core/base/proto.h"
#include "core/plan/task.h"
#include "core/plan/tensor_info.h"

/* A new message of a type, with its defaults. */
#define GED_MESSAGE(arena, type, name)                                                             \
  ((Ged__V1__##type *)ged_message_new(arena, &ged__v1__##name##__descriptor))

/* Makes a vector's array a repeated field, without a copy. */
#define GED_SET_LIST(message, field, vec)                                                          \
  ((message)->field = (vec).data, (message)->n_##field = (vec).size)

/* Inserts and returns a new task on stream 0, before the one at `position`. */
Ged__V1__Task *ged_insert_task(Ged__V1__Program *program, size_t position, Ged__V1__TaskKind kind,
                               ged_arena_t *arena);

/* Replaces each buffer number n in a task by numbers[n]. Two buffers that the task reads may become
 * one. */
void ged_renumber_buffers(Ged__V1__Task *task, const uint32_t *numbers);
