/* Profiling points across parts. Each part is planned with points of its own, as if it were the
 * whole; the linker keeps those of the parts chosen here. */
#pragma once
#include "core/target/options.h"
#include "passes/partition/parts.h"

typedef struct {
  uint32_t part;
  bool at_edge; /* The forward start ends its part, or the backward end begins it. */
} ged_point_t;

typedef struct {
  ged_point_t start, end;
} ged_points_t;

/* Before the parts are compiled. */
GED_MUST_USE ged_status_t ged_choose_points(const ged_partition_t *cut,
                                            const ged_options_t *options, ged_points_t *out);

/* The options for one part: it looks for a named point only if that is its own. */
ged_options_t ged_options_of_part(const ged_options_t *options, const ged_points_t *points,
                                  uint32_t part);

/* `programs` are those of the parts, in order, and the last has the loop if there is one. Leaves
 * each point once, and numbers the all-reduces through. */
GED_MUST_USE ged_status_t ged_link_points(const ged_points_t *points, uint64_t trace_id,
                                          Ged__V1__Program *const *programs, size_t count,
                                          ged_arena_t *arena);
