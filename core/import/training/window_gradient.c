/* Gradients of convolutions and pools. A tensor that is given by its shape alone is stood in for by
 * zeros, so that the forward op can check the node; nothing reads that op's result. */
#include "core/import/lower/window_gradient.h"
#include "core/import/onnx/window.h"
#include "core/import/training/training.h"

/* A graph whose shapes are open gives a tensor of that shape as a last input instead. */
static ged_value_t *stand_in(import_node_t *n, const char *attribute) {
  if (n->in[n->op->max_inputs - 1]) return n->in[n->op->max_inputs - 1];
  ged_type_t type;
  return onnx_shape(n, attribute, dtype_of(n->in[0]), &type) ? emit_full(n, &type, 0) : NULL;
}

static ged_value_t *lower_conv_input(import_node_t *n) {
  window_t w;
  ged_value_t *x = stand_in(n, "input_shape");
  if (!window_read(n, x, n->in[1], &w)) return NULL;
  return emit_conv_input_gradient(n, n->in[0], x, n->in[1], w, window_groups(n));
}

static ged_value_t *lower_conv_filter(import_node_t *n) {
  window_t w;
  ged_value_t *filter = stand_in(n, "filter_shape");
  if (!window_read(n, n->in[1], filter, &w)) return NULL;
  return emit_conv_filter_gradient(n, n->in[0], n->in[1], filter, w, window_groups(n));
}

static ged_value_t *lower_max_pool(import_node_t *n) {
  window_t w;
  return window_read_pool(n, n->in[1], &w) ? emit_max_pool_gradient(n, n->in[0], n->in[1], w)
                                           : NULL;
}

static ged_value_t *lower_average_pool(import_node_t *n) {
  window_t w;
  ged_value_t *x = stand_in(n, "input_shape");
  if (!window_read_pool(n, x, &w)) return NULL;
  return emit_average_pool_gradient(n, n->in[0], x, w, onnx_flag(n, "count_include_pad", false));
}

const onnx_operator_t training_window_gradient_ops[] = {
    {"AveragePoolBackward", lower_average_pool, 0, 1, 2, ONNX_REAL | ONNX_OPEN_SHAPES},
    {"ConvBackwardFilter", lower_conv_filter, 0, 2, 3, ONNX_FLOATS_ONLY | ONNX_OPEN_SHAPES},
    {"ConvBackwardInput", lower_conv_input, 0, 2, 3, ONNX_FLOATS_ONLY | ONNX_OPEN_SHAPES},
    {"MaxPoolBackward", lower_max_pool, 0, 2, 2, ONNX_FLOATS_ONLY | ONNX_OPEN_SHAPES},
    {0},
};
