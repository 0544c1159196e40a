/* Classification losses, over scores[N, classes, ...] and labels[N, ...]. */
#include "core/import/lower/indexing.h"
#include "core/import/onnx/node.h"

static ged_value_t *total(import_node_t *n, ged_value_t *x) {
  import_axes_t all = axis_range(0, rank_of(x));
  return emit_squeeze(n, emit_reduce(n, GED_OP_REDUCE_SUM, x, all), all);
}

/* Where a label is ignore_index, or NULL if there is none. */
static ged_value_t *ignored_labels(import_node_t *n, ged_value_t *labels) {
  if (!onnx_has(n, "ignore_index")) return NULL;
  return emit_is_index(n, labels, onnx_int(n, "ignore_index", 0));
}

static ged_value_t *zero_where(import_node_t *n, ged_value_t *ignored, ged_value_t *x) {
  return ignored ? where(n, ignored, like(n, x, 0), x) : x;
}

static ged_value_t *likelihood_loss(import_node_t *n, ged_value_t *logs) {
  enum { MEAN, SUM, NONE };
  static const char *const reductions[] = {"mean", "sum", "none"};
  int reduction = ONNX_CHOOSE(n, "reduction", reductions);
  if (!import_check_rank(n, "the input", logs, 2, GED_MAX_RANK)) return NULL;
  ged_type_t shape = logs->type;
  shape.dims[1] = 1;
  ged_value_t *labels = rank_of(n->in[1]) ? emit_unsqueeze(n, n->in[1], 1) : n->in[1];
  if (!need_shape(n, type_of(labels), &shape))
    return import_fail(n, "the labels, %s, do not fit %s", TYPE_TEXT(n, n->in[1]),
                       TYPE_TEXT(n, logs));
  labels = reshape_as(n, labels, &shape);
  ged_value_t *ignored = ignored_labels(n, labels);
  labels = emit_as_classes(n, zero_where(n, ignored, labels), extent(logs, 1));
  ged_value_t *weights = emit_full(n, &shape, 1);
  if (n->in[2] && emit_per_index(n, "the weight", n->in[2], logs, 1))
    weights = emit_gather(n, n->in[2], labels, 0);
  ged_value_t *chosen = emit_gather_elements(n, logs, labels, 1);
  ged_value_t *losses = zero_where(n, ignored, mul(n, unary(n, GED_OP_NEG, chosen), weights));
  if (reduction == NONE) return emit_squeeze(n, losses, 1U << 1);
  ged_value_t *sum = total(n, losses);
  return reduction == SUM ? sum : divide(n, sum, total(n, zero_where(n, ignored, weights)));
}

static ged_value_t *lower_likelihood(import_node_t *n) { return likelihood_loss(n, n->in[0]); }

static ged_value_t *lower_cross_entropy(import_node_t *n) {
  ged_value_t *logs = ged_emit_with(n->b, GED_OP_LOG_SOFTMAX, n->in[0], GED_INT(1));
  onnx_set(n, 1, logs);
  return likelihood_loss(n, logs);
}

const onnx_operator_t onnx_loss_ops[] = {
    {"NegativeLogLikelihoodLoss", lower_likelihood, 12, 2, 3, ONNX_REAL | ONNX_OPEN_SHAPES},
    {"SoftmaxCrossEntropyLoss", lower_cross_entropy, 12, 2, 3, ONNX_REAL | ONNX_OPEN_SHAPES},
    {0},
};
