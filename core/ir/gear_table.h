/* The table of a graph's gears.
 *
 * A *gear* is GraphEngine's word for a shape bucket: one of a fixed list of input sizes, for each
 * of which the graph is compiled apart. Batch sizes 1, 2 and 8 are three gears of one value each;
 * image sizes have two values each. The table comes from the build options, or from the graph
 * itself (gears.h). */
#pragma once
#include <stdint.h>

#include "core/base/arena.h"

enum { GED_MIN_GEARS = 2, GED_MAX_GEARS = 100 };

/* What a gear's values are: a batch size, an image's height and width, or any extents. The numbers
 * are those of GraphEngine's mbatch_dynamic_type. */
typedef enum { GED_GEARS_NONE, GED_GEARS_BATCH, GED_GEARS_IMAGE, GED_GEARS_DIMS } ged_gear_kind_t;

typedef struct {
  ged_gear_kind_t kind;
  size_t count, width;   /* How many gears there are, and how many values each has. */
  const int64_t *values; /* A row of `width` for each gear. */
} ged_gear_table_t;

/* A gear's values as text for a message, as its build option lists them: "1,128". */
const char *ged_gear_text(const ged_gear_table_t *gears, size_t gear, ged_arena_t *arena);
