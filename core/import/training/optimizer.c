/* Optimiser updates, as chains of elementwise ops that fuse into one pass. As in PyTorch, what
 * depends on hyperparameters alone is computed in f64; all parameters then share it. */
#include "core/import/training/training.h"

static ged_value_t *hyperparameter(import_node_t *n, size_t index) {
  return cast(n, emit_as_scalar(n, onnx_tensor(n, index)), GED_F64);
}

static ged_value_t *times(import_node_t *n, ged_value_t *x, ged_value_t *scalar) {
  return mul(n, x, cast(n, scalar, dtype_of(x)));
}

/* An input with an element for each of the parameter's, in the type that the update is done in. */
static ged_value_t *per_element(import_node_t *n, const char *what, size_t index) {
  ged_value_t *value = emit_shaped_as(n, what, onnx_tensor(n, index), n->in[0]);
  return cast(n, value, dtype_of(n->in[0]) == GED_F64 ? GED_F64 : GED_F32);
}

static void set_like_input(import_node_t *n, size_t output, ged_value_t *value, size_t input) {
  onnx_set(n, output, cast(n, value, dtype_of(n->in[input])));
}

static ged_value_t *lower_momentum(import_node_t *n) {
  enum { P, G, BUFFER, LR, MOMENTUM, DAMPENING, DECAY };
  ged_value_t *lr = hyperparameter(n, LR), *momentum = hyperparameter(n, MOMENTUM);
  ged_value_t *share = complement(n, hyperparameter(n, DAMPENING));
  ged_value_t *p = per_element(n, "p", P), *g = per_element(n, "g", G);
  g = add(n, g, times(n, p, hyperparameter(n, DECAY)));
  ged_value_t *buffer = times(n, per_element(n, "the buffer", BUFFER), momentum);
  buffer = add(n, buffer, times(n, g, share));
  set_like_input(n, 1, buffer, BUFFER);
  g = onnx_flag(n, "nesterov", false) ? add(n, g, times(n, buffer, momentum)) : buffer;
  set_like_input(n, 0, sub(n, p, times(n, g, lr)), P);
  return NULL;
}

static ged_value_t *bias_correction(import_node_t *n, ged_value_t *beta, ged_value_t *step) {
  return complement(n, binary(n, GED_OP_POW, beta, step));
}

static ged_value_t *lower_adam(import_node_t *n) {
  enum { P, G, M, V, LR, BETA1, BETA2, EPSILON, DECAY, STEP };
  ged_value_t *lr = hyperparameter(n, LR), *decay = hyperparameter(n, DECAY);
  ged_value_t *beta1 = hyperparameter(n, BETA1), *beta2 = hyperparameter(n, BETA2);
  ged_value_t *epsilon = hyperparameter(n, EPSILON), *step = hyperparameter(n, STEP);
  ged_value_t *step_size = divide(n, lr, bias_correction(n, beta1, step));
  ged_value_t *v_scale = with(n, GED_OP_POW, bias_correction(n, beta2, step), -0.5);

  ged_value_t *p = per_element(n, "p", P), *g = per_element(n, "g", G);
  if (onnx_flag(n, "decoupled", false))
    p = times(n, p, complement(n, mul(n, lr, decay)));
  else
    g = add(n, g, times(n, p, decay));
  ged_value_t *m = per_element(n, "m", M);
  m = add(n, m, times(n, sub(n, g, m), complement(n, beta1)));
  ged_value_t *v = times(n, per_element(n, "v", V), beta2);
  v = add(n, v, mul(n, times(n, g, complement(n, beta2)), g));
  ged_value_t *size = times(n, unary(n, GED_OP_SQRT, v), v_scale);
  size = add(n, size, cast(n, epsilon, dtype_of(size)));
  set_like_input(n, 1, m, M);
  set_like_input(n, 2, v, V);
  set_like_input(n, 0, sub(n, p, divide(n, times(n, m, step_size), size)), P);
  return NULL;
}

const onnx_operator_t training_optimizer_ops[] = {
    {"ApplyAdam", lower_adam, 0, 10, 10, ONNX_FLOATS_ONLY | ONNX_OPEN_SHAPES},
    {"ApplyMomentum", lower_momentum, 0, 7, 7, ONNX_FLOATS_ONLY | ONNX_OPEN_SHAPES},
    {0},
};
