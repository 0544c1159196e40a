#include "taskgen/emit/sizes.h"

typedef struct {
  ged_dim_t dim;
  uint32_t position;
} written_t;

static uint32_t position_of(const ged_size_writer_t *writer, ged_dim_t dim) {
  const written_t *written = ged_map_find(&writer->positions, &dim, sizeof dim);
  return written ? written->position : 0;
}

/* Its operands have been written. */
static void append(ged_size_writer_t *writer, ged_dim_t dim) {
  const ged_dim_entry_t *entry = ged_dim_entry(writer->dims, dim);
  Ged__V1__Size size = GED__V1__SIZE__INIT;
  size.kind = entry ? (Ged__V1__SizeKind)entry->kind : GED__V1__SIZE_KIND__SIZE_KIND_CONSTANT;
  if (!entry || entry->kind == GED_DIM_SYMBOL) {
    size.value = entry ? entry->left : dim;
  } else {
    size.left = position_of(writer, entry->left);
    size.right = position_of(writer, entry->right);
  }
  GED_PUSH(writer->arena, &writer->sizes, ged_arena_copy(writer->arena, &size, sizeof size));
  written_t *written = GED_NEW(writer->scratch, written_t, 1);
  *written = (written_t){dim, (uint32_t)writer->sizes.size};
  *ged_map_slot(&writer->positions, writer->scratch, &written->dim, sizeof dim) = written;
}

uint32_t ged_write_size(ged_size_writer_t *writer, ged_dim_t dim) {
  GED_VEC(ged_dim_t) stack = {0};
  if (!position_of(writer, dim)) GED_PUSH(writer->scratch, &stack, dim);
  while (stack.size) {
    ged_dim_t top = stack.data[stack.size - 1];
    const ged_dim_entry_t *entry = ged_dim_entry(writer->dims, top);
    bool has_operands = entry && entry->kind != GED_DIM_SYMBOL;
    if (has_operands && !position_of(writer, entry->left)) {
      GED_PUSH(writer->scratch, &stack, entry->left);
    } else if (has_operands && !position_of(writer, entry->right)) {
      GED_PUSH(writer->scratch, &stack, entry->right);
    } else {
      append(writer, top);
      stack.size--;
    }
  }
  return position_of(writer, dim);
}

int64_t *ged_write_dims(ged_size_writer_t *writer, const ged_dim_t *dims, size_t count,
                        uint32_t **out_open, size_t *out_open_count) {
  int64_t *plain = ged_arena_copy(writer->arena, dims, count * sizeof *dims);
  for (size_t i = 0; i < count; i++) {
    if (ged_dim_known(dims[i]) || !ged_dim_entry(writer->dims, dims[i])) continue;
    if (*out_open_count == 0) *out_open = GED_NEW(writer->arena, uint32_t, count);
    *out_open_count = count;
    (*out_open)[i] = ged_write_size(writer, dims[i]);
    plain[i] = -1;
  }
  return plain;
}
