#include "core/plan/blocks.h"

#include <inttypes.h>
#include <string.h>

static int axis_of(const Ged__V1__Split *split) { return (int)split->axis - 1; }

ged_status_t ged_split_check(const Ged__V1__SplitTensor *split, const ged_mesh_t *mesh,
                             int64_t elements) {
  unsigned seen = 0;
  for (size_t i = 0; i < split->n_splits; i++) {
    const Ged__V1__Split *cut = split->splits[i];
    if (cut->axis < GED__V1__MESH_AXIS__MESH_AXIS_TENSOR ||
        cut->axis > GED__V1__MESH_AXIS__MESH_AXIS_DATA || seen >> axis_of(cut) & 1)
      return ged_invalid("it is split along no axis of the mesh, or twice along one");
    seen |= 1U << axis_of(cut);
    int64_t ranks = mesh->sizes[axis_of(cut)];
    if (elements % ranks ||
        (elements && (!cut->outer || (uint64_t)(elements / ranks) % cut->outer)))
      return ged_invalid("%" PRId64 " elements are not %" PRIu64 " times a run for each of %" PRId64
                         " ranks",
                         elements, cut->outer, ranks);
    elements /= ranks;
  }
  return GED_OK;
}

ged_map_t ged_splits_by_name(Ged__V1__SplitTensor *const *splits, size_t count,
                             ged_arena_t *arena) {
  ged_map_t by_name = {0};
  for (size_t i = 0; i < count; i++) ged_map_put(&by_name, arena, splits[i]->name, splits[i]);
  return by_name;
}

unsigned ged_split_axes(const Ged__V1__SplitTensor *split) {
  unsigned axes = 0;
  for (size_t i = 0; split && i < split->n_splits; i++) axes |= 1U << axis_of(split->splits[i]);
  return axes;
}

ged_block_t ged_block_of(const Ged__V1__SplitTensor *split, const ged_mesh_t *mesh,
                         size_t whole_bytes, int64_t rank) {
  ged_block_t block = {whole_bytes};
  for (size_t i = 0; split && whole_bytes && i < split->n_splits; i++) {
    int axis = axis_of(split->splits[i]);
    if (mesh->sizes[axis] == 1) continue;
    ged_rank_group_t group = ged_mesh_group(mesh, 1U << axis);
    block.bytes /= (size_t)mesh->sizes[axis];
    block.splits[block.count].run = block.bytes / split->splits[i]->outer;
    block.splits[block.count].ranks = (size_t)mesh->sizes[axis];
    block.splits[block.count++].place = (size_t)ged_rank_group_position(&group, rank);
  }
  return block;
}

size_t ged_block_locate(const ged_block_t *block, size_t offset, size_t *out_whole_offset) {
  size_t length = block->bytes - offset;
  for (int i = block->count; i-- > 0;) {
    size_t run = block->splits[i].run, within = offset % run;
    if (run - within < length) length = run - within;
    offset = (offset - within) * block->splits[i].ranks + block->splits[i].place * run + within;
  }
  *out_whole_offset = offset;
  return length;
}

static void copy_runs(const ged_block_t *block, size_t offset, size_t bytes, const char *from,
                      char *to, bool packs) {
  for (size_t done = 0, at, length; done < bytes; done += length) {
    length = ged_block_locate(block, offset + done, &at);
    if (length > bytes - done) length = bytes - done;
    memcpy(to + (packs ? done : at), from + (packs ? at : done), length);
  }
}

void ged_block_pack(const ged_block_t *block, size_t offset, size_t bytes, const char *whole,
                    char *packed) {
  copy_runs(block, offset, bytes, whole, packed, true);
}

void ged_block_unpack(const ged_block_t *block, size_t offset, size_t bytes, const char *packed,
                      char *whole) {
  copy_runs(block, offset, bytes, packed, whole, false);
}
