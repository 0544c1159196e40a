/* Writes dimensions into a program, as its list of sizes. */
#pragma once
#include "core/ir/dim.h"
#include "ged/v1/plan.pb-c.h"

/* Set the first three members, and zero the rest. */
typedef struct {
  const ged_dim_table_t *dims;
  ged_arena_t *arena, *scratch; /* The plan's, and one that outlasts the writer. */
  GED_VEC(Ged__V1__Size *) sizes;
  ged_map_t positions;
} ged_size_writer_t;

/* The position of a dimension in the list, from 1. It is added if it is new. */
uint32_t ged_write_size(ged_size_writer_t *writer, ged_dim_t dim);

/* Makes a plain field and its open_* one: the plain one has -1 where a dimension is open, and the
 * other stays empty if none is. */
int64_t *ged_write_dims(ged_size_writer_t *writer, const ged_dim_t *dims, size_t count,
                        uint32_t **out_open, size_t *out_open_count);
