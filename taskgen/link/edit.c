#include "taskgen/link/edit.h"

#include <stdlib.h>

Ged__V1__Task *ged_insert_task(Ged__V1__Program *program, size_t position, Ged__V1__TaskKind kind,
                               ged_arena_t *arena) {
  Ged__V1__Task **tasks = GED_NEW(arena, Ged__V1__Task *, program->n_tasks + 1);
  for (size_t i = 0; i < program->n_tasks; i++) tasks[i + (i >= position)] = program->tasks[i];
  program->tasks = tasks;
  program->n_tasks++;
  tasks[position] = GED_MESSAGE(arena, Task, task);
  tasks[position]->kind = kind;
  return tasks[position];
}

static int compare_numbers(const void *a, const void *b) {
  uint32_t x = *(const uint32_t *)a, y = *(const uint32_t *)b;
  return (x > y) - (x < y);
}

void ged_renumber_buffers(Ged__V1__Task *task, const uint32_t *numbers) {
  for (size_t i = 0; ged_task_operand(task, i); i++) {
    Ged__V1__Operand *operand = (Ged__V1__Operand *)ged_task_operand(task, i);
    operand->buffer = numbers[operand->buffer];
  }
  for (size_t i = 0; i < task->n_writes; i++) task->writes[i] = numbers[task->writes[i]];
  for (size_t i = 0; i < task->n_reads; i++) task->reads[i] = numbers[task->reads[i]];
  if (task->n_reads < 2) return;
  qsort(task->reads, task->n_reads, sizeof *task->reads, compare_numbers);
  size_t kept = 1;
  for (size_t i = 1; i < task->n_reads; i++)
    if (task->reads[i] != task->reads[kept - 1]) task->reads[kept++] = task->reads[i];
  task->n_reads = kept;
}
