/* Splits a *problem*, one convolution, pooling or matmul for oneDNN (problem.h), into *tiles*,
 * which are smaller problems of one call each. A problem of ordinary size stays whole.
 *
 * There are two reasons to split. A call cannot be interrupted, so none may take much over a tenth
 * of a second. And oneDNN's direct convolution builds tables of 1 to 4 KB for each column of its
 * result, so a wide one is split into a few standard widths, whose generated code is then shared by
 * inputs of all lengths. */
#pragma once
#include "runtime/host/kernels/onednn/problem.h"

/* One loop of the problem's loop nest. */
typedef struct {
  int64_t extent, tile;   /* The loop's whole length, and its length in one tile. */
  int64_t efficient;      /* A tile shorter than this costs speed. */
  int of[GED_ROLE_COUNT]; /* Its axis in each tensor, or -1. */
  int spatial;            /* Its axis in the window, or -1. */
  bool vectorised;        /* Less than a vector takes as long as a whole one. */
  bool standard_widths;   /* What is left over is split to powers of two, apart from the padding. */
  int64_t first;          /* Where the next tile starts along this loop. */
} ged_tiled_axis_t;

typedef struct {
  const ged_problem_t *whole;
  ged_tiled_axis_t axes[GED_MAX_RANK + 1]; /* The first moves fastest. */
  int axis_count;
  bool done;
} ged_onednn_tiling_t;

typedef struct {
  ged_problem_t problem;
  int64_t offsets[GED_ROLE_COUNT]; /* Of its tensors within the whole ones, in bytes. */
} ged_problem_tile_t;

/* Chooses the tiles' sizes. `max_cost` bounds a tile's time, as the flops that a large matmul does
 * in it. */
void ged_tiling_init(ged_onednn_tiling_t *tiling, const ged_problem_t *whole, int threads,
                     double max_cost);

/* Whether each thread of a team had better take whole tiles, which are then split for one thread.
 * That holds for the many narrow tiles of a wide convolution, which are independent. */
bool ged_tiling_suits_team(const ged_onednn_tiling_t *for_one_thread, int threads);

/* Gives the next tile, or false after the last. Tiles are to be computed in this order, in which
 * those that read the same weights are neighbours, and one that accumulates follows the one that it
 * adds to. */
bool ged_tiling_next(ged_onednn_tiling_t *tiling, ged_problem_tile_t *out);
