/* Fills parts with copies of nodes, and carries values from one part to another. */
#pragma once
#include "core/ir/builder.h"
#include "passes/partition/analysis.h"

/* Errors stick in the builder, whose graph is that of the current part. */
typedef struct {
  ged_partition_t *cut;
  ged_survey_t survey;
  bool static_parts;
  uint32_t depth; /* Within Cases and Whiles. */
  GED_VEC(ged_fact_t *) stack;

  /* The current part. */
  ged_part_t *part;
  ged_builder_t b;
  ged_map_t weights;
  bool heavy; /* It holds real work on known shapes. */
} ged_part_builder_t;

/* A new, empty part becomes the current one. Nothing leads to it yet. `name` may be NULL. */
ged_part_t *ged_start_part(ged_part_builder_t *c, const char *name);

/* The builder of the current part, which now has a graph. */
ged_builder_t *ged_part_builder(ged_part_builder_t *c);

ged_site_t ged_new_slot(ged_part_builder_t *c, const ged_value_t *value);

/* Brings a value into the current part, with all that floats before it. NULL after an error. */
ged_value_t *ged_fetch(ged_part_builder_t *c, ged_fact_t *wanted);

/* Copies a node that computes, requires or assigns into the current part. */
void ged_place_item(ged_part_builder_t *c, ged_item_t *item);

/* Has the current part write a value to a site. */
void ged_deliver(ged_part_builder_t *c, ged_fact_t *fact, ged_site_t site, const char *name);

/* The same for a tensor of a type without elements. */
void ged_deliver_empty(ged_part_builder_t *c, const ged_type_t *type, ged_site_t site,
                       const char *name);

/* Where a value is found once the current part has run. Its part writes a slot if it must. */
ged_site_t ged_site_of(ged_part_builder_t *c, ged_fact_t *fact);

static inline bool ged_is_slot(ged_site_t site) { return site.space == GED__V1__SPACE__SPACE_SLOT; }
