/* Layer and batch norms. They compute in f32 at least; statistics and parameters' gradients stay
 * so. */
#include "core/import/ge/ops/ops.h"

static ged_value_t *wide(import_node_t *n, size_t input) {
  return emit_widen(n, onnx_tensor(n, input));
}
static ged_value_t *like_first(import_node_t *n, ged_value_t *y) {
  return cast(n, y, dtype_of(n->in[0]));
}

static ged_value_t *lower_layer_norm(import_node_t *n) {
  ged_value_t *x = wide(n, 0);
  if (!import_check_range(n, "the length of normalized_shape", elements(n->in[1]), 1, rank_of(x)))
    return NULL;
  covariance_t rows =
      emit_covariance(n, x, x, axis_range(rank_of(x) - (int)elements(n->in[1]), rank_of(x)));
  ged_value_t *inverse = inverse_deviation(n, rows.covariance),
              *y = mul(n, sub(n, x, rows.mean_a), inverse);
  onnx_set(n, 1, rows.mean_a);
  onnx_set(n, 2, inverse);
  if (n->in[2]) y = mul(n, y, emit_fitting(n, "gamma", wide(n, 2), x));
  return like_first(n, n->in[3] ? add(n, y, emit_fitting(n, "beta", wide(n, 3), x)) : y);
}

static ged_value_t *lower_layer_norm_grad(import_node_t *n) {
  enum { DY, X, INVERSE, MEAN, GAMMA };
  ged_value_t *dy = wide(n, DY), *gamma = emit_fitting(n, "gamma", wide(n, GAMMA), dy);
  if (!import_ok(n)) return NULL;
  int first = rank_of(dy) - rank_of(gamma);
  import_axes_t rows = axis_range(0, first), within = axis_range(first, rank_of(dy));
  ged_value_t *inverse = wide(n, INVERSE), *h = mul(n, sub(n, wide(n, X), wide(n, MEAN)), inverse);
  ged_value_t *g = mul(n, dy, gamma),
              *slope = emit_reduce(n, GED_OP_REDUCE_MEAN, mul(n, g, h), within);
  onnx_set(n, 1, ge_sum(n, mul(n, dy, h), rows));
  onnx_set(n, 2, ge_sum(n, dy, rows));
  g = sub(n, sub(n, g, emit_reduce(n, GED_OP_REDUCE_MEAN, g, within)), mul(n, h, slope));
  return like_first(n, mul(n, g, inverse));
}

/* A batch, by its channels. */
typedef struct {
  import_node_t *n;
  ged_value_t *x, *count; /* Of the elements of one channel. */
  int axis;
  import_axes_t others;
} batch_t;

static batch_t read_batch(import_node_t *n, size_t input) {
  batch_t b = {n, wide(n, input)};
  b.axis = import_axis(n, ge_channels_last(n) ? -1 : 1, rank_of(b.x));
  b.others = axis_range(0, rank_of(b.x)) & ~(1U << b.axis);
  b.count = emit_dim_value(
      n, dim_mul(n, dim_span(n, b.x, 0, b.axis), dim_span(n, b.x, b.axis + 1, rank_of(b.x))),
      dtype_of(b.x));
  return b;
}

static ged_value_t *per_channel(const batch_t *b, size_t input) {
  return emit_per_index(b->n, "a statistic or parameter",
                        cast(b->n, onnx_tensor(b->n, input), dtype_of(b->x)), b->x, b->axis);
}

static void set_per_channel(const batch_t *b, size_t output, ged_value_t *value) {
  onnx_set(b->n, output, emit_along(b->n, value, 0, 1));
}

/* The scale and then the offset are inputs from `parameters` on. */
static ged_value_t *normalized(const batch_t *b, ged_value_t *mean, ged_value_t *variance,
                               size_t parameters) {
  import_node_t *n = b->n;
  ged_value_t *gain = mul(n, per_channel(b, parameters), inverse_deviation(n, variance));
  return like_first(n, add(n, mul(n, sub(n, b->x, mean), gain), per_channel(b, parameters + 1)));
}

static ged_value_t *lower_infer(import_node_t *n) {
  batch_t b = read_batch(n, 0);
  ged_value_t *mean = per_channel(&b, 3);
  return normalized(&b, mean, per_channel(&b, 4), 1);
}

/* torchair reads the other results against their names, so they are refused. */
static ged_value_t *lower_batch_norm_v3(import_node_t *n) {
  onnx_ignore(n, "momentum");
  if (!onnx_flag(n, "is_training", true)) return lower_infer(n);
  batch_t b = read_batch(n, 0);
  covariance_t own = emit_covariance(n, b.x, b.x, b.others);
  return normalized(&b, own.mean_a, own.covariance, 1);
}

static ged_value_t *lower_training_reduce(import_node_t *n) {
  batch_t b = read_batch(n, 0);
  onnx_set(n, 1, ge_sum(n, mul(n, b.x, b.x), b.others));
  return ge_sum(n, b.x, b.others);
}

static ged_value_t *running(import_node_t *n, ged_value_t *old, ged_value_t *batch) {
  double factor = onnx_real(n, "factor", 0.1F);
  return add(n, scaled(n, old, 1 - factor), scaled(n, batch, factor));
}

enum { SUM = 1, SQUARE_SUM };

/* Whether a BNTrainingUpdate's sums are those of a BNTrainingReduce of its own x. */
static bool sums_are_own(const import_node_t *n) {
  onnx_symbol_t *const *inputs = n->step->inputs;
  const onnx_step_t *reduce = inputs[SUM]->producer;
  return reduce && onnx_node_is(reduce->proto, &ge_operators, "BNTrainingReduce") &&
         reduce->proto->n_output > 1 && *reduce->inputs == *inputs &&
         reduce->outputs[0] == inputs[SUM] && reduce->outputs[1] == inputs[SQUARE_SUM];
}

/* The mean square less the squared mean cancels where the mean is large, so x serves if it can. */
static covariance_t batch_statistics(const batch_t *b) {
  import_node_t *n = b->n;
  ged_value_t *mean = divide(n, per_channel(b, SUM), b->count),
              *square = divide(n, per_channel(b, SQUARE_SUM), b->count);
  if (sums_are_own(n)) return emit_covariance(n, b->x, b->x, b->others);
  return (covariance_t){mean, mean, unary(n, GED_OP_RELU, sub(n, square, mul(n, mean, mean)))};
}

static ged_value_t *lower_training_update(import_node_t *n) {
  enum { SCALE = 3, OFFSET, MEAN, VARIANCE };
  batch_t b = read_batch(n, 0);
  covariance_t own = batch_statistics(&b);
  ged_value_t *mean = own.mean_a, *variance = own.covariance;
  ged_value_t *correction =
      divide(n, b.count, with(n, GED_OP_MAX, with(n, GED_OP_SUB, b.count, 1), 1));
  set_per_channel(&b, 1, running(n, per_channel(&b, MEAN), mean));
  set_per_channel(&b, 2, running(n, per_channel(&b, VARIANCE), mul(n, variance, correction)));
  set_per_channel(&b, 3, mean);
  set_per_channel(&b, 4, variance);
  return normalized(&b, mean, variance, SCALE);
}

/* GE's batch norm gradients have a default epsilon of their own. */
static ged_value_t *inverse_for_gradient(import_node_t *n, ged_value_t *variance) {
  ged_value_t *sum = with(n, GED_OP_ADD, variance, onnx_real(n, "epsilon", 1e-4F));
  return divide(n, like(n, sum, 1), unary(n, GED_OP_SQRT, sum));
}

/* x, less its mean and over its deviation. Those are inputs from `statistics` on. */
static ged_value_t *standardized(const batch_t *b, size_t statistics) {
  ged_value_t *centred = sub(b->n, b->x, per_channel(b, statistics));
  return mul(b->n, centred, inverse_for_gradient(b->n, per_channel(b, statistics + 1)));
}

static ged_value_t *lower_update_grad(import_node_t *n) {
  batch_t b = read_batch(n, 1);
  ged_value_t *dy = emit_shaped_as(n, "grads", wide(n, 0), b.x);
  onnx_set(n, 1, ge_sum(n, dy, b.others));
  return ge_sum(n, mul(n, dy, standardized(&b, 2)), b.others);
}

static ged_value_t *lower_reduce_grad(import_node_t *n) {
  enum { DY, X, DIFF_SCALE, DIFF_OFFSET, SCALE, MEAN, VARIANCE };
  batch_t b = read_batch(n, X);
  ged_value_t *slope = divide(n, per_channel(&b, DIFF_SCALE), b.count),
              *level = divide(n, per_channel(&b, DIFF_OFFSET), b.count);
  ged_value_t *gain = per_channel(&b, SCALE),
              *trend = add(n, mul(n, standardized(&b, MEAN), slope), level);
  gain = mul(n, gain, inverse_for_gradient(n, per_channel(&b, VARIANCE)));
  return like_first(n, mul(n, sub(n, wide(n, DY), trend), gain));
}

static ged_value_t *lower_infer_grad(import_node_t *n) {
  batch_t b = read_batch(n, 0);
  ged_value_t *inverse = inverse_for_gradient(n, per_channel(&b, 2));
  return like_first(n, mul(n, b.x, mul(n, per_channel(&b, 1), inverse)));
}

enum { FLAGS = GE_OPEN | ONNX_FLOATS_ONLY };

const onnx_operator_t ge_norm_ops[] = {
    {"BNInfer", lower_infer, 0, 5, 5, FLAGS},
    {"BNInferGrad", lower_infer_grad, 0, 3, 3, FLAGS},
    {"BNTrainingReduce", lower_training_reduce, 0, 1, 1, FLAGS},
    {"BNTrainingReduceGrad", lower_reduce_grad, 0, 7, 7, FLAGS},
    {"BNTrainingUpdate", lower_training_update, 0, 7, 7, FLAGS},
    {"BNTrainingUpdateGrad", lower_update_grad, 0, 4, 4, FLAGS},
    {"BatchNormV3", lower_batch_norm_v3, 0, 5, 5, FLAGS},
    {"LayerNormGradV3", lower_layer_norm_grad, 0, 5, 5, FLAGS},
    {"LayerNormV4", lower_layer_norm, 0, 2, 4, FLAGS},
    {0},
};
