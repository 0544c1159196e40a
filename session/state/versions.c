#include "session/state/versions.h"

#include <inttypes.h>
#include <string.h>

#include "core/base/clock.h"

/* The versions in an epoch: decades of the briefest steps. It is decimal so that people see it. */
static const uint64_t epoch_length = UINT64_C(1000000000000);

/* Clients know the error by these words. */
#define ROLLED_BACK "the variables were rolled back"

static bool descends(uint64_t version, uint64_t ancestor) {
  return version >= ancestor && version / epoch_length == ancestor / epoch_length;
}

static const char *describe_rollback(const ged_variables_t *variables) {
  return variables->store ? "as of the last write or checkpoint"
                          : "as a step left it that stopped half-way, since the daemon has no "
                            "state_dir to restore it from";
}

static ged_status_t check_descent(const ged_variables_t *variables, uint64_t carried) {
  if (!carried || descends(variables->version, carried)) return GED_OK;
  return ged_error(GED_FAILED_PRECONDITION,
                   ROLLED_BACK ": the call carries version %" PRIu64 ", and the session's, %" PRIu64
                               ", does not follow from it. What steps had changed is %s; to go on "
                               "from there, accept the roll-back",
                   carried, variables->version, describe_rollback(variables));
}

ged_status_t ged_version_check(const ged_variables_t *variables, ged_version_claim_t claim) {
  GED_TRY(check_descent(variables, claim.since));
  GED_TRY(check_descent(variables, claim.exact));
  if (!claim.exact || claim.exact == variables->version) return GED_OK;
  return ged_error(GED_FAILED_PRECONDITION,
                   "the variables have changed: the call carries version %" PRIu64
                   ", and the session's is %" PRIu64,
                   claim.exact, variables->version);
}

/* The global step is spared, since a client that restores its own checkpoint does not write it. */
ged_status_t ged_version_check_use(const ged_variables_t *variables, ged_version_claim_t claim,
                                   const ged_variable_t *variable) {
  if (claim.exact || claim.since || variable->state != GED_VARIABLE_ROLLED_BACK ||
      strcmp(variable->name, GED_GLOBAL_STEP) == 0)
    return GED_OK;
  return ged_error(GED_FAILED_PRECONDITION,
                   ROLLED_BACK ": the daemon has lost steps, and \"%s\" is %s. To go on, write it "
                               "again, carry version %" PRIu64
                               ", or use gectl checkpoint --accept_rollback",
                   variable->name, describe_rollback(variables), variables->version);
}

ged_status_t ged_version_check_run(const ged_variables_t *variables, ged_version_claim_t claim,
                                   const ged_plan_t *plan) {
  GED_TRY(ged_version_check(variables, claim));
  const Ged__V1__Plan *message = ged_plan_message(plan);
  for (size_t i = 0; i < message->n_variables && ged_variables_were_rolled_back(variables); i++) {
    const ged_variable_t *variable =
        ged_table_find(&variables->table, message->variables[i]->info->name);
    if (variable) GED_TRY(ged_version_check_use(variables, claim, variable));
  }
  return GED_OK;
}

void ged_variables_note_steps(ged_variables_t *variables, const ged_plan_t *plan,
                              ged_region_t *const *regions) {
  const Ged__V1__Plan *message = ged_plan_message(plan);
  variables->version++;
  if (!variables->changed_ns) variables->changed_ns = ged_now_ns();
  for (size_t i = 0; i < message->n_variables; i++)
    if (message->variables[i]->assigned) ged_variable_at(regions[i])->state = GED_VARIABLE_CHANGED;
}

/* Until something is stored in the new epoch, every start arrives at the same version, rightly. */
void ged_variables_roll_back(ged_variables_t *variables, const char *name, uint64_t version) {
  uint64_t next_epoch = (version / epoch_length + 1) * epoch_length;
  if (variables->version < next_epoch) variables->version = next_epoch + 1;
  ged_variable_t *variable = ged_table_find(&variables->table, name);
  if (variable) variable->state = GED_VARIABLE_ROLLED_BACK;
}

/* The store's notes of change lead a start to the same version, so nothing needs to be written. */
void ged_variables_discard_steps(ged_variables_t *variables, const ged_plan_t *plan,
                                 ged_region_t *const *regions) {
  const Ged__V1__Plan *message = ged_plan_message(plan);
  uint64_t version = variables->version;
  for (size_t i = 0; i < message->n_variables; i++)
    if (message->variables[i]->assigned)
      ged_variables_roll_back(variables, ged_variable_at(regions[i])->name, version);
  if (!variables->store) return;
  for (const ged_variable_t *each = ged_table_oldest(&variables->table); each;
       each = ged_table_next(&each->entry))
    if (each->state == GED_VARIABLE_CHANGED)
      ged_variables_roll_back(variables, each->name, version);
  variables->changed_ns = 0;
  ged_dispose(variables->dispatcher, ged_evicted_destroy, ged_variables_evict(variables));
}

bool ged_variables_were_rolled_back(const ged_variables_t *variables) {
  return variables->version > epoch_length;
}

uint32_t ged_variables_count_rolled_back(const ged_variables_t *variables) {
  uint32_t count = 0;
  if (!ged_variables_were_rolled_back(variables)) return 0;
  for (const ged_variable_t *each = ged_table_oldest(&variables->table); each;
       each = ged_table_next(&each->entry))
    count += each->state == GED_VARIABLE_ROLLED_BACK;
  return count;
}
