/* A session's variables. The loop owns the table. Whoever touches the values of a variable in it,
 * or replaces or removes one, has a turn at the gate, and a shared turn only reads. */
#pragma once
#include "core/message.h"
#include "session/executor.h"
#include "session/gate.h"
#include "session/table.h"

typedef struct {
  ged_entry_t entry;
  ged_type_t type;
  ged_region_t region;
  char name[];
} ged_variable_t;

/* Graphs and calls retain it, so it may outlive its session. */
typedef struct {
  ged_executor_t *executor;
  ged_device_t *device;
  ged_budget_t *budget; /* The session's part. */
  ged_table_t table;    /* By name. */
  size_t bytes;
  ged_gate_t gate;
  size_t references;
  bool closed;
} ged_variables_t;

ged_variables_t *ged_variables_create(ged_executor_t *executor, ged_device_t *device,
                                      ged_budget_t *budget);
ged_variables_t *ged_variables_retain(ged_variables_t *variables);
void ged_variables_release(ged_variables_t *variables); /* Accepts NULL. */

/* A zeroed variable that is not in the table. Any thread may make one. */
GED_MUST_USE ged_status_t ged_variable_create(const ged_variables_t *variables, const char *name,
                                              const ged_type_t *type, ged_variable_t **out);

/* Frees, on a worker, variables that are not in the table. It copies the list; NULLs may be in it.
 */
void ged_dispose_variables(const ged_variables_t *variables, ged_variable_t *const *list,
                           size_t count);

/* GED_ABORTED once the session has closed. */
GED_MUST_USE ged_status_t ged_variables_check_open(const ged_variables_t *variables);

/* Refuses a type other than that of the variable with this name, if there is one. `user` is whoever
 * wants that type, such as "the graph". */
GED_MUST_USE ged_status_t ged_variables_check_type(const ged_variables_t *variables,
                                                   const char *name, const ged_type_t *type,
                                                   const char *user);

/* The same for each of a plan's variables. */
GED_MUST_USE ged_status_t ged_variables_check_plan(const ged_variables_t *variables,
                                                   const ged_plan_t *plan);

/* Gives the table the values of a variable of a checked type. Returns what is left to dispose of:
 * the old values, or NULL. */
ged_variable_t *ged_variables_put(ged_variables_t *variables, ged_variable_t *variable);

/* Takes a variable out of the table. NULL if there is none. */
ged_variable_t *ged_variables_take(ged_variables_t *variables, const char *name);

/* Finds the regions of a plan's variables, for one turn, or names one that has no value. The global
 * step is created if it is missing. */
GED_MUST_USE ged_status_t ged_variables_bind(ged_variables_t *variables, const ged_plan_t *plan,
                                             ged_region_t **out_regions);
