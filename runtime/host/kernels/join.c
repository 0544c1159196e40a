/* The CPU kernels of Concat and Pad. Each is one phase of strided copies (tiles.h) into regions
 * of the output; the padding is a broadcast copy of the fill value. */
#include "runtime/host/kernels/tiles.h"

ged_status_t ged_prepare_concat(ged_kernel_builder_t *builder) {
  const ged_kernel_t *kernel = builder->kernel;
  int64_t axis = kernel->operations->attrs[0].ints[0], offset = 0;
  ged_copy_t *copies = GED_NEW(builder->arena, ged_copy_t, kernel->input_count);
  size_t count = 0;
  for (size_t i = 0; i < kernel->input_count; i++) {
    const ged_type_t *part = &kernel->operands[i].type;
    if (part->dims[axis] > 0) copies[count++] = ged_copy(builder, part, i, offset);
    offset += part->dims[axis] * ged_first_output(kernel)->strides[axis];
  }
  ged_add_copies(builder, copies, count);
  return GED_OK;
}

/* Each axis adds two slabs of filling, which span the padding of later axes but not of earlier. */
ged_status_t ged_prepare_pad(ged_kernel_builder_t *builder) {
  const ged_tensor_t *out = ged_first_output(builder->kernel);
  const ged_attr_t *attrs = builder->kernel->operations->attrs;
  ged_copy_t copies[2 * GED_MAX_RANK + 1];
  size_t count = 0;
  ged_type_t slab = out->type;
  int64_t offset = 0;
  for (int axis = 0; axis < slab.rank; axis++) {
    int64_t inside = builder->kernel->operands[0].type.dims[axis];
    slab.dims[axis] = attrs[GED_PAD_BEFORE].ints[axis];
    if (ged_type_elements(&slab)) copies[count++] = ged_copy(builder, &slab, 1, offset);
    offset += slab.dims[axis] * out->strides[axis];
    slab.dims[axis] = attrs[GED_PAD_AFTER].ints[axis];
    if (ged_type_elements(&slab))
      copies[count++] = ged_copy(builder, &slab, 1, offset + inside * out->strides[axis]);
    slab.dims[axis] = inside;
  }
  if (ged_type_elements(&slab)) copies[count++] = ged_copy(builder, &slab, 0, offset);
  ged_add_copies(builder, copies, count);
  return GED_OK;
}
