/* Finds which tasks of a prepared program (program.h) write variables, and which can fail on their
 * data, as a gather does on an index out of range.
 *
 * A *step*, one run of a plan, that fails must leave its variables unchanged. transaction.h uses
 * these lists to choose a commit point, after which nothing can fail, and to copy only the
 * variables that are written before it. Where the input that decides a failure is ready early, the
 * check is made at the commit point instead of in its kernel, so that the point need not wait for
 * that kernel. */
#pragma once
#include "runtime/device/backend.h"

/* The first task that writes a variable. */
typedef struct {
  size_t task;
  uint32_t variable;
} ged_first_write_t;

/* An op that can fail, and whose deciding input is there before its task starts. */
typedef struct {
  size_t task;
  const ged_operation_t *operation;
} ged_early_check_t;

typedef struct {
  GED_VEC(ged_first_write_t) writes; /* Both in the order of the tasks. */
  GED_VEC(ged_early_check_t) checks;
  size_t first_fallible; /* The first task that can fail on data, or SIZE_MAX. */
  /* Once this many tasks have run, `checks` tell whether any of the rest would fail. */
  size_t decided_after;
  ged_digests_t collectives;
} ged_effects_t;

/* Finds the effects of `work`, whose kernels have been decoded. *out lies in `arena`. */
void ged_effects_find(const Ged__V1__Plan *plan, const ged_device_program_t *work,
                      ged_arena_t *arena, ged_effects_t *out);

/* The index of the first collective from `task` on, or the number of tasks if there is none. */
size_t ged_next_collective(const ged_device_program_t *work, size_t task);

/* Whether the plan's program `number` is the last of a step, apart from the counting of steps. */
bool ged_program_ends_step(const Ged__V1__Plan *plan, uint32_t number);
