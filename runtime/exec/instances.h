/* The cache of prepared programs for a plan with *open* shapes, which only a run knows.
 *
 * A program (a straight list of the plan's tasks) whose extents are symbols cannot be prepared at
 * load. It is held as a *template*. When a step, one run of the plan, gives its symbols values, the
 * template is specialised to them, verified and prepared, and the result is an *instance*. That
 * takes longer than most steps, so a template keeps its latest instance, and the rank (the loaded
 * plan, rank.h) keeps a bounded number of earlier ones as *spares*, of which the least recently
 * used goes first. When the memory budget is short, whoever needs memory evicts the spares of any
 * model on the host. */
#pragma once
#include <sys/queue.h>

#include "runtime/exec/program.h"

/* A template: one program with open shapes. */
typedef struct {
  uint32_t number;             /* In the plan. */
  GED_VEC(uint32_t) symbols;   /* The symbols that it uses. Their values identify an instance. */
  struct ged_instance *latest; /* Or NULL. */
  LIST_HEAD(, ged_instance) spares;
  bool heavy; /* The program has weights that would take long to copy into its kernels' layouts. */
  bool brief; /* Making the latest instance took no longer than a small kernel does. */
} ged_template_t;

/* A rank's cache of instances. */
typedef struct {
  ged_preparer_t *preparer;
  ged_budget_t *budget;
  TAILQ_HEAD(, ged_instance) spares; /* Oldest first. */
  size_t spare_count, spare_bytes;
  uint64_t made; /* Counts the instances made, for ged_model_take_specialized. */
} ged_instances_t;

void ged_instances_init(ged_instances_t *cache, ged_preparer_t *preparer, ged_budget_t *budget);

/* Frees all but the latest instance of each program. */
void ged_instances_drop_spares(ged_instances_t *cache);

ged_template_t *ged_template_create(const Ged__V1__Plan *plan, uint32_t number, ged_arena_t *arena);

/* Call it after ged_instances_drop_spares. Accepts NULL. */
void ged_template_destroy(ged_template_t *template);

/* The instance for the values of the frame's symbols, which lasts until the next call. Making one
 * needs a thread that may block (GED_WOULD_BLOCK, in frame.h), unless the template is `brief`:
 * changing threads would then cost more than the wait. */
GED_MUST_USE ged_status_t ged_instances_find(ged_instances_t *cache, ged_template_t *template,
                                             const ged_cancel_t *cancel, ged_program_t **out);
