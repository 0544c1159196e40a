/* The CPU kernels of Gather, GatherElements, GatherND, ScatterElements and ScatterND.
 *
 * All five are one walk over the selected elements: a gather's result, or a scatter's updates.
 * An element's offset in the data is the sum of two terms, one from the loop nest and one from
 * its tuple of indices. An index out of range fails the run. */
#include "core/ir/data_checks.h"
#include "runtime/host/kernels/number.h"
#include "runtime/host/kernels/tiles.h"

enum { SELECTED, DATA, INDICES }; /* The nest's tensors. */

typedef struct {
  ged_nest_t nest, rows; /* `rows` leaves out the innermost loop. Strides are in bytes. */
  size_t selected, data; /* Operands. */
  ged_dtype_t dtype, index_dtype;
  int first_axis, tuple_length; /* The axes of the data that a tuple indexes. */
  int64_t tuple_stride;         /* In elements. */
  int64_t extents[GED_MAX_RANK], strides[GED_MAX_RANK];
  bool scatters;
  ged_scatter_t reduction;
  const ged_simd_t *simd;
} walk_t;

static ged_status_t follow(const walk_t *walk, const char *tuple, char **data) {
  for (int i = 0; i < walk->tuple_length; i++) {
    int axis = walk->first_axis + i;
    int64_t index = ged_get_int(walk->index_dtype, tuple, i * walk->tuple_stride);
    int64_t extent = walk->extents[axis];
    if (index < -extent || index >= extent) return ged_bad_index(index, axis, extent);
    *data += (index < 0 ? index + extent : index) * walk->strides[axis];
  }
  return GED_OK;
}

static void transfer(const walk_t *walk, ged_tile_view_t selected, ged_tile_view_t data,
                     int64_t count) {
  static const ged_opcode_t combiners[] = {[GED_SCATTER_ADD] = GED_OP_ADD,
                                           [GED_SCATTER_MUL] = GED_OP_MUL,
                                           [GED_SCATTER_MAX] = GED_OP_MAX,
                                           [GED_SCATTER_MIN] = GED_OP_MIN};
  ged_dtype_t dtype = walk->dtype;
  if (walk->reduction == GED_SCATTER_ASSIGN) {
    ged_copy_tile(walk->scatters ? data : selected, walk->scatters ? selected : data, 1, count,
                  ged_dtype_size(dtype));
    return;
  }
  if (dtype == GED_F32 && selected.column_stride == sizeof(float) &&
      data.column_stride == sizeof(float)) {
    walk->simd->f32[combiners[walk->reduction]](count, data.base, data.base, selected.base,
                                                data.base);
    return;
  }
  for (int64_t i = 0; i < count; i++) {
    char *target = data.base + i * data.column_stride;
    ged_number_t update = ged_load(dtype, selected.base + i * selected.column_stride, 0);
    ged_store(dtype, target, 0,
              ged_combine(dtype, combiners[walk->reduction], ged_load(dtype, target, 0), update));
  }
}

static ged_status_t walk_row(const walk_t *walk, void *const *addresses, const ged_cursor_t *at) {
  const ged_nest_t *nest = &walk->nest;
  int64_t index_stride = nest->strides[INDICES][0];
  for (int64_t i = 0, run; i < nest->extents[0]; i += run) {
    run = index_stride ? 1 : ged_min(GED_POLL_WORK, nest->extents[0] - i); /* They share a tuple. */
    if (ged_must_stop(run)) break;
    ged_tile_view_t selected = {addresses[walk->selected], nest->strides[SELECTED][0]};
    ged_tile_view_t data = {addresses[walk->data], nest->strides[DATA][0]};
    selected.base += at->offsets[SELECTED] + i * selected.column_stride;
    GED_TRY(
        follow(walk, (char *)addresses[1] + at->offsets[INDICES] + i * index_stride, &data.base));
    data.base += at->offsets[DATA] + i * data.column_stride;
    transfer(walk, selected, data, run);
  }
  return GED_OK;
}

static ged_status_t run_walk(const void *state, const ged_phase_thread_t *thread) {
  const walk_t *walk = state;
  ged_range_t range = ged_thread_range(thread, ged_nest_size(&walk->rows));
  ged_cursor_t at;
  ged_cursor_seek(&walk->rows, range.first, &at);
  for (int64_t i = range.first; i < range.end && !ged_must_stop(1);
       i++, ged_cursor_next(&walk->rows, &at))
    GED_TRY(walk_row(walk, thread->addresses, &at));
  return GED_OK;
}

static void take_axes(ged_layout_t *to, int to_axis, const ged_layout_t *from, int from_axis,
                      int count) {
  memcpy(to->strides + to_axis, from->strides + from_axis, (size_t)count * sizeof(int64_t));
}

/* Says how the data and the indices move along each axis of the selection. */
static void align_axes(walk_t *walk, const ged_kernel_t *kernel, ged_layout_t *tensors) {
  const ged_operation_t *operation = kernel->operations;
  const ged_tensor_t *index_tensor = &kernel->operands[1];
  int data_rank = kernel->operands[0].type.rank, index_rank = index_tensor->type.rank;
  ged_layout_t data = ged_byte_strides(&kernel->operands[walk->data], data_rank);
  ged_layout_t indices = ged_byte_strides(index_tensor, index_rank);
  memcpy(walk->strides, data.strides, sizeof walk->strides);
  int axis = operation->op == GED_OP_SCATTER_ND
                 ? 0
                 : (int)operation->attrs[walk->scatters ? GED_SCATTER_AXIS : 0].ints[0];
  walk->first_axis = axis;
  walk->tuple_length = 1;
  if (operation->op == GED_OP_GATHER) {
    take_axes(&tensors[DATA], 0, &data, 0, axis);
    take_axes(&tensors[INDICES], axis, &indices, 0, index_rank);
    take_axes(&tensors[DATA], axis + index_rank, &data, axis + 1, data_rank - axis - 1);
  } else if (operation->op == GED_OP_GATHER_ELEMENTS || operation->op == GED_OP_SCATTER_ELEMENTS) {
    tensors[INDICES] = indices;
    tensors[DATA] = data;
    tensors[DATA].strides[axis] = 0;
  } else {
    walk->tuple_length = (int)index_tensor->type.dims[index_rank - 1];
    walk->tuple_stride = index_tensor->strides[index_rank - 1];
    int rest = axis + walk->tuple_length;
    take_axes(&tensors[DATA], 0, &data, 0, axis);
    take_axes(&tensors[INDICES], 0, &indices, 0, index_rank - 1);
    take_axes(&tensors[DATA], index_rank - 1, &data, rest, data_rank - rest);
  }
}

static void add_walk(ged_kernel_builder_t *builder, walk_t settings) {
  const ged_kernel_t *kernel = builder->kernel;
  const ged_tensor_t *selected = &kernel->operands[settings.selected];
  if (ged_type_elements(&selected->type) == 0) return;
  walk_t *walk = ged_arena_copy(builder->arena, &settings, sizeof settings);
  walk->simd = builder->simd;
  walk->dtype = selected->type.dtype;
  walk->index_dtype = kernel->operands[1].type.dtype;
  memcpy(walk->extents, kernel->operands[0].type.dims, sizeof walk->extents);
  /* A scatter goes in row-major order on one thread, so that of equal indices the last wins. */
  ged_layout_t tensors[3] = {ged_byte_strides(selected, selected->type.rank)};
  align_axes(walk, kernel, tensors);
  walk->nest = walk->scatters ? ged_nest_row_major(builder->arena, &selected->type, tensors, 3)
                              : ged_nest(builder->arena, &selected->type, tensors, 3);
  walk->rows = ged_nest_outer(builder->arena, &walk->nest, 1);
  ged_add_phase(builder, run_walk, walk, walk->scatters ? 0 : ged_nest_size(&walk->nest), 0);
}

ged_status_t ged_prepare_gather(ged_kernel_builder_t *builder) {
  add_walk(builder, (walk_t){.data = 0, .selected = 2});
  return GED_OK;
}

ged_status_t ged_prepare_scatter(ged_kernel_builder_t *builder) {
  ged_scatter_t reduction = builder->kernel->operations->attrs[GED_SCATTER_REDUCTION].ints[0];
  ged_add_whole_copy(builder, 0);
  add_walk(builder, (walk_t){.selected = 2, .data = 3, .scatters = true, .reduction = reduction});
  return GED_OK;
}
