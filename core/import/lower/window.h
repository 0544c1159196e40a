/* The sliding window of a convolution or a pool: its kernel size, strides, dilations and padding.
 *
 * Each frontend spells these differently. It puts them into a window_lists_t, which window_make
 * checks against x, [N, C, spatial axes...], and turns into a window_t. Convolutions (here), pools
 * (pool.h) and their gradients (window_gradient.h) are lowered from that alone. Pads may be
 * symbolic, since "same" padding depends on the input's size. */
#pragma once
#include "core/import/lower/emit.h"

/* The most spatial axes, and the largest stride or dilation. MAX_STEP times any extent fits an
 * int64_t. */
enum { MAX_SPATIAL = 3, MAX_STEP = 1 << 17 };

/* ONNX's auto_pad: the listed pads, none, or "same" padding with any odd element at the end (UPPER)
 * or at the start (LOWER). */
typedef enum { PAD_EXPLICIT, PAD_VALID, PAD_SAME_UPPER, PAD_SAME_LOWER } auto_pad_t;

typedef struct {
  int count; /* Of spatial axes. */
  auto_pad_t auto_pad;
  const ged_dim_t *input; /* The extents of x's spatial axes. */
  int64_t kernel[MAX_SPATIAL], strides[MAX_SPATIAL], dilations[MAX_SPATIAL];
  ged_dim_t before[MAX_SPATIAL], after[MAX_SPATIAL];
  bool ceil_mode; /* Of a pool; see window_round_up. */
} window_t;

/* A window as a model gives it, unchecked. An empty list stands for its default. */
typedef struct {
  import_ints_t kernel_shape, strides, dilations;
  import_ints_t pads; /* Before each axis, and then after each. */
  auto_pad_t auto_pad;
} window_lists_t;

/* Checks and copies a list of `count` values, each `least` if the list is empty. */
void window_take_list(import_node_t *n, const char *name, import_ints_t list, int count,
                      int64_t least, int64_t most, int64_t *out);

/* Checks and copies the strides, dilations and pads of w->count axes. */
void window_take_spacing(import_node_t *n, const window_lists_t *lists, window_t *w);

/* The window over x of a convolution, whose kernel is that of `weights`, or of a pool if that is
 * NULL. False after an error. */
bool window_make(import_node_t *n, const window_lists_t *lists, const ged_value_t *x,
                 const ged_value_t *weights, window_t *w);

/* Returns a convolution's number of groups if it is in range, and else 1 with an error. */
static inline int64_t window_check_groups(import_node_t *n, int64_t groups) {
  return import_check_range(n, "group", groups, 1, INT32_MAX) ? groups : 1;
}

/* How many elements of the input a window spans along spatial axis i, with its dilation. */
int64_t window_reach(const window_t *w, int i);

/* Divides `total` elements of padding between the two ends of axis i, as auto_pad says. */
void window_share_padding(import_node_t *n, window_t *w, int i, ged_dim_t total);

/* Sets the pads that PAD_SAME_UPPER or PAD_SAME_LOWER stands for. */
void window_auto_pad(import_node_t *n, window_t *w);

/* A core op with the window's attributes, followed by `last`: its groups, kernel or filter. */
ged_value_t *window_emit(import_node_t *n, ged_opcode_t op, ged_value_t *const *inputs,
                         const window_t *w, ged_attr_t last);

/* The convolution of x with `weights`, plus `bias` unless that is NULL. */
ged_value_t *window_convolve(import_node_t *n, ged_value_t *x, ged_value_t *weights,
                             ged_value_t *bias, window_t w, int64_t groups);

/* With ceil_mode, pads the end so that a last, partial window counts if it starts before the end
 * of the input. */
window_t window_round_up(import_node_t *n, window_t w);

/* How many elements of each window of a pool's result `y` lie within the input, or, if `padded`,
 * within the input and its padding. The count broadcasts to y, and has its dtype. */
ged_value_t *window_counts(import_node_t *n, const window_t *w, const ged_value_t *y, bool padded);
