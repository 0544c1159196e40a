#include "runtime/host/kernels/nest.h"

static ged_nest_t empty_nest(ged_arena_t *arena, int tensor_count) {
  ged_nest_t nest = {.tensor_count = tensor_count};
  nest.strides = ged_arena_alloc(arena, (size_t)tensor_count * sizeof *nest.strides);
  for (int loop = 0; loop < GED_MAX_RANK; loop++) nest.extents[loop] = 1;
  return nest;
}

static bool continues(const ged_nest_t *nest, const ged_layout_t *tensors, int axis) {
  int last = nest->depth - 1;
  for (int t = 0; t < nest->tensor_count; t++)
    if (tensors[t].strides[axis] != nest->strides[t][last] * nest->extents[last]) return false;
  return true;
}

static ged_nest_t nest_along(const ged_layout_t *guide, ged_arena_t *arena, const ged_type_t *space,
                             const ged_layout_t *tensors, int tensor_count) {
  ged_nest_t nest = empty_nest(arena, tensor_count);
  int order[GED_MAX_RANK];
  ged_layout_order(NULL, space, guide, order);
  for (int i = space->rank - 1; i >= 0; i--) {
    int axis = order[i];
    if (space->dims[axis] == 1) continue;
    if (nest.depth == 0 || !continues(&nest, tensors, axis)) {
      for (int t = 0; t < tensor_count; t++) nest.strides[t][nest.depth] = tensors[t].strides[axis];
      nest.depth++;
    }
    nest.extents[nest.depth - 1] *= space->dims[axis];
  }
  return nest;
}

ged_nest_t ged_nest(ged_arena_t *arena, const ged_type_t *space, const ged_layout_t *tensors,
                    int tensor_count) {
  return nest_along(tensors, arena, space, tensors, tensor_count);
}

ged_nest_t ged_nest_row_major(ged_arena_t *arena, const ged_type_t *space,
                              const ged_layout_t *tensors, int tensor_count) {
  ged_layout_t row_major = ged_layout_row_major(NULL, space);
  return nest_along(&row_major, arena, space, tensors, tensor_count);
}

ged_nest_t ged_nest_outer(ged_arena_t *arena, const ged_nest_t *nest, int first) {
  ged_nest_t outer = empty_nest(arena, nest->tensor_count);
  for (int loop = first; loop < nest->depth; loop++, outer.depth++) {
    outer.extents[outer.depth] = nest->extents[loop];
    for (int t = 0; t < nest->tensor_count; t++)
      outer.strides[t][outer.depth] = nest->strides[t][loop];
  }
  return outer;
}

static void swap(int64_t *a, int64_t *b) {
  int64_t held = *a;
  *a = *b;
  *b = held;
}

void ged_nest_swap(ged_nest_t *nest, int a, int b) {
  swap(&nest->extents[a], &nest->extents[b]);
  for (int t = 0; t < nest->tensor_count; t++) swap(&nest->strides[t][a], &nest->strides[t][b]);
}

int64_t ged_nest_size(const ged_nest_t *nest) {
  int64_t size = 1;
  for (int loop = 0; loop < nest->depth; loop++) size *= nest->extents[loop];
  return size;
}

void ged_cursor_seek(const ged_nest_t *nest, int64_t position, ged_cursor_t *cursor) {
  for (int t = 0; t < nest->tensor_count; t++) cursor->offsets[t] = 0;
  cursor->index[0] = cursor->index[1] = 0;
  for (int loop = 0; loop < nest->depth; loop++) {
    cursor->index[loop] = position % nest->extents[loop];
    position /= nest->extents[loop];
    for (int t = 0; t < nest->tensor_count; t++)
      cursor->offsets[t] += cursor->index[loop] * nest->strides[t][loop];
  }
}

ged_layout_t ged_byte_strides(const ged_tensor_t *tensor, int rank) {
  ged_layout_t layout = ged_tensor_layout(tensor);
  layout = ged_layout_broadcast(&tensor->type, &layout, rank);
  for (int axis = 0; axis < rank; axis++)
    layout.strides[axis] *= (int64_t)ged_dtype_size(tensor->type.dtype);
  return layout;
}
