/* The cut: from a graph with control flow or unknown shapes to flat parts, each of which compiles
 * by itself, and all that the linker needs to join their programs. */
#pragma once
#include "core/ir/graph.h"
#include "ged/v1/plan.pb-c.h"

/* Where a tensor lies between programs: an input, a queue's tensor, an output or a slot. */
typedef struct {
  Ged__V1__Space space;
  uint32_t index;
} ged_site_t;

typedef struct {
  const char *name;
  ged_type_t type;
} ged_port_t;

typedef GED_VEC(ged_port_t) ged_ports_t;

typedef struct ged_part {
  uint32_t number;
  const char *name;
  const char *follows; /* The Case or While that has just ended, or NULL. */
  bool conditional;    /* It lies within one. */
  bool only_updates;   /* All its work is for assignments. */

  /* What it does, in this order. */
  GED_VEC(Ged__V1__Move) moves;
  GED_VEC(Ged__V1__Binding) bindings;
  ged_graph_t *graph;                  /* NULL if it computes nothing. */
  GED_VEC(ged_site_t) inputs, outputs; /* Of that graph's ports. */
  GED_VEC(struct ged_part *) targets;  /* What follows: nothing, one part, or a choice... */
  ged_site_t selector;                 /* ...by this scalar... */
  ged_dtype_t selector_dtype;
  const char *node; /* ...for this node of the user's. */
} ged_part_t;

typedef struct {
  ged_arena_t arena;
  ged_graph_t *graph;          /* The whole. */
  GED_VEC(ged_part_t *) parts; /* A step starts with the first and ends with the last. */
  ged_ports_t slots;
} ged_partition_t;

/* Set `graph`, and zero the rest. A flat graph of known shapes becomes its own only part, at no
 * cost. Otherwise the parts borrow from the graph, and those with an open node share its dimension
 * table. With `static_parts`, real work on known shapes is kept apart from open nodes. */
GED_MUST_USE ged_status_t ged_cut(ged_partition_t *cut, bool static_parts);

/* Also after a failure. The whole graph stays. */
void ged_cut_destroy(ged_partition_t *cut);

static inline bool ged_cut_is_whole(const ged_partition_t *cut) {
  return cut->parts.data[0]->graph == cut->graph;
}
