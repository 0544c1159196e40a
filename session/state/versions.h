/* The version number of a session's variables, by which a client notices that training was lost.
 *
 * The version grows with each write, and with each time slice (session/run/steps.h) of steps that
 * assign to variables. A *roll-back* is the loss of what steps had changed, through a crash or a
 * step that stopped half-way. It moves the version on to the next multiple of 10^12, so no number
 * ever names two states. A call may say which version it expects, and is refused if that no longer
 * holds. Only the event loop calls these functions. */
#pragma once
#include "session/state/variables.h"

/* The version that a call expects: exactly `exact`, and `since` or a later one with no roll-back in
 * between. A 0 expects nothing. */
typedef struct {
  uint64_t exact, since;
} ged_version_claim_t;

#define GED_CLAIM_OF(request)                                                                      \
  ((ged_version_claim_t){(request)->variables_version, (request)->variables_since})

/* GED_FAILED_PRECONDITION unless the variables' version is as the claim expects. */
GED_MUST_USE ged_status_t ged_version_check(const ged_variables_t *variables,
                                            ged_version_claim_t claim);

/* Refuses the use of a rolled-back variable to a call that expects no version, since that call
 * cannot know of the roll-back. */
GED_MUST_USE ged_status_t ged_version_check_use(const ged_variables_t *variables,
                                                ged_version_claim_t claim,
                                                const ged_variable_t *variable);

/* Makes both checks above, for all the variables of a run's plan. */
GED_MUST_USE ged_status_t ged_version_check_run(const ged_variables_t *variables,
                                                ged_version_claim_t claim, const ged_plan_t *plan);

/* Advances the version and marks the plan's assigned variables as changed, after its steps have run
 * or may have. `regions` are from ged_variables_bind. */
void ged_variables_note_steps(ged_variables_t *variables, const ged_plan_t *plan,
                              ged_region_t *const *regions);

/* In place of ged_variables_note_steps, for a step that has stopped after its first write. The
 * caller still holds the variables' lock. With a state folder, all that steps have changed since
 * the last checkpoint returns to its stored value. Without one, the plan's assigned variables stay
 * as the step left them. Either way they count as rolled back. */
void ged_variables_discard_steps(ged_variables_t *variables, const ged_plan_t *plan,
                                 ged_region_t *const *regions);

/* Whether the variables have ever been rolled back. */
bool ged_variables_were_rolled_back(const ged_variables_t *variables);

/* Marks a variable as rolled back, because what steps made of it from `version` on was never
 * stored. The daemon calls it when it restores a session. */
void ged_variables_roll_back(ged_variables_t *variables, const char *name, uint64_t version);

uint32_t ged_variables_count_rolled_back(const ged_variables_t *variables);
