/* Divides a loop nest (nest.h) into two-dimensional tiles that fit the L1 cache, and copies
 * strided tensors tile by tile.
 *
 * A tile's columns and rows are the nest's two innermost loops. If one tensor is transposed
 * against another, the rows are chosen so that a tile uses the whole of every cache line that it
 * touches in both. Elementwise kernels compute on these tiles, and Concat, Pad and plain copies
 * are built from the copies below. */
#pragma once
#include "runtime/host/kernels/kernel.h"
#include "runtime/host/kernels/nest.h"

/* A tile in memory. Strides are in bytes. */
typedef struct {
  char *base;
  int64_t column_stride, row_stride;
} ged_tile_view_t;

typedef struct {
  ged_nest_t nest;  /* Over elements; loops 0 and 1 are the columns and the rows. */
  ged_nest_t tiles; /* Over tiles. */
  int64_t columns, rows;
} ged_tiling_t;

/* Divides the shape `space` into tiles of at most `capacity` elements. `tensors` has strides in
 * bytes; the first is written. */
ged_tiling_t ged_tiling(ged_arena_t *arena, const ged_type_t *space, const ged_layout_t *tensors,
                        int tensor_count, int64_t capacity);

/* The columns and rows of the tile at a cursor over `tiles`: those at the edges are smaller. */
static inline int64_t ged_tile_columns(const ged_tiling_t *tiling, const ged_cursor_t *at) {
  return ged_min(tiling->columns, tiling->nest.extents[0] - at->index[0] * tiling->columns);
}

static inline int64_t ged_tile_rows(const ged_tiling_t *tiling, const ged_cursor_t *at) {
  return ged_min(tiling->rows, tiling->nest.extents[1] - at->index[1] * tiling->rows);
}

/* The tile at a cursor in the nest's tensor number `tensor`, which starts at `base`. */
static inline ged_tile_view_t ged_tile_view(const ged_tiling_t *tiling, const ged_cursor_t *at,
                                            int tensor, void *base) {
  const int64_t *strides = tiling->nest.strides[tensor];
  return (ged_tile_view_t){(char *)base + at->offsets[tensor], strides[0], strides[1]};
}

/* Copies one tile. `size` is that of an element, in bytes. */
void ged_copy_tile(ged_tile_view_t to, ged_tile_view_t from, int64_t rows, int64_t columns,
                   size_t size);

/* A copy from one operand into part of another. */
typedef struct {
  ged_tiling_t tiling;
  size_t size;       /* Of an element, in bytes. */
  size_t from, to;   /* Indices of the kernel's operands. */
  int64_t to_offset; /* In bytes. */
} ged_copy_t;

/* Plans a copy of operand `from`, broadcast to `space`, to the first output from element `offset`.
 */
ged_copy_t ged_copy(const ged_kernel_builder_t *builder, const ged_type_t *space, size_t from,
                    int64_t offset);

/* Adds to the kernel one *phase*, a function that its threads run together (kernel.h). It does all
 * these copies, which must not overlap. */
void ged_add_copies(ged_kernel_builder_t *builder, const ged_copy_t *copies, size_t count);

/* Adds a phase that fills the first output from operand `from`, broadcast. */
void ged_add_whole_copy(ged_kernel_builder_t *builder, size_t from);
