/* Updates of variables. Each gives the new values of what it changes, which
 * core/import/ge/translate.c assigns. */
#include "core/import/ge/ops/ops.h"
#include "core/ir/composites/composites.h"

/* An input, in the type that the update is computed in. */
static ged_value_t *operand(import_node_t *n, size_t input) {
  onnx_ignore(n, "use_locking");
  return emit_fitting(n, "an operand", cast(n, onnx_tensor(n, input), dtype_of(n->in[0])),
                      n->in[0]);
}

static ged_value_t *lower_assign(import_node_t *n) {
  onnx_ignore(n, "validate_shape");
  return emit_shaped_as(n, "the value", operand(n, 1), n->in[0]);
}

static ged_value_t *lower_assign_with(import_node_t *n) {
  return binary(n, n->op->core, n->in[0], operand(n, 1));
}

static ged_value_t *hyperparameter(import_node_t *n, size_t input) {
  onnx_ignore(n, "use_locking");
  ged_value_t *value = cast(n, onnx_tensor(n, input), ged_widened_dtype(dtype_of(n->in[0])));
  return emit_fitting(n, "an operand", value, n->in[0]);
}

/* The gradient or a piece of state, in the variable's shape. */
static ged_value_t *per_element(import_node_t *n, size_t input) {
  return emit_expand(n, emit_fitting(n, "an operand", onnx_tensor(n, input), n->in[0]),
                     &n->in[0]->type);
}

static ged_value_t *lower_descent(import_node_t *n) {
  ged_value_t *inputs[GED_MAX_INPUTS] = {n->in[0], per_element(n, 2)};
  inputs[GED_SGD_RATE] = hyperparameter(n, 1);
  return ged_emit_composite(n->b, GED_OP_SGD, inputs, &GED_INT(false));
}

static ged_value_t *lower_momentum(import_node_t *n) {
  enum { BUFFER = 1, RATE, GRADIENT, MOMENTUM };
  ged_value_t *inputs[GED_MAX_INPUTS] = {n->in[0], per_element(n, GRADIENT)};
  inputs[GED_SGD_BUFFER] = per_element(n, BUFFER);
  inputs[GED_SGD_RATE] = hyperparameter(n, RATE);
  inputs[GED_SGD_MOMENTUM] = hyperparameter(n, MOMENTUM);
  ged_value_t *results =
      ged_emit_composite(n->b, GED_OP_SGD, inputs, &GED_INT(onnx_flag(n, "use_nesterov", false)));
  if (results) onnx_set(n, BUFFER, results + 1);
  return results;
}

/* As in TensorFlow, the bias correction is part of the rate, so epsilon is added before it. */
static ged_value_t *lower_adam(import_node_t *n) {
  enum { M = 1, V, BETA1_POWER, BETA2_POWER, RATE, BETA1, BETA2, EPSILON, GRADIENT };
  ged_value_t *inputs[GED_MAX_INPUTS] = {n->in[0], per_element(n, GRADIENT)};
  inputs[GED_ADAM_M] = per_element(n, M);
  inputs[GED_ADAM_V] = per_element(n, V);
  ged_value_t *rate = unary(n, GED_OP_SQRT, complement(n, hyperparameter(n, BETA2_POWER)));
  rate = mul(n, hyperparameter(n, RATE), rate);
  inputs[GED_ADAM_RATE] = divide(n, rate, complement(n, hyperparameter(n, BETA1_POWER)));
  inputs[GED_ADAM_BETA1] = hyperparameter(n, BETA1);
  inputs[GED_ADAM_BETA2] = hyperparameter(n, BETA2);
  inputs[GED_ADAM_EPSILON] = hyperparameter(n, EPSILON);
  ged_attr_t attrs[] = {GED_INT(false), GED_INT(onnx_flag(n, "use_nesterov", false))};
  ged_value_t *results = ged_emit_composite(n->b, GED_OP_ADAM, inputs, attrs);
  for (size_t i = M; results && i <= V; i++) onnx_set(n, i, results + i);
  return results;
}

const onnx_operator_t ge_state_ops[] = {
    {"ApplyAdam", lower_adam, 0, 10, ONNX_VARIADIC, GE_OPEN},
    {"ApplyGradientDescent", lower_descent, 0, 3, 3, GE_OPEN},
    {"ApplyMomentum", lower_momentum, 0, 5, 5, GE_OPEN},
    {"Assign", lower_assign, 0, 2, 2, GE_OPEN},
    {"AssignAdd", lower_assign_with, 0, 2, 2, GE_OPEN, .core = GED_OP_ADD},
    {"AssignSub", lower_assign_with, 0, 2, 2, GE_OPEN, .core = GED_OP_SUB},
    {0},
};
