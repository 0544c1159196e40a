#include "session/state/durable/checkpoint.h"

#include "session/state/durable/save.h"

typedef struct {
  const ged_variables_t *variables;
  const Ged__V1__Plan *plan;
  ged_region_t *const *regions;
} preparation_t;

static bool begins_to_change(const preparation_t *steps, size_t index) {
  return steps->plan->variables[index]->assigned &&
         ged_variable_at(steps->regions[index])->state != GED_VARIABLE_CHANGED;
}

/* It is urgent, so that a full disk does not stop training. */
static ged_status_t note_changes(void *context, ged_store_txn_t *txn) {
  const preparation_t *steps = context;
  for (size_t i = 0; i < steps->plan->n_variables; i++)
    if (begins_to_change(steps, i))
      ged_save_change(txn, steps->plan->variables[i]->info->name, steps->variables->version);
  ged_save_version(txn, steps->variables->version);
  ged_txn_mark_urgent(txn);
  return GED_OK;
}

ged_status_t ged_variables_prepare(ged_variables_t *variables, const ged_plan_t *plan,
                                   ged_region_t *const *regions) {
  if (!variables->store) return GED_OK;
  preparation_t steps = {variables, ged_plan_message(plan), regions};
  bool changes = false;
  for (size_t i = 0; i < steps.plan->n_variables; i++) {
    GED_TRY(ged_variable_load(variables, ged_variable_at(regions[i])));
    changes |= begins_to_change(&steps, i);
  }
  return changes ? ged_store_commit(variables->store, variables->session_id, note_changes, &steps)
                 : GED_OK;
}

ged_status_t ged_checkpoint_fill(ged_variables_t *variables, bool accept_rollback,
                                 ged_store_txn_t *txn, Ged__V1__CheckpointVariablesResponse *out) {
  bool accepts = false;
  for (ged_variable_t *each = ged_table_oldest(&variables->table); each;
       each = ged_table_next(&each->entry)) {
    if (each->state == GED_VARIABLE_ROLLED_BACK && accept_rollback) {
      ged_save_change_removal(txn, each->name);
      accepts = true;
    } else if (each->state == GED_VARIABLE_CHANGED) {
      GED_TRY(ged_save_variable(txn, each, &each->pending_file));
      out->written_count++;
      out->written_bytes += (uint64_t)ged_type_bytes(&each->type);
    }
  }
  if (accepts || out->written_count) ged_save_version(txn, variables->version);
  return GED_OK;
}

void ged_checkpoint_mark_saved(ged_variables_t *variables, bool accept_rollback) {
  for (ged_variable_t *each = ged_table_oldest(&variables->table); each;
       each = ged_table_next(&each->entry)) {
    if (each->state == GED_VARIABLE_CHANGED) each->file = each->pending_file;
    if (each->state == GED_VARIABLE_CHANGED || accept_rollback) each->state = GED_VARIABLE_SAVED;
  }
  variables->changed_ns = 0;
}
