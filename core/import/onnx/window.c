#include "core/import/onnx/window.h"

void window_read_list(import_node_t *n, const char *name, int count, int64_t least, int64_t most,
                      int64_t *out) {
  window_take_list(n, name, onnx_ints(n, name), count, least, most, out);
}

static window_lists_t spacing_of(import_node_t *n) {
  return (window_lists_t){.strides = onnx_ints(n, "strides"),
                          .dilations = onnx_ints(n, "dilations"),
                          .pads = onnx_ints(n, "pads")};
}

void window_read_spacing(import_node_t *n, window_t *w) {
  window_lists_t lists = spacing_of(n);
  window_take_spacing(n, &lists, w);
}

bool window_read(import_node_t *n, const ged_value_t *x, const ged_value_t *weights, window_t *w) {
  static const char *const modes[] = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""};
  int mode = ONNX_CHOOSE(n, "auto_pad", modes) % (PAD_SAME_LOWER + 1); /* "" is NOTSET. */
  window_lists_t lists = spacing_of(n);
  lists.kernel_shape = onnx_ints(n, "kernel_shape");
  lists.auto_pad = (auto_pad_t)mode;
  return window_make(n, &lists, x, weights, w);
}

bool window_read_pool(import_node_t *n, const ged_value_t *x, window_t *w) {
  if (!window_read(n, x, NULL, w)) return false;
  w->ceil_mode = onnx_flag(n, "ceil_mode", false);
  return import_ok(n);
}

int64_t window_groups(import_node_t *n) { return window_check_groups(n, onnx_int(n, "group", 1)); }

ged_value_t *onnx_convolve(import_node_t *n, ged_value_t *x, ged_value_t *weights,
                           ged_value_t *bias) {
  window_t w;
  return window_read(n, x, weights, &w) ? window_convolve(n, x, weights, bias, w, window_groups(n))
                                        : NULL;
}
