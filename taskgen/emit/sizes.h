/* Writes symbolic dimensions into a program (a list of tasks) of a compiled plan, for shapes that
 * only a run knows.
 *
 * In the graph such a dimension is an expression over symbols, such as batch * 4. A program stores
 * these as its list of *sizes*, each a constant, a symbol, or an operation on two earlier entries,
 * so that a run evaluates them all in one sweep. Equal expressions share an entry. A message with
 * dimensions has a plain field for the known ones, and an open_* field with the positions of the
 * others. */
#pragma once
#include "core/ir/dim.h"
#include "ged/v1/plan.pb-c.h"

/* The list of sizes of one program, as it is written. Set the first three members, and zero the
 * rest. */
typedef struct {
  const ged_dim_table_t *dims;
  ged_arena_t *arena, *scratch; /* The plan's, and one that outlasts the writer. */
  GED_VEC(Ged__V1__Size *) sizes;
  ged_map_t positions; /* Where each dimension written so far is in `sizes`. */
} ged_size_writer_t;

/* The position of a dimension in the list, from 1. It is added if it is new. */
uint32_t ged_write_size(ged_size_writer_t *writer, ged_dim_t dim);

/* Returns the plain field for `dims`, with -1 where one is symbolic, and fills the open_* field,
 * which stays empty if none is. */
int64_t *ged_write_dims(ged_size_writer_t *writer, const ged_dim_t *dims, size_t count,
                        uint32_t **out_open, size_t *out_open_count);
