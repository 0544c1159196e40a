/* Loop nests for CPU kernels that walk several strided tensors together.
 *
 * A nest is made from a shape and each tensor's strides. Its loops are reordered and merged, so
 * that the innermost is as long as the layouts allow and can be given to a vectorised function.
 * A cursor is a position in the nest with each tensor's offset there. It can start anywhere,
 * which lets each thread take a range of positions, and then advances without division. */
#pragma once
#include "core/ir/kernel.h"

/* Room for a fusion group's operands, and the result of the op that leads it. */
enum { GED_NEST_TENSORS = GED_MAX_FUSED_OPERANDS + 1 };

/* Loop 0 is the innermost. Strides are in whatever unit the caller chooses. */
typedef struct {
  int depth, tensor_count;
  int64_t extents[GED_MAX_RANK];
  int64_t (*strides)[GED_MAX_RANK]; /* By tensor, then by loop. */
} ged_nest_t;

/* A position in a nest, and each tensor's offset there. */
typedef struct {
  int64_t index[GED_MAX_RANK];
  int64_t offsets[GED_NEST_TENSORS];
} ged_cursor_t;

/* Loops over `space`, given each tensor's strides along its axes. They are ordered as the first
 * tensor lies in memory, and merged wherever every tensor allows. Loops past the depth have extent
 * 1, so that the innermost two always exist. */
ged_nest_t ged_nest(ged_arena_t *arena, const ged_type_t *space, const ged_layout_t *tensors,
                    int tensor_count);

/* Like ged_nest, but the loops keep the order of the axes, with the last innermost. */
ged_nest_t ged_nest_row_major(ged_arena_t *arena, const ged_type_t *space,
                              const ged_layout_t *tensors, int tensor_count);

/* A nest of the loops from `first` outwards. */
ged_nest_t ged_nest_outer(ged_arena_t *arena, const ged_nest_t *nest, int first);

/* Exchanges two of the loops. */
void ged_nest_swap(ged_nest_t *nest, int a, int b);
/* The number of positions. */
int64_t ged_nest_size(const ged_nest_t *nest);

/* Puts the cursor at a position, counted from 0. The nest must not be empty. */
void ged_cursor_seek(const ged_nest_t *nest, int64_t position, ged_cursor_t *cursor);

static inline void ged_cursor_next(const ged_nest_t *nest, ged_cursor_t *cursor) {
  for (int loop = 0; loop < nest->depth; loop++) {
    bool wraps = ++cursor->index[loop] == nest->extents[loop];
    int64_t moves = wraps ? 1 - nest->extents[loop] : 1;
    for (int t = 0; t < nest->tensor_count; t++)
      cursor->offsets[t] += moves * nest->strides[t][loop];
    if (!wraps) return;
    cursor->index[loop] = 0;
  }
}

/* A tensor's strides in bytes, broadcast to `rank` axes. */
ged_layout_t ged_byte_strides(const ged_tensor_t *tensor, int rank);
