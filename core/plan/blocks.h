/* Where a rank's block of a split variable or weight lies in the whole tensor.
 *
 * Axes of the device mesh (core/ir/mesh.h) divide such a tensor one after another, as the plan's
 * SplitTensor says. A rank's *block* is what is left for it, in row-major order. In the whole
 * tensor it is a series of *runs* of consecutive bytes: one for a block of rows, and one in each
 * row for a block of columns. */
#pragma once
#include "core/base/map.h"
#include "core/ir/mesh.h"
#include "ged/v1/plan.pb-c.h"

typedef struct {
  size_t bytes;
  int count;
  struct {
    size_t run, ranks, place; /* Of every `ranks` runs of that many bytes, it keeps one. */
  } splits[GED_MESH_AXES];
} ged_block_t;

/* Refuses splits that do not divide a tensor of that many elements evenly. */
GED_MUST_USE ged_status_t ged_split_check(const Ged__V1__SplitTensor *split, const ged_mesh_t *mesh,
                                          int64_t elements);

/* A map from each name to its Ged__V1__SplitTensor. */
ged_map_t ged_splits_by_name(Ged__V1__SplitTensor *const *splits, size_t count, ged_arena_t *arena);

/* Below, `split` has been checked. It is NULL for a tensor that is not split, whose block is all of
 * it. */

/* The set of axes that divide the tensor. */
unsigned ged_split_axes(const Ged__V1__SplitTensor *split);

/* `rank` counts within its stage. */
ged_block_t ged_block_of(const Ged__V1__SplitTensor *split, const ged_mesh_t *mesh,
                         size_t whole_bytes, int64_t rank);

/* Finds the block's byte at `offset` in the whole tensor. Returns how many of the block's bytes
 * from there on lie together. */
size_t ged_block_locate(const ged_block_t *block, size_t offset, size_t *out_whole_offset);

/* These copy `bytes` of the block, from `offset` on, between the whole tensor and `packed`, where
 * they lie end to end. */
void ged_block_pack(const ged_block_t *block, size_t offset, size_t bytes, const char *whole,
                    char *packed);
void ged_block_unpack(const ged_block_t *block, size_t offset, size_t bytes, const char *packed,
                      char *whole);
