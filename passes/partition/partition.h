/* Graph partitioning: splits a graph that has control flow, or shapes that only a run knows, into
 * parts. The compile's report calls this pass "cut"; it has nothing to do with devices.
 *
 * A *part* is like a basic block. It holds a graph without Case or While, all of whose sizes are
 * known by the time that it starts, and it names the parts that may follow. Each part is compiled
 * by itself to a program, and taskgen/link/ joins those. A tensor that passes from one part to
 * another lies in a *slot*, a buffer that outlasts programs. An unknown size is a *symbol*, which a
 * *binding* sets from a tensor's shape or elements as a part starts. A node or a size is *open* if
 * it depends on one. */
#pragma once
#include "core/ir/graph.h"
#include "ged/v1/plan.pb-c.h"

/* A site is where a tensor lies between parts: an input, a queue's tensor, an output or a slot. */
typedef struct {
  Ged__V1__Space space;
  uint32_t index;
} ged_site_t;

typedef struct {
  /* A tensor's name and type. */
  const char *name;
  ged_type_t type;
  uint32_t depth, loop; /* Of a slot that is a stash (core/ir/stash.h). Any other has no depth. */
} ged_port_t;

typedef GED_VEC(ged_port_t) ged_ports_t;

typedef struct ged_part {
  uint32_t number;
  const char *name;
  const char *follows; /* The name of the Case or While that has just ended, or NULL. */
  bool conditional;    /* The part lies within a Case or a While. */
  bool only_updates;   /* All its work leads to assignments of variables. */

  /* What the part does, in this order. A move readies a slot without a kernel. */
  GED_VEC(Ged__V1__Move) moves;
  GED_VEC(Ged__V1__Binding) bindings;
  ged_graph_t *graph;                  /* NULL if it computes nothing. */
  GED_VEC(ged_site_t) inputs, outputs; /* The sites of that graph's inputs and outputs. */
  GED_VEC(struct ged_part *) targets;  /* What follows: nothing, one part, or a choice... */
  ged_site_t selector;                 /* ...by this scalar... */
  ged_dtype_t selector_dtype;
  const char *node; /* ...for this node of the user's. */
} ged_part_t;

typedef struct {
  ged_arena_t arena;
  ged_graph_t *graph; /* The graph that is partitioned. */
  /* A run of the graph starts with the first and ends with the last. */
  GED_VEC(ged_part_t *) parts;
  ged_ports_t slots;
} ged_partition_t;

/* Fills a partition of which the caller has set `graph` and zeroed the rest. A graph of known
 * shapes without control flow becomes its own only part, at no cost. Otherwise the parts borrow
 * from the graph, and those with an open node share its table of symbolic dimensions. With
 * `static_parts`, heavy work on known shapes is kept apart from open nodes, so that it can be
 * planned ahead. */
GED_MUST_USE ged_status_t ged_partition_graph(ged_partition_t *partition, bool static_parts);

/* Frees the parts, also after a failure. The partitioned graph stays. */
void ged_partition_destroy(ged_partition_t *partition);

static inline bool ged_partition_is_whole(const ged_partition_t *partition) {
  return partition->parts.data[0]->graph == partition->graph;
}
