/* The device mesh, and the groups of ranks that collectives name.
 *
 * The ranks of one pipeline stage form a grid, the *mesh*, with one axis for each kind of
 * parallelism. Rank numbers run fastest along the tensor axis, whose ranks exchange most and so
 * should share a machine, and slowest along the data axis. Stages follow one another.
 *
 * A *rank group* says with whom a rank does a collective. It is a pattern that all ranks share:
 * with one *factor* of stride 2 and size 2, eight ranks form the groups {0, 2}, {1, 3}, {4, 6} and
 * {5, 7}. A rank's *position* counts within its own group. Below, `rank` is a rank's number within
 * its stage, and `ranks` how many the stage has. */
#pragma once
#include "core/ir/rows.h"

/* The numbers are those of the plan's MeshAxis, less one. */
typedef enum {
  GED_AXIS_TENSOR,  /* Its ranks divide each layer's weights. */
  GED_AXIS_CONTEXT, /* Its ranks divide each sequence. */
  GED_AXIS_EXPERT,  /* Its ranks divide the batch, and the experts of a mixture. */
  GED_AXIS_DATA,    /* Its ranks divide the batch or the image. */
  GED_MESH_AXES
} ged_mesh_axis_t;

/* Sets of axes have a bit for each. A variable's *replicas* lie along those of the second set that
 * do not split it, and the option `shard` divides it among them. */
enum {
  GED_ALL_AXES = (1 << GED_MESH_AXES) - 1,
  GED_REPLICA_AXES = GED_ALL_AXES & ~(1 << GED_AXIS_TENSOR),
};

typedef struct {
  int64_t sizes[GED_MESH_AXES]; /* Each is at least 1. */
} ged_mesh_t;

typedef struct {
  int count; /* Without a factor, the group is all ranks of the stage. */
  struct {
    int64_t stride, size;
  } factors[GED_MESH_AXES]; /* Each stride is a multiple of the last one times its size. */
} ged_rank_group_t;

/* The number of ranks along a set of axes. */
int64_t ged_mesh_size(const ged_mesh_t *mesh, unsigned axes);

/* The ranks that differ only along a set of axes. Equal sets of ranks give equal groups. */
ged_rank_group_t ged_mesh_group(const ged_mesh_t *mesh, unsigned axes);

/* The set of axes, of those longer than 1, along which a group of that mesh extends. */
unsigned ged_rank_group_axes(const ged_mesh_t *mesh, const ged_rank_group_t *group);

/* The rows that a rank is fed of an input that the data axis divides. They come in runs of one for
 * each rank of the expert axis, of which the rank's graph then takes its own. */
ged_rows_t ged_mesh_fed_rows(const ged_mesh_t *mesh, int64_t extent, int64_t rank);

int64_t ged_rank_group_size(const ged_rank_group_t *group, int64_t ranks);
int64_t ged_rank_group_position(const ged_rank_group_t *group, int64_t rank);

/* The rank at `position` in the group that `rank` is in. Ranks rise with their positions. */
int64_t ged_rank_group_member(const ged_rank_group_t *group, int64_t rank, int64_t position);

/* Whether the pattern divides that many ranks into whole groups. */
bool ged_rank_group_fits(const ged_rank_group_t *group, int64_t ranks);

/* Finds the pattern under which some ranks, in that order, are a group. False if there is none. */
bool ged_rank_group_from_list(const int64_t *ranks, size_t count, ged_rank_group_t *out);

/* The group of all ranks that some groups connect, directly or through one another. False unless
 * they all lie along the axes of one mesh. */
bool ged_rank_groups_join(const ged_rank_group_t *groups, size_t count, int64_t ranks,
                          ged_rank_group_t *out);

bool ged_same_rank_group(const ged_rank_group_t *a, const ged_rank_group_t *b);

/* A group as an op's attribute, which points into it: a stride and a size for each factor. */
static inline ged_attr_t ged_rank_group_attr(const ged_rank_group_t *group) {
  return GED_INTS((const int64_t *)group->factors, 2 * group->count);
}

/* Refuses an attribute that is no group. */
GED_MUST_USE ged_status_t ged_rank_group_check(const ged_attr_t *attr);

/* The group of a checked call. It is all ranks if the op names none. */
ged_rank_group_t ged_rank_group_of(ged_opcode_t op, const ged_attr_t *attrs);

/* The axes of a mesh along which that group extends. */
static inline unsigned ged_collective_axes(const ged_mesh_t *mesh, ged_opcode_t op,
                                           const ged_attr_t *attrs) {
  ged_rank_group_t group = ged_rank_group_of(op, attrs);
  return ged_rank_group_axes(mesh, &group);
}
