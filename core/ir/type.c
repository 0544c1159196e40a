#include "core/ir/type.h"

#include <inttypes.h>
#include <stdlib.h>

ged_status_t ged_type_make(int64_t dtype, const int64_t *dims, size_t rank, ged_type_t *out) {
  if (!ged_dtype_valid(dtype))
    return ged_error(GED_UNIMPLEMENTED, "element type %" PRId64 " is not supported", dtype);
  if (rank > GED_MAX_RANK)
    return ged_error(GED_UNIMPLEMENTED, "rank %zu is past the limit of %d", rank, GED_MAX_RANK);
  *out = (ged_type_t){.dtype = (ged_dtype_t)dtype, .rank = (int)rank};
  for (size_t axis = 0; axis < rank; axis++) {
    if (dims[axis] < 0) return ged_invalid("axis %zu has extent %" PRId64, axis, dims[axis]);
    out->dims[axis] = dims[axis];
  }
  return ged_type_check(out);
}

ged_status_t ged_type_check(const ged_type_t *type) {
  ged_dim_t bytes = (ged_dim_t)ged_dtype_size(type->dtype);
  for (int axis = 0; axis < type->rank; axis++) {
    ged_dim_t dim = type->dims[axis];
    if (!ged_dim_known(dim)) continue;
    if (dim < 0) return ged_invalid("%s has a negative extent", GED_TYPE_TEXT(type));
    /* An empty axis hides nothing: the strides of the others must not overflow either. */
    if (dim > 0) bytes = ged_dim_mul(NULL, bytes, dim);
  }
  if (bytes <= GED_MAX_TENSOR_BYTES) return GED_OK;
  return ged_invalid("the size of %s overflows the limit of %" PRId64 " bytes", GED_TYPE_TEXT(type),
                     GED_MAX_TENSOR_BYTES);
}

bool ged_type_known(const ged_type_t *type) {
  for (int axis = 0; axis < type->rank; axis++)
    if (!ged_dim_known(type->dims[axis])) return false;
  return true;
}

bool ged_same_shape(const ged_type_t *a, const ged_type_t *b) {
  return a->rank == b->rank && memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) == 0;
}

bool ged_same_type(const ged_type_t *a, const ged_type_t *b) {
  return a->dtype == b->dtype && ged_same_shape(a, b);
}

int64_t ged_type_span(const ged_type_t *type, int from_axis, int to_axis) {
  int64_t product = 1;
  bool known = true;
  for (int axis = from_axis; axis < to_axis; axis++) {
    if (ged_dim_known(type->dims[axis]))
      product *= type->dims[axis];
    else
      known = false;
  }
  return known || product == 0 ? product : GED_MAX_TENSOR_BYTES;
}

int64_t ged_type_elements(const ged_type_t *type) { return ged_type_span(type, 0, type->rank); }

int64_t ged_type_bytes(const ged_type_t *type) {
  return ged_type_elements(type) * (int64_t)ged_dtype_size(type->dtype);
}

ged_dim_t ged_type_count(ged_dim_table_t *dims, const ged_type_t *type) {
  return ged_dim_product(dims, type->dims, type->rank);
}

int64_t ged_type_guess(ged_dim_table_t *dims, const ged_type_t *type) {
  int64_t guess = llabs(ged_dim_guess(dims, ged_type_count(dims, type)));
  return guess < GED_MAX_TENSOR_BYTES ? guess : GED_MAX_TENSOR_BYTES;
}

ged_type_text_t ged_type_text(const ged_dim_table_t *table, const ged_type_t *type) {
  ged_type_text_t result = {{0}};
  FILE *out = fmemopen(result.text, sizeof result.text - 1, "w");
  if (!out) return result;
  fprintf(out, "%s[", ged_dtype_name(type->dtype));
  for (int axis = 0; axis < type->rank; axis++) {
    if (axis) fputc(',', out);
    ged_dim_print(out, table, type->dims[axis]);
  }
  fputc(']', out);
  fclose(out);
  return result;
}

ged_type_text_t ged_dim_text(const ged_dim_table_t *table, ged_dim_t dim) {
  ged_type_text_t result = {{0}};
  FILE *out = fmemopen(result.text, sizeof result.text - 1, "w");
  if (!out) return result;
  ged_dim_print(out, table, dim);
  fclose(out);
  return result;
}

ged_layout_t ged_layout_ordered(ged_dim_table_t *dims, const ged_type_t *type, const int *order) {
  ged_layout_t layout = {0};
  ged_dim_t stride = 1;
  for (int i = type->rank - 1; i >= 0; i--) {
    layout.strides[order[i]] = stride;
    if (i > 0 && ged_may_exceed_one(type->dims[order[i]]))
      stride = ged_dim_mul(dims, stride, type->dims[order[i]]);
  }
  return layout;
}

ged_layout_t ged_layout_row_major(ged_dim_table_t *dims, const ged_type_t *type) {
  int order[GED_MAX_RANK];
  for (int i = 0; i < GED_MAX_RANK; i++) order[i] = i;
  return ged_layout_ordered(dims, type, order);
}

ged_layout_t ged_layout_channels_last(ged_dim_table_t *dims, const ged_type_t *type) {
  int order[GED_MAX_RANK] = {0};
  for (int i = 1; i < type->rank; i++) order[i] = i + 1 < type->rank ? i + 1 : 1;
  return ged_layout_ordered(dims, type, order);
}

void ged_layout_order(ged_dim_table_t *dims, const ged_type_t *type, const ged_layout_t *layout,
                      int *order) {
  int64_t steps[GED_MAX_RANK];
  for (int axis = 0; axis < type->rank; axis++) {
    steps[axis] = llabs(ged_dim_guess(dims, layout->strides[axis]));
    int at = axis;
    for (; at > 0 && steps[order[at - 1]] < steps[axis]; at--) order[at] = order[at - 1];
    order[at] = axis;
  }
}

bool ged_same_strides(const ged_type_t *type, const ged_layout_t *a, const ged_layout_t *b) {
  for (int axis = 0; axis < type->rank; axis++)
    if (ged_may_exceed_one(type->dims[axis]) && a->strides[axis] != b->strides[axis]) return false;
  return true;
}

bool ged_is_row_major(ged_dim_table_t *dims, const ged_type_t *type, const ged_layout_t *layout) {
  ged_layout_t row_major = ged_layout_row_major(dims, type);
  return ged_same_strides(type, layout, &row_major);
}

bool ged_is_dense(ged_dim_table_t *dims, const ged_type_t *type, const ged_layout_t *layout) {
  int order[GED_MAX_RANK];
  ged_layout_order(dims, type, layout, order);
  ged_layout_t dense = ged_layout_ordered(dims, type, order);
  return ged_same_strides(type, layout, &dense);
}

ged_layout_t ged_layout_broadcast(const ged_type_t *type, const ged_layout_t *layout, int rank) {
  ged_layout_t wide = {.offset = layout->offset};
  for (int axis = 0; axis < type->rank; axis++)
    if (type->dims[axis] != 1) wide.strides[rank - type->rank + axis] = layout->strides[axis];
  return wide;
}
