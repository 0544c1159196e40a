/* A deployed plan: each class's plan by itself, and then what ties the ranks together. */
#include "core/ranks.h"

#include "core/verify/verifier.h"
#include "core/verify/verify.h"

static ged_status_t check_class(const Ged__V1__Plan *whole, size_t number, size_t first_program,
                                ged_budget_t *budget) {
  const Ged__V1__RankClass *rank_class = whole->deployment->classes[number];
  if (!rank_class->plan || rank_class->plan->deployment ||
      rank_class->first_program != first_program ||
      rank_class->program_count > whole->n_programs - first_program)
    return ged_invalid("it has no plan and programs of its own");
  Ged__V1__Plan plan = ged_class_plan(whole, number);
  return ged_plan_verify(&plan, budget);
}

ged_status_t ged_verify_deployment(const Ged__V1__Plan *plan, ged_budget_t *budget) {
  size_t programs = 0;
  for (size_t i = 0; i < plan->deployment->n_classes; i++) {
    GED_TRY(ged_status_wrap(check_class(plan, i, programs, budget), "class %zu", i));
    programs += plan->deployment->classes[i]->program_count;
  }
  return programs && programs == plan->n_programs ? ged_verify_exchanges(plan, budget) : ged_invalid("its programs are not its classes'");
}
