#include "core/ir/mesh.h"

#include <string.h>

int64_t ged_mesh_size(const ged_mesh_t *mesh, unsigned axes) {
  int64_t size = 1;
  for (int axis = 0; axis < GED_MESH_AXES; axis++)
    if (axes >> axis & 1) size *= mesh->sizes[axis];
  return size;
}

static int64_t stride_of(const ged_mesh_t *mesh, int axis) {
  return ged_mesh_size(mesh, (1U << axis) - 1);
}

ged_rank_group_t ged_mesh_group(const ged_mesh_t *mesh, unsigned axes) {
  ged_rank_group_t group = {0};
  if (ged_mesh_size(mesh, axes) == ged_mesh_size(mesh, GED_ALL_AXES)) return group;
  group.factors[0].stride = group.factors[0].size = 1;
  for (int64_t axis = 0, end = 0; axis < GED_MESH_AXES; axis++) {
    if (!(axes >> axis & 1) || mesh->sizes[axis] == 1) continue;
    int64_t stride = stride_of(mesh, (int)axis);
    if (stride != end) group.factors[group.count++].stride = stride;
    end = stride * mesh->sizes[axis];
    group.factors[group.count - 1].size = end / group.factors[group.count - 1].stride;
  }
  if (!group.count) group.count = 1;
  return group;
}

unsigned ged_rank_group_axes(const ged_mesh_t *mesh, const ged_rank_group_t *group) {
  unsigned axes = 0;
  for (int axis = 0; axis < GED_MESH_AXES; axis++)
    if (mesh->sizes[axis] > 1 && ged_rank_group_position(group, stride_of(mesh, axis)))
      axes |= 1U << axis;
  return axes;
}

ged_rows_t ged_mesh_fed_rows(const ged_mesh_t *mesh, int64_t extent, int64_t rank) {
  int64_t run = mesh->sizes[GED_AXIS_EXPERT];
  ged_rows_t runs = ged_shared_rows(NULL, extent / run, mesh->sizes[GED_AXIS_DATA],
                                    rank / stride_of(mesh, GED_AXIS_DATA));
  return (ged_rows_t){runs.first * run, runs.end * run};
}

int64_t ged_rank_group_size(const ged_rank_group_t *group, int64_t ranks) {
  int64_t size = group->count ? 1 : ranks;
  for (int i = 0; i < group->count; i++) size *= group->factors[i].size;
  return size;
}

int64_t ged_rank_group_position(const ged_rank_group_t *group, int64_t rank) {
  int64_t position = group->count ? 0 : rank;
  for (int i = group->count; i-- > 0;)
    position = position * group->factors[i].size +
               rank / group->factors[i].stride % group->factors[i].size;
  return position;
}

int64_t ged_rank_group_member(const ged_rank_group_t *group, int64_t rank, int64_t position) {
  if (!group->count) return position;
  for (int i = 0; i < group->count; i++) {
    int64_t stride = group->factors[i].stride, size = group->factors[i].size;
    rank += (position % size - rank / stride % size) * stride;
    position /= size;
  }
  return rank;
}

bool ged_rank_group_fits(const ged_rank_group_t *group, int64_t ranks) {
  int last = group->count - 1;
  return last < 0 || ranks % (group->factors[last].stride * group->factors[last].size) == 0;
}

bool ged_rank_group_from_list(const int64_t *ranks, size_t count, ged_rank_group_t *out) {
  *out = (ged_rank_group_t){0};
  for (size_t i = 0; i < count; i++)
    if (ranks[i] < 0 || ranks[i] >= GED_MAX_RANKS) return false;
  int64_t end = 1;
  for (size_t span = 1, size; span < count; span *= size) {
    int64_t stride = ranks[span] - ranks[0];
    for (size = 2; size * span < count && ranks[size * span] - ranks[0] == (int64_t)size * stride;)
      size++;
    if (out->count == GED_MESH_AXES || stride < 1 || stride % end) return false;
    end = stride * (int64_t)size;
    out->factors[out->count].stride = stride;
    out->factors[out->count++].size = (int64_t)size;
  }
  bool matches = end <= GED_MAX_RANKS && ged_rank_group_size(out, 0) == (int64_t)count;
  for (size_t i = 0; matches && i < count; i++)
    matches = ged_rank_group_member(out, ranks[0], (int64_t)i) == ranks[i];
  return matches;
}

/* The least stride above `stride` at which a factor of any group starts or ends. */
static int64_t next_bound(const ged_rank_group_t *groups, size_t count, int64_t stride,
                          int64_t ranks) {
  int64_t next = ranks;
  for (const ged_rank_group_t *group = groups; group < groups + count; group++)
    for (int i = 0; i < group->count; i++) {
      int64_t start = group->factors[i].stride, end = start * group->factors[i].size;
      if (end > stride) next = ged_min(next, start > stride ? start : end);
    }
  return next;
}

bool ged_rank_groups_join(const ged_rank_group_t *groups, size_t count, int64_t ranks,
                          ged_rank_group_t *out) {
  *out = (ged_rank_group_t){1, {{1, 1}}};
  for (int64_t stride = 1, next; stride < ranks; stride = next) {
    next = next_bound(groups, count, stride, ranks);
    if (next % stride) return false;
    bool spanned = false;
    for (size_t i = 0; i < count; i++) spanned |= ged_rank_group_position(&groups[i], stride) != 0;
    if (!spanned) continue;
    int last = out->count - 1;
    if (out->factors[last].stride * out->factors[last].size != stride) {
      if (out->factors[last].size > 1) last = out->count++;
      if (last == GED_MESH_AXES) return false;
      out->factors[last].stride = stride;
    }
    out->factors[last].size = next / out->factors[last].stride;
  }
  return true;
}

bool ged_same_rank_group(const ged_rank_group_t *a, const ged_rank_group_t *b) {
  return a->count == b->count &&
         memcmp(a->factors, b->factors, (size_t)a->count * sizeof *a->factors) == 0;
}

ged_status_t ged_rank_group_check(const ged_attr_t *attr) {
  bool valid = attr->count % 2 == 0 && attr->count <= 2 * GED_MESH_AXES;
  for (int64_t i = 0, end = 1; valid && i < attr->count; i += 2) {
    int64_t stride = attr->ints[i], size = attr->ints[i + 1];
    valid = stride > 0 && stride % end == 0 && size > 0 && size <= GED_MAX_RANKS / stride;
    if (valid) end = stride * size;
  }
  return valid ? GED_OK : ged_invalid("its group is no pattern of strides and sizes");
}

ged_rank_group_t ged_rank_group_of(ged_opcode_t op, const ged_attr_t *attrs) {
  ged_rank_group_t group = {0};
  if (!ged_op_has_group(op)) return group;
  const ged_attr_t *attr = &attrs[ged_op_attr_count(op) - 1];
  group.count = attr->count / 2;
  if (attr->count) memcpy(group.factors, attr->ints, (size_t)attr->count * sizeof *attr->ints);
  return group;
}
