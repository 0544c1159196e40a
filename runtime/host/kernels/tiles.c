#include "runtime/host/kernels/tiles.h"

#include <stdlib.h>

/* If a tensor crosses cache lines along the columns but not along another loop, makes that loop
 * the rows, so that a tile uses each line that it touches. */
static bool bring_transposed_loop_in(ged_nest_t *nest) {
  for (int t = 1; t < nest->tensor_count; t++) {
    if (llabs(nest->strides[t][0]) < 32) continue;
    for (int loop = 1; loop < nest->depth; loop++) {
      if (nest->strides[t][loop] == 0 || llabs(nest->strides[t][loop]) > 8) continue;
      ged_nest_swap(nest, 1, loop);
      return true;
    }
  }
  return false;
}

/* The size of the fewest even pieces of at most `most`, in whole vectors where there is a choice.
 */
static int64_t piece_size(int64_t extent, int64_t most) {
  if (extent <= most) return extent;
  int64_t size = ged_ceil_div(extent, ged_ceil_div(extent, most));
  return ged_min(most, ged_ceil_div(size, 64) * 64);
}

ged_tiling_t ged_tiling(ged_arena_t *arena, const ged_type_t *space, const ged_layout_t *tensors,
                        int tensor_count, int64_t capacity) {
  ged_tiling_t tiling = {.nest = ged_nest(arena, space, tensors, tensor_count)};
  ged_nest_t *nest = &tiling.nest;
  int64_t least_rows = bring_transposed_loop_in(nest) ? ged_min(16, nest->extents[1]) : 1;
  int64_t most_columns = capacity / least_rows;
  tiling.columns =
      piece_size(nest->extents[0], least_rows < 16 ? most_columns : ged_min(32, most_columns));
  tiling.rows = ged_min(nest->extents[1], capacity / tiling.columns);
  tiling.tiles = ged_nest_outer(arena, nest, 0);
  for (int loop = 0; loop < 2; loop++) {
    int64_t size = loop == 0 ? tiling.columns : tiling.rows;
    tiling.tiles.extents[loop] = ged_ceil_div(nest->extents[loop], size);
    for (int t = 0; t < tensor_count; t++) tiling.tiles.strides[t][loop] *= size;
  }
  return tiling;
}

/* `size` is a constant at each call, so that an element moves in one instruction. */
static inline __attribute__((always_inline)) void copy_elements(ged_tile_view_t to,
                                                                ged_tile_view_t from, int64_t rows,
                                                                int64_t columns, size_t size) {
  for (int64_t row = 0; row < rows; row++) {
    char *out = to.base + row * to.row_stride;
    const char *in = from.base + row * from.row_stride;
    if (from.column_stride == 0 && to.column_stride == (int64_t)size) {
      char element[8];
      memcpy(element, in, size);
#pragma omp simd
      for (int64_t i = 0; i < columns; i++) memcpy(out + i * (int64_t)size, element, size);
    } else {
#pragma GCC unroll 4
      for (int64_t i = 0; i < columns; i++)
        memcpy(out + i * to.column_stride, in + i * from.column_stride, size);
    }
  }
}

void ged_copy_tile(ged_tile_view_t to, ged_tile_view_t from, int64_t rows, int64_t columns,
                   size_t size) {
  if (to.column_stride == (int64_t)size && from.column_stride == (int64_t)size && columns > 4) {
    for (int64_t row = 0; row < rows; row++)
      memmove(to.base + row * to.row_stride, from.base + row * from.row_stride,
              (size_t)columns * size);
    return;
  }
  if (columns <= 4 && rows > columns) { /* Short rows: run down the columns instead. */
    ged_copy_tile((ged_tile_view_t){to.base, to.row_stride, to.column_stride},
                  (ged_tile_view_t){from.base, from.row_stride, from.column_stride}, columns, rows,
                  size);
    return;
  }
  switch (size) {
  case 1: copy_elements(to, from, rows, columns, 1); break;
  case 2: copy_elements(to, from, rows, columns, 2); break;
  case 4: copy_elements(to, from, rows, columns, 4); break;
  default: copy_elements(to, from, rows, columns, 8);
  }
}

ged_copy_t ged_copy(const ged_kernel_builder_t *builder, const ged_type_t *space, size_t from,
                    int64_t offset) {
  enum { CAPACITY = 2048 };
  const ged_kernel_t *kernel = builder->kernel;
  size_t size = ged_dtype_size(space->dtype);
  ged_layout_t tensors[] = {ged_byte_strides(ged_first_output(kernel), space->rank),
                            ged_byte_strides(&kernel->operands[from], space->rank)};
  return (ged_copy_t){ged_tiling(builder->arena, space, tensors, 2, CAPACITY), size, from,
                      kernel->input_count, offset * (int64_t)size};
}

typedef struct {
  const ged_copy_t *copies;
  size_t count;
} copies_t;

static ged_status_t run_copies(const void *state, const ged_phase_thread_t *thread) {
  const copies_t *list = state;
  for (const ged_copy_t *copy = list->copies; copy < list->copies + list->count; copy++) {
    const ged_tiling_t *tiling = &copy->tiling;
    char *to = (char *)thread->addresses[copy->to] + copy->to_offset;
    if (to == thread->addresses[copy->from]) continue; /* It was computed in place. */
    ged_range_t range = ged_thread_range(thread, ged_nest_size(&tiling->tiles));
    ged_cursor_t at;
    ged_cursor_seek(&tiling->tiles, range.first, &at);
    for (int64_t i = range.first; i < range.end && !ged_must_stop(tiling->rows * tiling->columns);
         i++, ged_cursor_next(&tiling->tiles, &at))
      ged_copy_tile(ged_tile_view(tiling, &at, 0, to),
                    ged_tile_view(tiling, &at, 1, thread->addresses[copy->from]),
                    ged_tile_rows(tiling, &at), ged_tile_columns(tiling, &at), copy->size);
  }
  return GED_OK;
}

void ged_add_copies(ged_kernel_builder_t *builder, const ged_copy_t *copies, size_t count) {
  copies_t *list = GED_NEW(builder->arena, copies_t, 1);
  *list = (copies_t){ged_arena_copy(builder->arena, copies, count * sizeof *copies), count};
  int64_t work = 0;
  for (size_t i = 0; i < count; i++) work += ged_nest_size(&copies[i].tiling.nest);
  ged_add_phase(builder, run_copies, list, work, 0);
}

void ged_add_whole_copy(ged_kernel_builder_t *builder, size_t from) {
  ged_copy_t copy = ged_copy(builder, &ged_first_output(builder->kernel)->type, from, 0);
  ged_add_copies(builder, &copy, 1);
}
