/* The window attributes that convolutions, pools and their gradients share. */
#pragma once
#include "core/import/onnx/emit.h"

/* MAX_STEP times any extent fits an int64_t. */
enum { MAX_SPATIAL = 3, MAX_STEP = 1 << 17 };

typedef enum { PAD_EXPLICIT, PAD_VALID, PAD_SAME_UPPER, PAD_SAME_LOWER } auto_pad_t;

typedef struct {
  int count; /* Of spatial axes. */
  auto_pad_t auto_pad;
  const ged_dim_t *input;
  int64_t kernel[MAX_SPATIAL], strides[MAX_SPATIAL], dilations[MAX_SPATIAL];
  ged_dim_t before[MAX_SPATIAL], after[MAX_SPATIAL];
} window_t;

/* Reads a list of `count` values, each `least` if it is not given. */
void window_read_list(onnx_node_t *n, const char *name, int count, int64_t least, int64_t most,
                      int64_t *out);

/* Reads the strides, dilations and pads of w->count axes. */
void window_read_spacing(onnx_node_t *n, window_t *w);

/* Reads the window of a convolution, whose kernel is that of `weights`, or of a pool. */
bool window_read(onnx_node_t *n, const ged_value_t *x, const ged_value_t *weights, window_t *w);

/* The elements from a window's first to its last. */
int64_t window_reach(const window_t *w, int i);

void window_share_padding(onnx_node_t *n, window_t *w, int i, ged_dim_t total);

void window_auto_pad(onnx_node_t *n, window_t *w);

ged_value_t *window_emit(onnx_node_t *n, ged_opcode_t op, ged_value_t *const *inputs,
                         const window_t *w, ged_attr_t last);

int64_t window_groups(onnx_node_t *n);

/* The convolution that the node's attributes describe. `bias` may be NULL. */
ged_value_t *window_convolve(onnx_node_t *n, ged_value_t *x, ged_value_t *weights,
                             ged_value_t *bias);

/* With ceil_mode, pads the end so that a last, partial window counts if it starts before the end
 * of the input. */
window_t window_round_up(onnx_node_t *n, window_t w);

/* How many elements of each window of a pool's result `y` lie within the input, or also within its
 * padding. It broadcasts to y, and has its dtype. */
ged_value_t *window_counts(onnx_node_t *n, const window_t *w, const ged_value_t *y, bool padded);
