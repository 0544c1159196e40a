/* Updates, collectives, and the operators that translating control flow makes. An update gives the
 * new values of what it changes, which core/ge/translate.c assigns. */
#include "core/ge/ops/ops.h"
#include "core/onnx/loop.h"

/* An input, in the type of the variable. */
static ged_value_t *operand(onnx_node_t *n, size_t input) {
  onnx_ignore(n, "use_locking");
  return onnx_fitting(n, "an operand", cast(n, onnx_tensor(n, input), dtype_of(n->in[0])),
                      n->in[0]);
}

static ged_value_t *lower_assign(onnx_node_t *n) {
  onnx_ignore(n, "validate_shape");
  return onnx_shaped_as(n, "the value", operand(n, 1), n->in[0]);
}

static ged_value_t *lower_assign_with(onnx_node_t *n) {
  return binary(n, n->op->core, n->in[0], operand(n, 1));
}

static ged_value_t *lower_descent(onnx_node_t *n) {
  ged_value_t *rate = operand(n, 1);
  return sub(n, n->in[0], mul(n, rate, operand(n, 2)));
}

static ged_value_t *lower_momentum(onnx_node_t *n) {
  ged_value_t *rate = operand(n, 2), *gradient = operand(n, 3), *momentum = operand(n, 4);
  ged_value_t *velocity = add(n, mul(n, operand(n, 1), momentum), gradient);
  onnx_set(n, 1, velocity);
  if (onnx_flag(n, "use_nesterov", false)) velocity = add(n, gradient, mul(n, momentum, velocity));
  return sub(n, n->in[0], mul(n, rate, velocity));
}

static ged_value_t *complement(onnx_node_t *n, ged_value_t *x) { return sub(n, like(n, x, 1), x); }

static ged_value_t *towards(onnx_node_t *n, ged_value_t *old, ged_value_t *goal,
                            ged_value_t *beta) {
  ged_value_t *gap = sub(n, goal, old);
  return add(n, old, mul(n, gap, complement(n, beta)));
}

static ged_value_t *lower_adam(onnx_node_t *n) {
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

/* The group is that of the session. */
static void ignore_hints(onnx_node_t *n) {
  onnx_ignore(n, "group");
  onnx_ignore(n, "fusion");
  onnx_ignore(n, "fusion_id");
}

/* For all ranks, the x of the rank that `owner` numbers. The others add -0, which changes no bit of
 * any number. */
static ged_value_t *from_rank(onnx_node_t *n, ged_value_t *owner, ged_value_t *x) {
  ged_value_t *owns = binary(n, GED_OP_EQUAL, ged_emit(n->b, GED_OP_RANK, NULL, 0, NULL), owner);
  ged_value_t *number = dtype_of(x) == GED_BOOL ? cast(n, x, GED_U8) : x;
  return cast(n, unary(n, GED_OP_ALL_REDUCE, where(n, owns, number, like(n, number, -0.0))),
              dtype_of(x));
}

/* Ranks can only sum. For another reduction each gets a row from every rank, and reduces them. */
static ged_value_t *lower_all_reduce(onnx_node_t *n) {
  static const char *const names[] = {"sum", "prod", "min", "max"};
  static const ged_opcode_t ops[] = {GED_OP_REDUCE_SUM, GED_OP_REDUCE_PROD, GED_OP_REDUCE_MIN,
                                     GED_OP_REDUCE_MAX};
  ignore_hints(n);
  ged_opcode_t op = ops[ONNX_CHOOSE(n, "reduction", names)];
  if (op == GED_OP_REDUCE_SUM) return unary(n, GED_OP_ALL_REDUCE, n->in[0]);
  ged_value_t *row = onnx_unsqueeze(n, n->in[0], 0);
  ged_dim_t ranks =
      onnx_dim(n, unary(n, GED_OP_ALL_REDUCE, ged_emit_scalar(n->b, GED_I64, 1)), ONNX_UNSIGNED, 0);
  ged_value_t *rows = from_rank(n, onnx_iota(n, ranks, 0, rank_of(row)), row);
  return onnx_squeeze(n, onnx_reduce(n, op, rows, axis_range(0, 1)), axis_range(0, 1));
}

static ged_value_t *lower_broadcast(onnx_node_t *n) {
  ignore_hints(n);
  ged_value_t *root = ged_emit_scalar(n->b, GED_I64, (double)onnx_int(n, "root_rank", 0));
  for (size_t i = 0; i < n->input_count; i++) onnx_set(n, i, from_rank(n, root, onnx_tensor(n, i)));
  return NULL;
}

static ged_value_t *lower_scalar(onnx_node_t *n) {
  return cast(n, onnx_as_scalar(n, n->in[0]), onnx_dtype(n, "to", GED_BOOL));
}

/* Of some conditions; one that is left out holds. */
static ged_value_t *lower_first_alive(onnx_node_t *n) {
  ged_value_t *first = NULL;
  for (size_t i = n->input_count; i-- > 0;) {
    ged_value_t *alive = onnx_optional_tensor(n, i),
                *index = ged_emit_scalar(n->b, GED_I32, (double)i);
    first = alive && first ? where(n, alive, index, first) : index;
  }
  return first;
}

static ged_value_t *lower_case(onnx_node_t *n) {
  const Onnx__NodeProto *proto = n->step->proto;
  const char **branches = GED_NEW(n->importer->scratch, const char *, proto->n_attribute);
  size_t count = 0;
  for (size_t i = 0; i < proto->n_attribute; i++)
    if (proto->attribute[i]->g) branches[count++] = proto->attribute[i]->name;
  if (onnx_check_range(n, "the number of branches", (int64_t)count, 1, ONNX_MAX_ATTRIBUTES))
    onnx_lower_branches(n, onnx_as_scalar(n, onnx_tensor(n, 0)), branches, count);
  return NULL;
}

const onnx_operator_t ge_state_ops[] = {
    {"ApplyAdam", lower_adam, 0, 10, ONNX_VARIADIC, GE_OPEN},
    {"ApplyGradientDescent", lower_descent, 0, 3, 3, GE_OPEN},
    {"ApplyMomentum", lower_momentum, 0, 5, 5, GE_OPEN},
    {"Assign", lower_assign, 0, 2, 2, GE_OPEN},
    {"AssignAdd", lower_assign_with, 0, 2, 2, GE_OPEN, .core = GED_OP_ADD},
    {"AssignSub", lower_assign_with, 0, 2, 2, GE_OPEN, .core = GED_OP_SUB},
    {"Case", lower_case, 0, 1, 1, GE_OPEN | ONNX_TAKES_ITEMS, ONNX_INPUT(0)},
    {"FirstAlive", lower_first_alive, 0, 0, ONNX_VARIADIC, GE_OPEN},
    {"HcomAllReduce", lower_all_reduce, 0, 1, 1, GE_OPEN},
    {"HcomBroadcast", lower_broadcast, 0, 1, ONNX_VARIADIC, GE_OPEN},
    {"Scalar", lower_scalar, 0, 1, 1, GE_OPEN},
    {0},
};
