/* Shape rules and decompositions of SGD and Adam. Each is a chain of elementwise ops that fuses
 * into one pass over memory. What depends on hyperparameters alone is computed apart, in their own
 * type, and is shared by all parameters once common subexpressions are merged. */
#include "core/ir/composites/formula.h"

/* Both updates take the parameter, its gradient, their state and then their hyperparameters. */
enum { PARAMETER, GRADIENT, FIRST_STATE };

/* The last of the state may be absent, and so may the hyperparameters after `last_required`. */
static ged_status_t infer_update(const ged_call_t *call, size_t rate, size_t last_required,
                                 ged_type_t *results) {
  for (size_t i = GRADIENT; i < rate; i++) {
    const ged_type_t *given = call->inputs[i];
    ged_type_t wanted = *results;
    wanted.dtype = given->dtype;
    if (!(i == rate - 1 && ged_is_absent(given)) && !ged_need_type(call, given, &wanted))
      return ged_refuse_inputs(call, "the gradient and the state need the parameter's shape");
    if (i >= FIRST_STATE) results[i - 1] = *given;
  }
  for (size_t i = rate; i < call->input_count; i++) {
    if (i > last_required && ged_is_absent(call->inputs[i])) continue;
    GED_TRY(ged_need_same_dtype(call, rate, i));
    if (!need_broadcast(call, call->inputs[i], results))
      return ged_refuse_inputs(call, "a hyperparameter does not broadcast to the parameter");
  }
  return GED_OK;
}

ged_status_t ged_infer_sgd(const ged_call_t *call, ged_type_t *results) {
  bool has_buffer = !ged_is_absent(call->inputs[GED_SGD_BUFFER]);
  return infer_update(call, GED_SGD_RATE, has_buffer ? GED_SGD_MOMENTUM : GED_SGD_RATE, results);
}

ged_status_t ged_infer_adam(const ged_call_t *call, ged_type_t *results) {
  return infer_update(call, GED_ADAM_RATE, GED_ADAM_EPSILON, results);
}

/* An input in the type that the update is computed in. */
static ged_value_t *per_element(ged_builder_t *b, const ged_node_t *node, size_t input) {
  return ged_emit_cast(b, ged_input(node, input), ged_widened_dtype(node->outputs->type.dtype));
}

static ged_value_t *times(ged_builder_t *b, ged_value_t *x, ged_value_t *hyperparameter) {
  return mul(b, x, ged_emit_cast(b, hyperparameter, dtype_of(x)));
}

/* New state is narrowed as soon as it is known, so that it stays within the fused pass. */
static void set_result(ged_builder_t *b, const ged_node_t *node, size_t input, ged_value_t *value,
                       ged_value_t **results) {
  results[input - 1] = ged_emit_cast(b, value, dtype_of(ged_input(node, input)));
}

void ged_decompose_sgd(ged_builder_t *b, const ged_node_t *node, ged_value_t **results) {
  ged_value_t *p = per_element(b, node, PARAMETER), *g = per_element(b, node, GRADIENT);
  ged_value_t *decay = optional(node, GED_SGD_DECAY),
              *dampening = optional(node, GED_SGD_DAMPENING);
  if (decay) g = add(b, g, times(b, p, decay));
  results[1] = ged_input(node, GED_SGD_BUFFER);
  if (optional(node, GED_SGD_BUFFER)) {
    ged_value_t *momentum = ged_input(node, GED_SGD_MOMENTUM);
    ged_value_t *buffer = times(b, per_element(b, node, GED_SGD_BUFFER), momentum);
    buffer = add(b, buffer, dampening ? times(b, g, complement(b, dampening)) : g);
    set_result(b, node, GED_SGD_BUFFER, buffer, results);
    g = ged_attr_int(node, 0) ? add(b, g, times(b, buffer, momentum)) : buffer;
  }
  results[0] = sub(b, p, times(b, g, ged_input(node, GED_SGD_RATE)));
}

static ged_value_t *bias_correction(ged_builder_t *b, ged_value_t *beta, ged_value_t *step) {
  return complement(b, ged_emit_binary(b, GED_OP_POW, beta, step));
}

static ged_value_t *towards(ged_builder_t *b, ged_value_t *old, ged_value_t *goal,
                            ged_value_t *beta) {
  ged_value_t *gap = sub(b, goal, old);
  return add(b, old, times(b, gap, complement(b, beta)));
}

void ged_decompose_adam(ged_builder_t *b, const ged_node_t *node, ged_value_t **results) {
  ged_value_t *rate = ged_input(node, GED_ADAM_RATE), *decay = optional(node, GED_ADAM_DECAY);
  ged_value_t *beta1 = ged_input(node, GED_ADAM_BETA1), *beta2 = ged_input(node, GED_ADAM_BETA2);
  ged_value_t *step = optional(node, GED_ADAM_STEP);
  ged_value_t *step_size = step ? divide(b, rate, bias_correction(b, beta1, step)) : rate;
  ged_value_t *v_scale = step ? with(b, GED_OP_POW, bias_correction(b, beta2, step), -0.5) : NULL;

  ged_value_t *p = per_element(b, node, PARAMETER), *g = per_element(b, node, GRADIENT);
  if (decay && ged_attr_int(node, GED_ADAM_DECOUPLED))
    p = times(b, p, complement(b, mul(b, rate, decay)));
  else if (decay)
    g = add(b, g, times(b, p, decay));
  ged_value_t *m = towards(b, per_element(b, node, GED_ADAM_M), g, beta1);
  ged_value_t *v = times(b, per_element(b, node, GED_ADAM_V), beta2);
  v = add(b, v, mul(b, times(b, g, complement(b, beta2)), g));
  set_result(b, node, GED_ADAM_M, m, results);
  set_result(b, node, GED_ADAM_V, v, results);
  results[GED_ADAM_MAX_V - 1] = ged_input(node, GED_ADAM_MAX_V);
  if (optional(node, GED_ADAM_MAX_V)) {
    v = ged_emit_binary(b, GED_OP_MAX, per_element(b, node, GED_ADAM_MAX_V), v);
    set_result(b, node, GED_ADAM_MAX_V, v, results);
  }
  if (ged_attr_int(node, GED_ADAM_NESTEROV)) m = towards(b, m, g, beta1);
  ged_value_t *size = ged_emit_unary(b, GED_OP_SQRT, v);
  if (step) size = times(b, size, v_scale);
  size = add(b, size, per_element(b, node, GED_ADAM_EPSILON));
  results[0] = sub(b, p, divide(b, times(b, m, step_size), size));
}
