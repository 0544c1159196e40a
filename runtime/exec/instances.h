/* The cache of prepared programs for a plan with *open* shapes, which only a run knows.
 *
 * A program whose extents are symbols cannot be prepared at load. It is held as a template. When a
 * step gives its symbols values, the template is specialised to them, verified and prepared, and
 * the result is an instance. That takes longer than most steps, so a template keeps its latest
 * instance, and the rank keeps a bounded number of earlier ones as spares, of which the least
 * recently used goes first. When the memory budget is short, whoever needs memory evicts the spares
 * of any model on the host. */
#pragma once
#include <sys/queue.h>

#include "runtime/exec/program.h"

/* One open program. */
typedef struct {
  uint32_t number; /* In the plan. */
  GED_VEC(uint32_t) symbols;
  struct ged_instance *latest; /* Or NULL. */
  LIST_HEAD(, ged_instance) spares;
  bool heavy; /* It has weights that would take long to pack. */
  bool brief; /* Making the latest took no longer than a small kernel does. */
} ged_template_t;

/* A rank's cache of instances. */
typedef struct {
  ged_preparer_t *preparer;
  ged_budget_t *budget;
  TAILQ_HEAD(, ged_instance) spares; /* Oldest first. */
  size_t spare_count, spare_bytes;
  uint64_t made; /* See ged_model_take_resolved. */
} ged_instances_t;

void ged_instances_init(ged_instances_t *cache, ged_preparer_t *preparer, ged_budget_t *budget);

/* Frees all but the latest of each program. */
void ged_instances_drop_spares(ged_instances_t *cache);

ged_template_t *ged_template_create(const Ged__V1__Plan *plan, uint32_t number, ged_arena_t *arena);

/* After the spares have been dropped. Accepts NULL. */
void ged_template_destroy(ged_template_t *template);

/* The instance for the values of the frame's symbols, which lasts until the next call. Making one
 * blocks, unless that was brief the last time: changing threads would then cost more than it spares
 * others. */
GED_MUST_USE ged_status_t ged_instances_find(ged_instances_t *cache, ged_template_t *template,
                                             const ged_cancel_t *cancel, ged_program_t **out);
