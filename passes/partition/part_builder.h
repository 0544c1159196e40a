/* Builds the parts of a partitioned graph (partition.h), one after another.
 *
 * partition.c decides where parts begin; this module fills them. It copies a node into the current
 * part's own graph, and brings in what the node reads. A constant or a view is computed again
 * there. Any other value of an earlier part becomes an output of that part and an input of this
 * one, through a slot. So slots are made only for the values that really cross a boundary.
 *
 * A *part* is a basic block with a graph of its own. A *slot* is a buffer that carries a tensor
 * between parts, and a *site* is any place where a tensor lies between them. */
#pragma once
#include "core/ir/builder.h"
#include "passes/partition/analysis.h"

/* The state of one partitioning. The first error is kept in `b`, whose graph is that of the current
 * part. */
typedef struct {
  ged_partition_t *partition;
  ged_graph_analysis_t analysis;
  bool static_parts;                 /* Keeps heavy static work apart from dynamic shapes. */
  uint32_t depth;                    /* How many Cases and Whiles enclose the current part. */
  ged_map_t stashes;                 /* By a stash's loop and number: its site. */
  GED_VEC(ged_value_info_t *) stack; /* Values that ged_bring_into_part has yet to bring. */

  /* The current part. */
  ged_part_t *part;
  ged_builder_t b;
  ged_map_t weights; /* By name: the weights that the part has already. */
  ged_map_t slots;   /* By number: the inputs that it takes from slots. */
  bool heavy;        /* The part holds heavy work on known shapes. */
} ged_part_builder_t;

/* A new, empty part becomes the current one. Nothing leads to it yet. `name` may be NULL. */
ged_part_t *ged_start_part(ged_part_builder_t *c, const char *name);

/* The graph builder of the current part. It gives the part a graph if it has none yet. */
ged_builder_t *ged_part_builder(ged_part_builder_t *c);

/* Adds a slot of a value's name and type. */
ged_site_t ged_new_slot(ged_part_builder_t *c, const ged_value_t *value);

/* Brings a value into the current part, with the duplicated nodes that it needs. NULL after an
 * error. */
ged_value_t *ged_bring_into_part(ged_part_builder_t *c, ged_value_info_t *wanted);

/* Copies a node into the current part: a computation, a check of sizes, or an assignment. */
void ged_add_to_part(ged_part_builder_t *c, ged_node_info_t *node_info);

/* Has the current part write a value to a site, unless it is there. If the part reads that site
 * too, it assigns to its input, which is then updated in place as a variable is. */
void ged_write_to_site(ged_part_builder_t *c, ged_value_info_t *value_info, ged_site_t site,
                       const char *name);

/* Has the current part write a tensor without elements, of that type, to a site. */
void ged_write_empty_to_site(ged_part_builder_t *c, const ged_type_t *type, ged_site_t site,
                             const char *name);

/* Where a value is found once the current part has run. If the value has no site yet, the part that
 * computes it is made to write it to a new slot. For a duplicated node, that is the current
 * part. */
ged_site_t ged_site_of(ged_part_builder_t *c, ged_value_info_t *value_info);

static inline bool ged_is_slot(ged_site_t site) { return site.space == GED__V1__SPACE__SPACE_SLOT; }
