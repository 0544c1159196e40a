#include "tests/cann/core/region.h"

#include <stdlib.h>
#include <string.h>

#include "tests/cann/core/state.h"

region_t cann_range(const void *start, size_t size) { return (region_t){start, size, size}; }

region_t cann_region(const void *start, size_t item, int rank, const int64_t *dims,
                     const int64_t *strides, bool *repeats) {
  region_t r = cann_range(start, item);
  bool placed[MAX_RANK] = {0};
  *repeats = false;
  for (int n = 0; n < rank; n++) {
    int next = -1;
    for (int i = 0; i < rank; i++)
      if (!placed[i] && (next < 0 || strides[i] < strides[next])) next = i;
    placed[next] = true;
    size_t count = dims[next], stride = strides[next] * item;
    if (!count) {
      *repeats = false;
      return cann_range(start, 0);
    }
    *repeats |= count > 1 && stride < r.span;
    if (count == 1 || !stride) continue;
    r.span += (count - 1) * stride;
    if (!r.rank && stride <= r.run) {
      r.run = r.span;
    } else {
      r.axes[r.rank].count = count;
      r.axes[r.rank++].stride = stride;
    }
  }
  return r;
}

static size_t count_runs(const region_t *r) {
  size_t count = 1;
  for (int i = 0; i < r->rank; i++) count *= r->axes[i].count;
  return count;
}

static size_t run_offset(const region_t *r, size_t index) {
  size_t offset = 0;
  for (int i = 0; i < r->rank; index /= r->axes[i++].count)
    offset += index % r->axes[i].count * r->axes[i].stride;
  return offset;
}

void cann_region_fill(const region_t *region, char *bytes, int value) {
  for (size_t i = count_runs(region); i--;)
    memset(bytes + run_offset(region, i), value, region->run);
}

bool cann_regions_overlap(const region_t *a, const region_t *b) {
  if ((uintptr_t)a->start > (uintptr_t)b->start) return cann_regions_overlap(b, a);
  size_t gap = (uintptr_t)b->start - (uintptr_t)a->start;
  if (gap >= a->span || !b->span) return false;
  if (gap < a->run) return true;
  char *marks = cann_alloc(a->span + b->span, 1);
  cann_region_fill(a, marks, 1);
  bool found = false;
  for (size_t i = count_runs(b); !found && i--;)
    found = memchr(marks + gap + run_offset(b, i), 1, b->run);
  free(marks);
  return found;
}

bool cann_region_covers(const region_t *outer, const region_t *inner) {
  if (!outer->rank)
    return outer->start <= inner->start && inner->start + inner->span <= outer->start + outer->span;
  return outer->start == inner->start && outer->run == inner->run && outer->rank == inner->rank &&
         !memcmp(outer->axes, inner->axes, outer->rank * sizeof *outer->axes);
}
