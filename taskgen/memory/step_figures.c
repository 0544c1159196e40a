#include "taskgen/memory/step_figures.h"

#include "core/base/proto.h"
#include "core/plan/ranks.h"
#include "passes/distribute/data_parallel/data_parallel.h"
#include "taskgen/memory/census.h"

#define MAX_SHOWN_LIMIT 0x1p53 /* Beyond it a limit stands for none. */

/* An accumulation loop takes its batches from a stack of them along axis 1. With several loops the
 * first tensor holds only a part of the step's batch, which then stays unknown. */
static void count_batch(ged_graph_t *root, const ged_options_t *options, ged_arena_t *scratch,
                        ged_step_survey_t *survey) {
  ged_values_t inputs = {0};
  ged_status_t status = ged_find_batch_inputs(root, options, scratch, &inputs);
  const ged_type_t *type = status ? NULL : &inputs.data[0]->type;
  ged_status_free(status);
  if (!type || options->gears.count || !ged_type_known(type)) return;
  int loops = 0;
  if (root->queues.size)
    GED_EACH_NODE (&root->root, node) loops += node->op == GED_OP_ITERATION;
  if (loops > 1 || type->rank <= loops) return;
  survey->samples = (uint64_t)ged_type_span(type, 0, 1 + loops);
  if (type->rank > 1 + loops && (type->dtype == GED_I32 || type->dtype == GED_I64))
    survey->tokens = (uint64_t)ged_type_elements(type);
}

ged_step_survey_t ged_survey_step(ged_graph_t *root, const ged_options_t *options,
                                  ged_arena_t *scratch) {
  ged_step_survey_t survey = {0};
  bool trains = false;
  for (const ged_graph_t *graph = root; graph; graph = graph->next) trains |= graph->assigns.size;
  if (trains) ged_find_tensor_roles(root, scratch, &survey.uses);
  count_batch(root, options, scratch, &survey);
  return survey;
}

static Ged__V1__Plan fullest_plan(const Ged__V1__Plan *whole) {
  const Ged__V1__Deployment *deployment = whole->deployment;
  if (!deployment) return *whole;
  size_t fullest = 0;
  for (size_t i = 1; i < deployment->n_classes; i++)
    if (deployment->classes[i]->memory_bytes > deployment->classes[fullest]->memory_bytes)
      fullest = i;
  return ged_class_plan(whole, fullest);
}

void ged_add_step_figures(const ged_step_survey_t *survey, const ged_options_t *options,
                          ged_arena_t *scratch, ged_arena_t *arena, Ged__V1__Plan *whole) {
  whole->samples = survey->samples;
  whole->tokens = survey->tokens;
  Ged__V1__Plan plan = fullest_plan(whole);
  ged_census_t census = ged_take_census(&plan, options->target, &survey->uses, scratch);
  Ged__V1__MemoryByKind *memory = whole->memory =
      ged_message_new(arena, &ged__v1__memory_by_kind__descriptor);
  uint64_t *const kinds[GED_TENSOR_ROLES] = {[GED_TENSOR_WEIGHT] = &memory->weight_bytes,
                                             [GED_TENSOR_OPTIMIZER] = &memory->optimizer_bytes,
                                             [GED_TENSOR_GRADIENT] = &memory->gradient_bytes,
                                             [GED_TENSOR_ACTIVATION] = &memory->activation_bytes};
  memory->other_bytes = ged_device_memory_bytes(&census.memory);
  for (ged_tensor_role_t role = 0; role < GED_TENSOR_ROLES; role++) {
    double bytes = census.bytes[role];
    *kinds[role] = bytes < (double)memory->other_bytes ? (uint64_t)bytes : memory->other_bytes;
    memory->other_bytes -= *kinds[role];
  }
  if ((double)options->memory_limit < MAX_SHOWN_LIMIT) memory->limit_bytes = options->memory_limit;
}
