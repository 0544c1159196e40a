/* Optimisers' updates, as the core's SGD and Adam. As in PyTorch, what depends on hyperparameters
 * alone is computed in f64. */
#include "core/import/training/training.h"
#include "core/ir/composites/composites.h"

static ged_value_t *hyperparameter(import_node_t *n, size_t index) {
  return cast(n, emit_as_scalar(n, onnx_tensor(n, index)), GED_F64);
}

/* An input with an element for each of the parameter's. */
static ged_value_t *per_element(import_node_t *n, const char *what, size_t index) {
  return emit_shaped_as(n, what, onnx_tensor(n, index), n->in[0]);
}

/* Gives the node the first `count` results of the update. */
static ged_value_t *update(import_node_t *n, ged_opcode_t op, ged_value_t *const *inputs,
                           const ged_attr_t *attrs, size_t count) {
  ged_value_t *results = ged_emit_composite(n->b, op, inputs, attrs);
  for (size_t i = 1; results && i < count; i++) onnx_set(n, i, results + i);
  return results;
}

static ged_value_t *lower_descent(import_node_t *n) {
  enum { P, G, LR, DECAY };
  ged_value_t *inputs[GED_MAX_INPUTS] = {n->in[P], per_element(n, "g", G)};
  inputs[GED_SGD_RATE] = hyperparameter(n, LR);
  inputs[GED_SGD_DECAY] = hyperparameter(n, DECAY);
  return update(n, GED_OP_SGD, inputs, &GED_INT(false), 1);
}

/* The node's inputs are in SGD's own order. */
static ged_value_t *lower_momentum(import_node_t *n) {
  ged_value_t *inputs[GED_MAX_INPUTS] = {n->in[0], per_element(n, "g", GED_SGD_GRADIENT)};
  inputs[GED_SGD_BUFFER] = per_element(n, "the buffer", GED_SGD_BUFFER);
  for (size_t i = GED_SGD_RATE; i <= GED_SGD_DECAY; i++) inputs[i] = hyperparameter(n, i);
  return update(n, GED_OP_SGD, inputs, &GED_INT(onnx_flag(n, "nesterov", false)), 2);
}

static ged_value_t *lower_adam(import_node_t *n) {
  enum { P, G, M, V, LR, BETA1, BETA2, EPSILON, DECAY, STEP, MAX_V };
  ged_value_t *inputs[GED_MAX_INPUTS] = {n->in[P], per_element(n, "g", G)};
  inputs[GED_ADAM_M] = per_element(n, "m", M);
  inputs[GED_ADAM_V] = per_element(n, "v", V);
  bool amsgrad = onnx_optional_tensor(n, MAX_V);
  if (amsgrad) inputs[GED_ADAM_MAX_V] = per_element(n, "max_v", MAX_V);
  for (size_t i = LR; i <= STEP; i++) inputs[GED_ADAM_RATE + i - LR] = hyperparameter(n, i);
  ged_attr_t attrs[] = {GED_INT(onnx_flag(n, "decoupled", false)), GED_INT(false)};
  return update(n, GED_OP_ADAM, inputs, attrs, 3 + amsgrad);
}

const onnx_operator_t training_optimizer_ops[] = {
    {"ApplyAdam", lower_adam, 0, 10, 11, ONNX_FLOATS_ONLY | ONNX_OPEN_SHAPES},
    {"ApplyGradientDescent", lower_descent, 0, 4, 4, ONNX_FLOATS_ONLY | ONNX_OPEN_SHAPES},
    {"ApplyMomentum", lower_momentum, 0, 7, 7, ONNX_FLOATS_ONLY | ONNX_OPEN_SHAPES},
    {0},
};
