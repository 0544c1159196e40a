/* Sets of bytes at regular strides, so that interleaved slices are not taken to overlap. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_RANK = 8 };

/* Runs of `run` bytes, repeated along axes that are sorted by stride. Empty if `span` is 0. */
typedef struct {
  const char *start;
  size_t span, run;
  int rank;
  struct {
    size_t count, stride;
  } axes[MAX_RANK];
} region_t;

region_t cann_range(const void *start, size_t size);

/* Strides count items. `repeats` tells whether two items may share bytes. */
region_t cann_region(const void *start, size_t item, int rank, const int64_t *dims,
                     const int64_t *strides, bool *repeats);

bool cann_regions_overlap(const region_t *a, const region_t *b);
bool cann_region_covers(const region_t *outer, const region_t *inner); /* May err towards no. */

/* Fills the region as if it began at `bytes`. */
void cann_region_fill(const region_t *region, char *bytes, int value);
