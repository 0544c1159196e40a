/* A session's variables: named tensors in device memory, such as weights and optimiser state,
 * which last from one run to the next and are shared by all the session's graphs.
 *
 * With a state folder a variable may be absent: only on disk, until it is needed. The event loop
 * owns the table. Whoever reads values holds the variables' read-write lock
 * (session/loop/rw_lock.h), and whoever changes, replaces or removes one holds it exclusively. */
#pragma once
#include <pthread.h>

#include "core/api/message.h"
#include "session/loop/dispatcher.h"
#include "session/loop/random_id.h"
#include "session/loop/rw_lock.h"
#include "session/loop/table.h"
#include "session/store/records.h"

/* How a variable's value stands to the one in the state folder. */
typedef enum {
  GED_VARIABLE_SAVED,
  GED_VARIABLE_CHANGED,     /* By steps. The disk has a note of that, but not the value. */
  GED_VARIABLE_ROLLED_BACK, /* Such a change is lost: see session/state/versions.h. */
} ged_variable_state_t;

typedef struct {
  ged_entry_t entry;
  ged_type_t type;
  ged_region_t region;
  ged_variable_state_t state;
  atomic_bool is_absent;     /* It has no region, and its value is in `file`. */
  ged_stored_t file;         /* Its latest stored value. No digest means all zeros. */
  ged_stored_t pending_file; /* What a checkpoint in progress has written. */
  char name[];
} ged_variable_t;

/* All of one session's variables. Graphs and calls retain it, so it may outlive its session. */
typedef struct {
  ged_dispatcher_t *dispatcher;
  ged_device_t *device;
  ged_budget_t *budget; /* The session's share of the daemon's memory. */
  ged_table_t table;    /* By name. */
  size_t bytes;
  uint64_t version;   /* See session/state/versions.h. */
  ged_store_t *store; /* NULL without a state folder. */
  char session_id[GED_ID_BYTES];
  ged_rw_lock_t rw_lock;
  pthread_mutex_t load_lock; /* Lets those who share the lock load variables. */
  int64_t changed_ns;        /* When steps first changed any since a checkpoint, or 0. */
  size_t references;
  bool closed;
} ged_variables_t;

ged_variables_t *ged_variables_create(ged_dispatcher_t *dispatcher, ged_device_t *device,
                                      ged_budget_t *budget);
ged_variables_t *ged_variables_retain(ged_variables_t *variables);
void ged_variables_release(ged_variables_t *variables); /* Accepts NULL. */

/* Makes a zeroed variable that is not yet in the table. Any thread may make one. */
GED_MUST_USE ged_status_t ged_variable_create(const ged_variables_t *variables, const char *name,
                                              const ged_type_t *type, ged_variable_t **out);

/* These three create a variable gradually, for a write whose values come later. The first refuses a
 * write that can never fit, the second gives a variable without memory, and the third makes room
 * for its first bytes. */
GED_MUST_USE ged_status_t ged_variables_check_announced(const ged_variables_t *variables,
                                                        size_t bytes);
GED_MUST_USE ged_status_t ged_variable_announce(const ged_variables_t *variables, const char *name,
                                                const ged_type_t *type, ged_variable_t **out);
GED_MUST_USE ged_status_t ged_variable_extend(const ged_variables_t *variables,
                                              ged_variable_t *variable, size_t arrived);

/* Adds a variable whose value stays in the state folder until it is loaded. */
void ged_variables_add_stored(ged_variables_t *variables, const char *name, const ged_type_t *type,
                              const ged_stored_t *file);

/* On a worker, with the lock: reads a variable from the state folder if it is absent. */
GED_MUST_USE ged_status_t ged_variable_load(ged_variables_t *variables, ged_variable_t *variable);

/* With a state folder, and the lock held exclusively: makes every variable absent that has no
 * unsaved change. Gives their memory, for ged_evicted_destroy to free on another thread. */
void *ged_variables_evict(ged_variables_t *variables);
void ged_evicted_destroy(void *object);

/* The bytes of bookkeeping that the budget counts for the variables, even while all are absent. */
size_t ged_variables_record_bytes(const ged_variables_t *variables);

/* The variable of a region from ged_variables_bind. */
static inline ged_variable_t *ged_variable_at(ged_region_t *region) {
  return (ged_variable_t *)((char *)region - offsetof(ged_variable_t, region));
}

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

/* Applies ged_variables_check_type to each of a plan's variables. */
GED_MUST_USE ged_status_t ged_variables_check_plan(const ged_variables_t *variables,
                                                   const ged_plan_t *plan);

/* Adds a variable whose type has passed ged_variables_check_type, or swaps its values into the one
 * of that name. Returns what is left to dispose of: a variable with the old values, or NULL. */
ged_variable_t *ged_variables_put(ged_variables_t *variables, ged_variable_t *variable);

/* Takes a variable out of the table. NULL if there is none. */
ged_variable_t *ged_variables_take(ged_variables_t *variables, const char *name);

/* Finds the device memory of each of a plan's variables, valid while the lock is held. Fails,
 * naming the variable, if one has no value. The global step (the variable that counts steps) is
 * created if it is missing. */
GED_MUST_USE ged_status_t ged_variables_bind(ged_variables_t *variables, const ged_plan_t *plan,
                                             ged_region_t **out_regions);
