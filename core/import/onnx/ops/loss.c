/* Classification losses, over scores[N, classes, ...] and labels[N, ...]. */
#include "core/import/onnx/indexing.h"

static ged_value_t *total(onnx_node_t *n, ged_value_t *x) {
  onnx_axes_t all = axis_range(0, rank_of(x));
  return onnx_squeeze(n, onnx_reduce(n, GED_OP_REDUCE_SUM, x, all), all);
}

/* Where a label is ignore_index, or NULL if there is none. */
static ged_value_t *ignored_labels(onnx_node_t *n, ged_value_t *labels) {
  if (!onnx_has(n, "ignore_index")) return NULL;
  int64_t index = onnx_int(n, "ignore_index", 0);
  return equal(n, cast(n, labels, GED_I64), ged_emit_const(n->b, &(ged_type_t){GED_I64}, &index));
}

static ged_value_t *zero_where(onnx_node_t *n, ged_value_t *ignored, ged_value_t *x) {
  return ignored ? where(n, ignored, like(n, x, 0), x) : x;
}

static ged_value_t *likelihood_loss(onnx_node_t *n, ged_value_t *logs) {
  enum { MEAN, SUM, NONE };
  static const char *const reductions[] = {"mean", "sum", "none"};
  int reduction = ONNX_CHOOSE(n, "reduction", reductions);
  if (!onnx_check_rank(n, "the input", logs, 2, GED_MAX_RANK)) return NULL;
  ged_type_t shape = logs->type;
  shape.dims[1] = 1;
  ged_value_t *labels = rank_of(n->in[1]) ? onnx_unsqueeze(n, n->in[1], 1) : n->in[1];
  if (!need_shape(n, onnx_type(labels), &shape))
    return onnx_fail(n, "the labels, %s, do not fit %s", TYPE_TEXT(n, n->in[1]),
                     TYPE_TEXT(n, logs));
  labels = reshape_as(n, labels, &shape);
  ged_value_t *ignored = ignored_labels(n, labels);
  labels = onnx_as_classes(n, zero_where(n, ignored, labels), extent(logs, 1));
  ged_value_t *weights = onnx_full(n, &shape, 1);
  if (n->in[2] && onnx_per_index(n, "the weight", n->in[2], logs, 1))
    weights = onnx_gather(n, n->in[2], labels, 0);
  ged_value_t *chosen = onnx_gather_elements(n, logs, labels, 1);
  ged_value_t *losses = zero_where(n, ignored, mul(n, unary(n, GED_OP_NEG, chosen), weights));
  if (reduction == NONE) return onnx_squeeze(n, losses, 1U << 1);
  ged_value_t *sum = total(n, losses);
  return reduction == SUM ? sum : divide(n, sum, total(n, zero_where(n, ignored, weights)));
}

static ged_value_t *lower_likelihood(onnx_node_t *n) { return likelihood_loss(n, n->in[0]); }

static ged_value_t *lower_cross_entropy(onnx_node_t *n) {
  ged_value_t *logs = ged_emit_with(n->b, GED_OP_LOG_SOFTMAX, n->in[0], GED_INT(1));
  onnx_set(n, 1, logs);
  return likelihood_loss(n, logs);
}

const onnx_operator_t onnx_loss_ops[] = {
    {"NegativeLogLikelihoodLoss", lower_likelihood, 12, 2, 3, ONNX_REAL | ONNX_OPEN_SHAPES},
    {"SoftmaxCrossEntropyLoss", lower_cross_entropy, 12, 2, 3, ONNX_REAL | ONNX_OPEN_SHAPES},
    {0},
};
