/* Checks a plan for several devices: each rank class's plan by itself, and then that they agree. */
#include "core/plan/ranks.h"

#include "core/verify/verifier.h"
#include "core/verify/verify.h"

static ged_status_t check_class(const Ged__V1__Plan *whole, size_t number, size_t first_program,
                                ged_budget_t *budget) {
  const Ged__V1__RankClass *rank_class = whole->deployment->classes[number];
  if (!rank_class->plan || rank_class->plan->deployment || rank_class->plan->n_programs ||
      rank_class->first_program != first_program ||
      rank_class->program_count > whole->n_programs - first_program)
    return ged_invalid("it has no plan and programs of its own");
  Ged__V1__Plan plan = ged_class_plan(whole, number);
  if (strcmp(plan.target, whole->target) != 0 ||
      plan.target_memory_bytes != whole->target_memory_bytes)
    return ged_invalid("it is for \"%s\", and the whole plan for \"%s\"", plan.target,
                       whole->target);
  if (plan.weight_bytes > whole->weight_bytes)
    return ged_invalid("its weight region is larger than the whole plan says");
  return ged_plan_verify(&plan, budget);
}

static ged_status_t check_classes(const Ged__V1__Plan *plan, ged_budget_t *budget) {
  size_t programs = 0;
  for (size_t i = 0; i < plan->deployment->n_classes; i++) {
    GED_TRY(ged_status_wrap(check_class(plan, i, programs, budget), "class %zu", i));
    programs += plan->deployment->classes[i]->program_count;
  }
  if (programs && programs == plan->n_programs) return GED_OK;
  return ged_invalid("its programs are not its classes'");
}

static ged_status_t check_mesh(const Ged__V1__Deployment *deployment) {
  ged_mesh_t mesh = ged_deployment_mesh(deployment);
  if (mesh.sizes[GED_AXIS_DATA] && ged_mesh_size(&mesh, GED_ALL_AXES) == deployment->replicas)
    return GED_OK;
  return ged_invalid(
      "a stage's %u ranks are no mesh with a tensor axis of %u, a context axis of %u "
      "and an expert axis of %u",
      deployment->replicas, deployment->tensor_parallel, deployment->context_parallel,
      deployment->expert_parallel);
}

static ged_status_t check_counts(const Ged__V1__Deployment *deployment) {
  if (deployment->cut < GED__V1__CUT__CUT_NONE || deployment->cut > GED__V1__CUT__CUT_ALL)
    return ged_invalid("its cut is of no known kind");
  if (deployment->replicas && deployment->n_ranks && deployment->n_ranks <= GED_MAX_RANKS &&
      deployment->n_ranks % deployment->replicas == 0)
    return check_mesh(deployment);
  return ged_invalid("its %zu ranks are not stages of %u replicas, %d at most", deployment->n_ranks,
                     deployment->replicas, GED_MAX_RANKS);
}

/* Classes take the ranks in order, and none reaches into a second stage. Ranks at one place of the
 * data axis have one class. */
static ged_status_t find_spans(const Ged__V1__Deployment *deployment, ged_rank_span_t *spans) {
  uint32_t count = 0, stride = ged_data_stride(deployment);
  for (uint32_t rank = 0; rank < deployment->n_ranks; rank++) {
    uint32_t number = deployment->ranks[rank]->rank_class, replica = rank % deployment->replicas;
    if (number == count && count < deployment->n_classes && rank % stride == 0)
      spans[count++] = (ged_rank_span_t){rank, rank, replica ? spans[number - 1].leader : number};
    else if (replica == 0 || number != count - 1)
      return ged_invalid("rank %u cannot be of class %u", rank, number);
    spans[number].end++;
  }
  return count == deployment->n_classes ? GED_OK : ged_invalid("class %u has no rank", count);
}

static ged_status_t check_roles(const Ged__V1__Deployment *deployment, ged_arena_t *scratch) {
  ged_map_t devices = {0};
  size_t speakers = 0;
  for (size_t i = 0; i < deployment->n_ranks; i++) {
    Ged__V1__Rank *rank = deployment->ranks[i];
    void **taken = ged_map_slot(&devices, scratch, &rank->device, sizeof rank->device);
    if (*taken) return ged_invalid("device %u has two ranks", rank->device);
    *taken = rank;
    speakers += rank->returns_results != 0;
  }
  return speakers == 1 ? GED_OK : ged_invalid("%zu ranks return results, and one must", speakers);
}

static ged_status_t check_deployment(ged_verifier_t *v) {
  const Ged__V1__Deployment *deployment = v->plan->deployment;
  GED_TRY(check_counts(deployment));
  GED_TRY(check_classes(v->plan, v->scratch.budget));
  ged_rank_span_t *spans = GED_NEW(&v->scratch, ged_rank_span_t, deployment->n_classes);
  GED_TRY(find_spans(deployment, spans));
  GED_TRY(check_roles(deployment, &v->scratch));
  ged_list_feeds(v);
  GED_TRY(ged_verify_interface(v));
  GED_TRY(ged_verify_shards(v, spans));
  GED_TRY(ged_verify_collectives(v, spans));
  return ged_verify_exchanges(v->plan, v->scratch.budget);
}

ged_status_t ged_verify_deployment(const Ged__V1__Plan *plan, ged_budget_t *budget) {
  ged_verifier_t v = {.plan = plan, .scratch.budget = budget};
  ged_status_t status = check_deployment(&v);
  ged_arena_clear(&v.scratch);
  return status;
}
