#include "session/cache/plan_variables.h"

#include "core/base/wire.h"
#include "core/import/training/training.h"
#include "core/ir/loop.h"

typedef struct {
  ged_arena_t arena;
  ged_map_t names;
  /* A Variable in a function may take its name from an attribute of the call, or its default. */
  ged_map_t arguments;
  bool takes_arguments, assigns;
} survey_t;

static void add_text(survey_t *survey, ged_map_t *texts, const Onnx__AttributeProto *attribute) {
  if (attribute->s.len)
    *ged_map_slot(texts, &survey->arena, attribute->s.data, attribute->s.len) = survey;
}

/* Parsing has bounded the depth. */
static void survey_nodes(survey_t *survey, Onnx__NodeProto *const *nodes, size_t count) {
  for (size_t i = 0; i < count; i++) {
    const Onnx__NodeProto *node = nodes[i];
    bool is_variable = onnx_node_is(node, &training_operators, "Variable");
    survey->assigns |= onnx_node_is(node, &training_operators, "Assign");
    for (size_t j = 0; j < node->n_attribute; j++) {
      const Onnx__AttributeProto *attribute = node->attribute[j];
      bool is_name = is_variable && strcmp(attribute->name, "name") == 0;
      survey->takes_arguments |= is_name && *attribute->ref_attr_name;
      add_text(survey, is_name ? &survey->names : &survey->arguments, attribute);
      if (attribute->g) survey_nodes(survey, attribute->g->node, attribute->g->n_node);
    }
  }
}

static void survey_model(survey_t *survey, const Onnx__ModelProto *model) {
  if (model->graph) survey_nodes(survey, model->graph->node, model->graph->n_node);
  for (size_t i = 0; i < model->n_functions; i++) {
    const Onnx__FunctionProto *function = model->functions[i];
    survey_nodes(survey, function->node, function->n_node);
    for (size_t j = 0; j < function->n_attribute_proto; j++)
      add_text(survey, &survey->arguments, function->attribute_proto[j]);
  }
}

static ged_status_t check_variable(const survey_t *survey, const Ged__V1__PlanVariable *variable) {
  const char *name = variable->info->name;
  bool named = ged_map_get(&survey->names, name) ||
               (survey->takes_arguments && ged_map_get(&survey->arguments, name)) ||
               (survey->assigns && strcmp(name, GED_GLOBAL_STEP) == 0);
  if (!named)
    return ged_error(GED_DATA_LOSS, "it uses variable \"%s\", which the graph does not name", name);
  if (variable->assigned && !survey->assigns)
    return ged_error(GED_DATA_LOSS, "it assigns to variable \"%s\", and the graph does not", name);
  return GED_OK;
}

/* The verifier has held the plan's buffers, and its ranks' plans, to this list of variables. */
ged_status_t ged_check_plan_variables(const void *skeleton, size_t size, const ged_plan_t *plan,
                                      ged_budget_t *budget) {
  const Ged__V1__Plan *message = ged_plan_message(plan);
  survey_t survey = {{.budget = budget}};
  void *model;
  ged_status_t status =
      ged_wire_unpack(&onnx__model_proto__descriptor, skeleton, size, &survey.arena, &model);
  if (!status) survey_model(&survey, model);
  for (size_t i = 0; i < message->n_variables && !status; i++)
    status = check_variable(&survey, message->variables[i]);
  ged_arena_clear(&survey.arena);
  return status;
}
