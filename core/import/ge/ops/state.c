/* Updates of variables. Each gives the new values of what it changes, which
 * core/import/ge/translate.c assigns. */
#include "core/import/ge/ops/ops.h"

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

static ged_value_t *lower_descent(import_node_t *n) {
  ged_value_t *rate = operand(n, 1);
  return sub(n, n->in[0], mul(n, rate, operand(n, 2)));
}

static ged_value_t *lower_momentum(import_node_t *n) {
  ged_value_t *rate = operand(n, 2), *gradient = operand(n, 3), *momentum = operand(n, 4);
  ged_value_t *velocity = add(n, mul(n, operand(n, 1), momentum), gradient);
  onnx_set(n, 1, velocity);
  if (onnx_flag(n, "use_nesterov", false)) velocity = add(n, gradient, mul(n, momentum, velocity));
  return sub(n, n->in[0], mul(n, rate, velocity));
}

static ged_value_t *towards(import_node_t *n, ged_value_t *old, ged_value_t *goal,
                            ged_value_t *beta) {
  ged_value_t *gap = sub(n, goal, old);
  return add(n, old, mul(n, gap, complement(n, beta)));
}

static ged_value_t *lower_adam(import_node_t *n) {
  enum { M = 1, V, BETA1_POWER, BETA2_POWER, RATE, BETA1, BETA2, EPSILON, GRADIENT, COUNT };
  ged_value_t *x[COUNT];
  for (size_t i = M; i < COUNT; i++) x[i] = operand(n, i);
  ged_value_t *m = towards(n, x[M], x[GRADIENT], x[BETA1]),
              *v = towards(n, x[V], mul(n, x[GRADIENT], x[GRADIENT]), x[BETA2]);
  onnx_set(n, M, m);
  onnx_set(n, V, v);
  if (onnx_flag(n, "use_nesterov", false)) m = towards(n, m, x[GRADIENT], x[BETA1]);
  ged_value_t *rate = mul(n, x[RATE], unary(n, GED_OP_SQRT, complement(n, x[BETA2_POWER])));
  rate = divide(n, rate, complement(n, x[BETA1_POWER]));
  ged_value_t *direction = divide(n, m, add(n, unary(n, GED_OP_SQRT, v), x[EPSILON]));
  return sub(n, n->in[0], mul(n, rate, direction));
}

const onnx_operator_t ge_state_ops[] = {
    {"ApplyAdam", lower_adam, 0, 10, ONNX_VARIADIC, GE_WIDE},
    {"ApplyGradientDescent", lower_descent, 0, 3, 3, GE_WIDE},
    {"ApplyMomentum", lower_momentum, 0, 5, 5, GE_WIDE},
    {"Assign", lower_assign, 0, 2, 2, GE_OPEN},
    {"AssignAdd", lower_assign_with, 0, 2, 2, GE_OPEN, .core = GED_OP_ADD},
    {"AssignSub", lower_assign_with, 0, 2, 2, GE_OPEN, .core = GED_OP_SUB},
    {0},
};
