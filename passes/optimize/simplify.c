/* Algebraic simplification: peephole rules that remove ops which change nothing, merge reshapes and
 * transposes, and replace arithmetic by cheaper arithmetic. Each rule keeps NaN, infinities and the
 * sign of zero as they were. To add one, write a function and list it in `rules`. */
#include <math.h>

#include "passes/passes.h"
#include "passes/rewrite.h"

static ged_value_t *reshaped(ged_builder_t *b, ged_value_t *x, const ged_type_t *to) {
  ged_node_t *inner = ged_produced_by(x, GED_OP_RESHAPE);
  return ged_emit_reshape(b, inner ? ged_input(inner, 0) : x, to->dims, (size_t)to->rank);
}

ged_value_t *ged_simplify_reshape(ged_builder_t *b, ged_node_t *node) {
  ged_value_t *x = ged_input(node, 0);
  if (ged_same_type(&x->type, &node->outputs->type)) return x;
  return ged_produced_by(x, GED_OP_RESHAPE) ? reshaped(b, x, &node->outputs->type) : NULL;
}

static ged_value_t *simplify_transpose(ged_builder_t *b, ged_node_t *node) {
  ged_value_t *x = ged_input(node, 0);
  ged_node_t *inner = ged_produced_by(x, GED_OP_TRANSPOSE);
  const ged_type_t *type = &node->outputs->type;
  int64_t perm[GED_MAX_RANK], latest = -1;
  bool moves = false;
  for (int axis = 0; axis < type->rank; axis++) {
    perm[axis] = node->attrs[0].ints[axis];
    if (inner) perm[axis] = inner->attrs[0].ints[perm[axis]];
    if (type->dims[axis] == 1) continue;
    moves |= perm[axis] < latest;
    latest = perm[axis];
  }
  if (inner) x = ged_input(inner, 0);
  if (!moves) return reshaped(b, x, type);
  return inner ? ged_emit_with(b, GED_OP_TRANSPOSE, x, GED_INTS(perm, type->rank)) : NULL;
}

/* For ops that do nothing when the result has the input's type. */
static ged_value_t *unless_type_changes(ged_builder_t *b, ged_node_t *node) {
  (void)b;
  ged_value_t *x = ged_input(node, 0);
  return ged_same_type(&x->type, &node->outputs->type) ? x : NULL;
}

static ged_value_t *simplify_slice(ged_builder_t *b, ged_node_t *node) {
  for (int axis = 0; axis < node->outputs->type.rank; axis++)
    if (node->attrs[GED_SLICE_STARTS].ints[axis] != 0) return NULL;
  return unless_type_changes(b, node);
}

static ged_value_t *simplify_concat(ged_builder_t *b, ged_node_t *node) {
  (void)b;
  for (uint32_t i = 0; i < node->input_count; i++) /* Then the others are empty. */
    if (ged_same_type(&ged_input(node, i)->type, &node->outputs->type)) return ged_input(node, i);
  return NULL;
}

/* The other input, if input `index` is one constant number and broadcasts it no further. */
static ged_value_t *beside_number(const ged_node_t *node, size_t index, double *number) {
  const ged_value_t *constant = ged_input(node, index);
  ged_value_t *other = ged_input(node, 1 - index);
  if (!constant->data || ged_type_elements(&constant->type) != 1 ||
      !ged_same_type(&other->type, &node->outputs->type))
    return NULL;
  *number = ged_get_real(constant->type.dtype, constant->data, 0);
  return other;
}

static ged_value_t *simplify_mul(ged_builder_t *b, ged_node_t *node) {
  (void)b;
  double factor;
  for (size_t i = 0; i < 2; i++) {
    ged_value_t *x = beside_number(node, i, &factor);
    if (x && factor == 1) return x;
  }
  return NULL;
}

/* Dividing by a power of two is multiplying, exactly. */
static ged_value_t *simplify_div(ged_builder_t *b, ged_node_t *node) {
  double divisor;
  int exponent;
  ged_value_t *x = beside_number(node, 1, &divisor);
  if (!x || divisor == 1) return x;
  if (!ged_dtype_in(x->type.dtype, GED_FLOATS) || fabs(frexp(divisor, &exponent)) != 0.5 ||
      exponent < -13 || exponent > 15)
    return NULL;
  return ged_emit_binary(b, GED_OP_MUL, x, ged_emit_scalar(b, x->type.dtype, 1 / divisor));
}

static ged_value_t *simplify_pow(ged_builder_t *b, ged_node_t *node) {
  double exponent;
  ged_value_t *x = beside_number(node, 1, &exponent);
  if (!x || exponent == 1) return x;
  if (exponent != 2 && exponent != 3) return NULL;
  ged_value_t *square = ged_emit_binary(b, GED_OP_MUL, x, x);
  return exponent == 2 ? square : ged_emit_binary(b, GED_OP_MUL, square, x);
}

/* x - log(sum(exp(x))) for an x less its maximum, as ONNX spells out LogSoftmax. Within that op,
 * results near 0 keep their digits. */
static ged_value_t *simplify_sub(ged_builder_t *b, ged_node_t *node) {
  ged_value_t *x = ged_input(node, 0);
  ged_node_t *log = ged_produced_by(ged_input(node, 1), GED_OP_LOG);
  ged_node_t *sum = log ? ged_produced_by(ged_input(log, 0), GED_OP_REDUCE_SUM) : NULL;
  ged_node_t *exp = sum ? ged_produced_by(ged_input(sum, 0), GED_OP_EXP) : NULL;
  ged_node_t *shift = ged_produced_by(x, GED_OP_SUB);
  ged_node_t *most = shift ? ged_produced_by(ged_input(shift, 1), GED_OP_REDUCE_MAX) : NULL;
  if (!exp || !most || ged_input(exp, 0) != x || ged_input(most, 0) != ged_input(shift, 0) ||
      sum->attrs[0].count != 1 || !ged_same_type(&sum->outputs->type, &most->outputs->type))
    return NULL;
  return ged_emit_with(b, GED_OP_LOG_SOFTMAX, ged_input(shift, 0), sum->attrs[0]);
}

static ged_rule_fn *const rules[GED_OP_COUNT] = {
    [GED_OP_IDENTITY] = unless_type_changes,
    [GED_OP_CAST] = unless_type_changes,
    [GED_OP_EXPAND] = unless_type_changes,
    [GED_OP_PAD] = unless_type_changes,
    [GED_OP_REDUCE_SUM] = unless_type_changes,
    [GED_OP_REDUCE_MEAN] = unless_type_changes,
    [GED_OP_REDUCE_PROD] = unless_type_changes,
    [GED_OP_REDUCE_MAX] = unless_type_changes,
    [GED_OP_REDUCE_MIN] = unless_type_changes,
    [GED_OP_RESHAPE] = ged_simplify_reshape,
    [GED_OP_TRANSPOSE] = simplify_transpose,
    [GED_OP_SLICE] = simplify_slice,
    [GED_OP_CONCAT] = simplify_concat,
    [GED_OP_SUB] = simplify_sub,
    [GED_OP_MUL] = simplify_mul,
    [GED_OP_DIV] = simplify_div,
    [GED_OP_POW] = simplify_pow,
};

static ged_value_t *simplify(ged_builder_t *b, ged_node_t *node) {
  return rules[node->op] ? rules[node->op](b, node) : NULL;
}

ged_status_t ged_pass_simplify(ged_graph_t *graph, ged_arena_t *scratch) {
  (void)scratch;
  return ged_rewrite(graph, simplify);
}
