/* The sliding window of a convolution or a pool, in the form that CANN's operators take. For
 * convolutions.c and pools.c, which write those ops as calls of CANN, Ascend's software stack
 * (emit.h).
 *
 * ged's windows go over one axis or two, and those operators are used with two only. So these
 * helpers read an op's strides, dilations and padding as those of a plane, and view a tensor with
 * one spatial axis as an image of a single row. */
#pragma once
#include "runtime/ascend/ops/emit.h"

enum { NPU_PLANE = 2 };

typedef struct {
  int64_t strides[NPU_PLANE], dilations[NPU_PLANE], before[NPU_PLANE], after[NPU_PLANE];
} npu_window_t;

/* An operation's window. One over a single axis gets a leading axis of stride 1 and no padding. */
static inline npu_window_t npu_window(const ged_operation_t *operation) {
  npu_window_t window = {{1, 1}, {1, 1}};
  int count = operation->attrs[GED_WINDOW_STRIDES].count;
  for (int i = 0, at = NPU_PLANE - count; i < count; i++, at++) {
    window.strides[at] = operation->attrs[GED_WINDOW_STRIDES].ints[i];
    window.dilations[at] = operation->attrs[GED_WINDOW_DILATIONS].ints[i];
    window.before[at] = operation->attrs[GED_WINDOW_BEFORE].ints[i];
    window.after[at] = operation->attrs[GED_WINDOW_AFTER].ints[i];
  }
  return window;
}

/* An image or a filter of rank 3 as one of a single row, and back. */
static inline npu_value_t npu_as_plane(npu_script_t *s, npu_value_t x) {
  return x->type.rank == 3 ? npu_insert_axis(s, x, 2) : x;
}

static inline npu_value_t npu_from_plane(npu_script_t *s, npu_value_t x, int rank) {
  return rank == 3 ? npu_drop_axis(s, x, 2) : x;
}
