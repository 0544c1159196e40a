/* Places the profiling points in a graph that is compiled as several *parts*, or basic blocks
 * (passes/partition/partition.h).
 *
 * A *profiling point* is a trace task that records when the forward pass starts or the backward
 * pass ends; the options fp_point and bp_point may name their nodes. One run of the graph must have
 * each point once. But every part is planned as if it were the whole graph, and so gets points of
 * its own. This module chooses beforehand which part holds each point, and at link time removes the
 * traces of the others. */
#pragma once
#include "core/target/options.h"
#include "passes/partition/partition.h"

typedef struct {
  uint32_t part; /* The number of the part that holds the point. */
  /* The point is not at a node: a forward start is at its part's end, and a backward end at its
   * part's beginning. */
  bool at_edge;
} ged_profiling_point_t;

typedef struct {
  ged_profiling_point_t start, end;
} ged_profiling_points_t;

/* Chooses the part of each point, before the parts are compiled. */
GED_MUST_USE ged_status_t ged_choose_profiling_points(const ged_partition_t *partition,
                                                      const ged_options_t *options,
                                                      ged_profiling_points_t *out);

/* The options to compile one part with. They name fp_point or bp_point only if that part holds the
 * point. */
ged_options_t ged_options_of_part(const ged_options_t *options,
                                  const ged_profiling_points_t *points, uint32_t part);

/* Leaves one trace for each point, and numbers the all-reduces' traces consecutively over all
 * parts. `programs` are those of the parts, in order; the last has the loop that repeats the graph
 * on the device, if there is one. `trace_id` is the id of the forward start's trace. */
GED_MUST_USE ged_status_t ged_link_profiling_points(const ged_profiling_points_t *points,
                                                    uint64_t trace_id,
                                                    Ged__V1__Program *const *programs, size_t count,
                                                    ged_arena_t *arena);
