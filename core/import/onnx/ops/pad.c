/* Operators that add to or take from the ends of axes. */
#include "core/import/lower/pad.h"
#include "core/import/onnx/node.h"

static ged_value_t *lower_pad(import_node_t *n) {
  static const char *const modes[] = {"constant", "reflect", "edge", "wrap"};
  pad_mode_t mode = (pad_mode_t)ONNX_CHOOSE(n, "mode", modes);
  double old_value = onnx_real(n, "value", 0);
  ged_value_t *x = n->in[0],
              *value = n->in[2] && elements(n->in[2]) ? n->in[2] : like(n, x, old_value);
  import_dims_t pads = onnx_dims_operand(n, "pads", 1, IMPORT_SIGNED);
  return emit_pad(n, x, mode, pads, import_dims(n, n->in[3], IMPORT_SIGNED), value);
}

static ged_value_t *lower_center_crop_pad(import_node_t *n) {
  ged_value_t *x = n->in[0];
  import_dims_t shape = import_dims(n, n->in[1], IMPORT_UNSIGNED);
  int axes[GED_MAX_RANK];
  if (!import_axis_list(n, onnx_ints(n, "axes"), shape.count, rank_of(x), axes)) return NULL;
  for (size_t i = 0; i < shape.count; i++) {
    if (!import_check_dim(n, "an extent", shape.data[i], 0, IMPORT_MAX_EXTENT)) return NULL;
    ged_dim_t size = extent(x, axes[i]), kept = dim_min(n, size, shape.data[i]);
    ged_dim_t growth = dim_sub(n, shape.data[i], kept), before = dim_div(n, growth, 2);
    x = emit_slice(n, x, axes[i], dim_div(n, dim_sub(n, size, kept), 2), 1, kept);
    x = emit_pad_axis(n, x, axes[i], before, dim_sub(n, growth, before), 0);
  }
  return x;
}

const onnx_operator_t onnx_pad_ops[] = {
    {"CenterCropPad", lower_center_crop_pad, 18, 2, 2, ONNX_OPEN_SHAPES, .known = ONNX_INPUT(1)},
    {"Pad", lower_pad, 2, 1, 4, ONNX_OPEN_SHAPES, .known = ONNX_INPUT(1) | ONNX_INPUT(3)},
    {0},
};
