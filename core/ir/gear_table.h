/* A graph's gears: the fixed list of input shapes that it is compiled for (elsewhere called shape
 * buckets). Build options give the table, or a graph brings its own; see core/ir/gears.h. */
#pragma once
#include <stdint.h>

#include "core/base/arena.h"

enum { GED_MIN_GEARS = 2, GED_MAX_GEARS = 100 };

/* The numbers are those of GE's mbatch_dynamic_type. */
typedef enum { GED_GEARS_NONE, GED_GEARS_BATCH, GED_GEARS_IMAGE, GED_GEARS_DIMS } ged_gear_kind_t;

typedef struct {
  ged_gear_kind_t kind;
  size_t count, width;
  const int64_t *values; /* A row of `width` for each gear. */
} ged_gear_table_t;

/* A gear as its option lists it: "1,128". */
const char *ged_gear_text(const ged_gear_table_t *gears, size_t gear, ged_arena_t *arena);
