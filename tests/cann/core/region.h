/* The set of bytes that a strided tensor covers, and whether two such sets overlap.
 *
 * With it, the test double of CANN (tests/cann/README.md) finds races and outputs that alias an
 * input. Comparing the ranges from first to last byte would not do: two interleaved slices, such as
 * the even and the odd columns of a matrix, span the same range and share no byte. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_RANK = 8 };

/* `run` contiguous bytes, repeated along axes that are sorted by their stride in bytes. `span` is
 * the distance from `start` to the end of the last byte, and 0 for an empty region. */
typedef struct {
  const char *start;
  size_t span, run;
  int rank;
  struct {
    size_t count, stride;
  } axes[MAX_RANK];
} region_t;

region_t cann_range(const void *start, size_t size);

/* The region of a tensor whose elements have `item` bytes, and whose strides count elements. Sets
 * `*repeats` to whether two elements may share bytes. */
region_t cann_region(const void *start, size_t item, int rank, const int64_t *dims,
                     const int64_t *strides, bool *repeats);

bool cann_regions_overlap(const region_t *a, const region_t *b);
bool cann_region_covers(const region_t *outer, const region_t *inner); /* May err towards no. */

/* Fills the region as if it began at `bytes`. */
void cann_region_fill(const region_t *region, char *bytes, int value);
