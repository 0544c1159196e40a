#include "session/state/variables.h"

#include "core/base/alloc.h"
#include "runtime/device/backend.h"

/* What a variable costs besides its values while it has a region: the rest of its last page. */
enum { PAGE_BYTES = 4096 };

/* What it costs even while it is absent: its record, and its node in the table. */
static size_t overhead(const char *name) { return sizeof(ged_variable_t) + strlen(name) + 64; }

ged_variables_t *ged_variables_create(ged_dispatcher_t *dispatcher, ged_device_t *device,
                                      ged_budget_t *budget) {
  ged_variables_t *variables = GED_CALLOC(ged_variables_t);
  *variables = (ged_variables_t){dispatcher, device, budget, .version = 1, .references = 1};
  ged_table_init(&variables->table);
  ged_rw_lock_init(&variables->rw_lock);
  pthread_mutex_init(&variables->load_lock, NULL);
  return variables;
}

ged_variables_t *ged_variables_retain(ged_variables_t *variables) {
  variables->references++;
  return variables;
}

static ged_variable_t *new_record(const char *name, const ged_type_t *type) {
  ged_variable_t *variable = ged_allocated(calloc(1, sizeof *variable + strlen(name) + 1));
  memcpy(variable->name, name, strlen(name) + 1);
  variable->type = *type;
  variable->is_absent = true;
  return variable;
}

/* Even an empty variable's region has a byte. */
static size_t attributed_bytes(const ged_variable_t *variable) {
  return ged_type_bytes(&variable->type) ? variable->region.bytes : 0;
}

static void take_memory(ged_device_t *device, ged_budget_t *budget, ged_variable_t *variable) {
  size_t bytes = attributed_bytes(variable);
  ged_region_free(device, &variable->region);
  ged_budget_disown(budget, bytes);
  ged_budget_release(budget, PAGE_BYTES);
}

/* Makes room for the variable's first bytes. */
static ged_status_t give_memory(const ged_variables_t *variables, ged_variable_t *variable,
                                size_t arrived) {
  size_t held = attributed_bytes(variable), all = (size_t)ged_type_bytes(&variable->type);
  if (variable->region.base && arrived <= held) return GED_OK;
  size_t bytes = ged_region_upload_capacity(variables->device, arrived, all);
  const char *what = bytes - held < all ? "its next part" : "it";
  GED_TRY(ged_budget_attribute(variables->budget, bytes - held, what));
  bool is_new = !variable->region.base;
  ged_status_t status = ged_region_grow(variables->device, &variable->region, bytes, what);
  if (status) ged_budget_disown(variables->budget, bytes - held);
  if (!status && is_new) ged_budget_charge(variables->budget, PAGE_BYTES);
  return status;
}

static void destroy_variable(ged_device_t *device, ged_budget_t *budget, ged_variable_t *variable) {
  if (!variable) return;
  if (!variable->is_absent) take_memory(device, budget, variable);
  ged_budget_release(budget, overhead(variable->name));
  free(variable);
}

static void destroy_table(void *object) {
  ged_variables_t *variables = object;
  for (ged_variable_t *variable; (variable = ged_table_oldest(&variables->table));) {
    ged_table_remove(&variables->table, &variable->entry);
    destroy_variable(variables->device, variables->budget, variable);
  }
  pthread_mutex_destroy(&variables->load_lock);
  free(variables);
}

void ged_variables_release(ged_variables_t *variables) {
  if (variables && --variables->references == 0)
    ged_dispose(variables->dispatcher, destroy_table, variables);
}

ged_status_t ged_variables_check_announced(const ged_variables_t *variables, size_t bytes) {
  return ged_is_accelerator(variables->device)
             ? GED_OK
             : ged_budget_check_announced(variables->budget, bytes, "the write");
}

ged_status_t ged_variable_announce(const ged_variables_t *variables, const char *name,
                                   const ged_type_t *type, ged_variable_t **out) {
  *out = NULL;
  GED_TRY(ged_budget_reserve(variables->budget, overhead(name), "its record"));
  *out = new_record(name, type);
  return GED_OK;
}

ged_status_t ged_variable_extend(const ged_variables_t *variables, ged_variable_t *variable,
                                 size_t arrived) {
  GED_TRY(give_memory(variables, variable, arrived));
  variable->is_absent = false;
  return GED_OK;
}

ged_status_t ged_variable_create(const ged_variables_t *variables, const char *name,
                                 const ged_type_t *type, ged_variable_t **out) {
  GED_TRY(ged_variable_announce(variables, name, type, out));
  ged_status_t status = ged_variable_extend(variables, *out, (size_t)ged_type_bytes(type));
  if (!status) return GED_OK;
  destroy_variable(variables->device, variables->budget, *out);
  *out = NULL;
  return status;
}

void ged_variables_add_stored(ged_variables_t *variables, const char *name, const ged_type_t *type,
                              const ged_stored_t *file) {
  ged_budget_charge(variables->budget, overhead(name));
  ged_variable_t *variable = new_record(name, type);
  variable->file = *file;
  ged_variable_t *duplicate = ged_variables_put(variables, variable);
  destroy_variable(variables->device, variables->budget, duplicate);
}

static ged_status_t to_region(void *region, size_t offset, void *data, size_t size) {
  return ged_region_write(region, offset, data, size);
}

static ged_status_t load(const ged_variables_t *variables, ged_variable_t *variable) {
  GED_TRY(give_memory(variables, variable, (size_t)ged_type_bytes(&variable->type)));
  ged_status_t status = GED_OK;
  if (*variable->file.digest.text)
    status = ged_store_read(variables->store, &variable->file, to_region, &variable->region);
  if (status) take_memory(variables->device, variables->budget, variable);
  variable->is_absent = status;
  return status;
}

ged_status_t ged_variable_load(ged_variables_t *variables, ged_variable_t *variable) {
  if (!variable->is_absent) return GED_OK;
  pthread_mutex_lock(&variables->load_lock);
  ged_status_t status = variable->is_absent ? load(variables, variable) : GED_OK;
  pthread_mutex_unlock(&variables->load_lock);
  return ged_status_wrap(status, "variable \"%s\"", variable->name);
}

size_t ged_variables_record_bytes(const ged_variables_t *variables) {
  size_t bytes = 0;
  for (const ged_variable_t *each = ged_table_oldest(&variables->table); each;
       each = ged_table_next(&each->entry))
    bytes += overhead(each->name);
  return bytes;
}

typedef struct {
  ged_device_t *device;
  ged_budget_t *budget;
  size_t bytes, count;
  ged_region_t regions[];
} evicted_t;

void *ged_variables_evict(ged_variables_t *variables) {
  evicted_t *evicted =
      ged_allocated(malloc(sizeof *evicted + variables->table.size * sizeof(ged_region_t)));
  *evicted = (evicted_t){variables->device, variables->budget};
  for (ged_variable_t *each = ged_table_oldest(&variables->table); each;
       each = ged_table_next(&each->entry)) {
    if (each->is_absent || each->state == GED_VARIABLE_CHANGED) continue;
    evicted->regions[evicted->count++] = each->region;
    evicted->bytes += (size_t)ged_type_bytes(&each->type);
    each->region = (ged_region_t){0};
    each->is_absent = true;
  }
  return evicted;
}

void ged_evicted_destroy(void *object) {
  evicted_t *evicted = object;
  for (size_t i = 0; i < evicted->count; i++)
    ged_region_free(evicted->device, &evicted->regions[i]);
  ged_budget_disown(evicted->budget, evicted->bytes);
  ged_budget_release(evicted->budget, evicted->count * PAGE_BYTES);
  free(evicted);
}

typedef struct {
  ged_device_t *device;
  ged_budget_t *budget;
  size_t count;
  ged_variable_t *list[];
} litter_t;

static void destroy_litter(void *object) {
  litter_t *litter = object;
  for (size_t i = 0; i < litter->count; i++)
    destroy_variable(litter->device, litter->budget, litter->list[i]);
  free(litter);
}

void ged_dispose_variables(const ged_variables_t *variables, ged_variable_t *const *list,
                           size_t count) {
  if (!count) return;
  litter_t *litter = ged_allocated(malloc(sizeof *litter + count * sizeof(ged_variable_t *)));
  *litter = (litter_t){variables->device, variables->budget, count};
  memcpy(litter->list, list, count * sizeof(ged_variable_t *));
  ged_dispose(variables->dispatcher, destroy_litter, litter);
}

ged_status_t ged_variables_check_open(const ged_variables_t *variables) {
  return variables->closed ? ged_error(GED_ABORTED, "the session was closed") : GED_OK;
}

ged_status_t ged_variables_check_type(const ged_variables_t *variables, const char *name,
                                      const ged_type_t *type, const char *user) {
  const ged_variable_t *held = ged_table_find(&variables->table, name);
  if (!held || ged_same_type(&held->type, type)) return GED_OK;
  return ged_invalid("variable \"%s\" is %s in the session, and %s in %s", name,
                     GED_TYPE_TEXT(&held->type), GED_TYPE_TEXT(type), user);
}

ged_status_t ged_variables_check_plan(const ged_variables_t *variables, const ged_plan_t *plan) {
  const Ged__V1__Plan *message = ged_plan_message(plan);
  for (size_t i = 0; i < message->n_variables; i++) {
    const Ged__V1__TensorInfo *info = message->variables[i]->info;
    ged_type_t type = ged_tensor_info_type(info);
    GED_TRY(ged_variables_check_type(variables, info->name, &type, "the graph"));
  }
  return GED_OK;
}

ged_variable_t *ged_variables_put(ged_variables_t *variables, ged_variable_t *variable) {
  ged_variable_t *held = ged_table_find(&variables->table, variable->name);
  if (!held) {
    ged_table_add(&variables->table, &variable->entry, variable->name);
    variables->bytes += (size_t)ged_type_bytes(&variable->type);
    return NULL;
  }
  ged_region_t old = held->region;
  held->region = variable->region;
  variable->region = old;
  variable->is_absent = atomic_exchange(&held->is_absent, variable->is_absent);
  held->file = variable->file;
  held->state = GED_VARIABLE_SAVED;
  return variable;
}

ged_variable_t *ged_variables_take(ged_variables_t *variables, const char *name) {
  ged_variable_t *held = ged_table_find(&variables->table, name);
  if (!held) return NULL;
  ged_table_remove(&variables->table, &held->entry);
  variables->bytes -= (size_t)ged_type_bytes(&held->type);
  return held;
}

ged_status_t ged_variables_bind(ged_variables_t *variables, const ged_plan_t *plan,
                                ged_region_t **out_regions) {
  GED_TRY(ged_variables_check_plan(variables, plan));
  const Ged__V1__Plan *message = ged_plan_message(plan);
  for (size_t i = 0; i < message->n_variables; i++) {
    const Ged__V1__TensorInfo *info = message->variables[i]->info;
    ged_variable_t *variable = ged_table_find(&variables->table, info->name);
    if (!variable) {
      ged_type_t type = ged_tensor_info_type(info);
      if (strcmp(info->name, GED_GLOBAL_STEP) != 0)
        return ged_error(GED_FAILED_PRECONDITION, "variable \"%s\" (%s) was never written",
                         info->name, GED_TYPE_TEXT(&type));
      GED_TRY(ged_variable_create(variables, info->name, &type, &variable));
      ged_variables_put(variables, variable);
    }
    out_regions[i] = &variable->region;
  }
  return GED_OK;
}
