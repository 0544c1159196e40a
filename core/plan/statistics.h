/* Adds up a plan's memory and its modelled time, for summaries, for the check of memory_limit and
 * for comparing deployments. The functions take a plan for one device or for one rank class (ranks
 * that run the same programs; see ranks.h). They read only the plan's message, so a stored plan
 * gives the same figures as a fresh one.
 *
 * A *program* is a plan's list of tasks, and a *step* is one execution of the graph (plan.h).
 * *Swap* offloads idle tensors to the host's memory. A size that only a run can know counts as 0.
 * Sums saturate instead of overflowing. */
#pragma once
#include "core/base/arena.h"
#include "core/target/memory_limit.h"
#include "ged/v1/plan.pb-c.h"

/* By slot: whether swap keeps it on the host, as each buffer for it says. */
const bool *ged_swapped_slots(const Ged__V1__Plan *plan, ged_arena_t *arena);

/* The bytes of the inputs, the outputs and one batch from the queues, in the gear (shape bucket)
 * that needs most, and of the slots on the device, which carry values from one program to another.
 */
uint64_t ged_plan_io_bytes(const Ged__V1__Plan *plan);

/* The bytes of the variables that live on the device or, if `swapped`, of those that swap keeps on
 * the host. */
uint64_t ged_plan_variable_bytes(const Ged__V1__Plan *plan, bool swapped);

/* The bytes of a program's arena, the block that holds its intermediate tensors, that are on the
 * device. */
uint64_t ged_device_arena_bytes(const Ged__V1__Program *program, const ged_target_t *target);

/* All that memory_limit counts, for the program that needs most. That program is put in
 * *out_program, unless this is NULL. */
ged_device_memory_t ged_plan_device_memory(const Ged__V1__Plan *plan, const ged_target_t *target,
                                           const Ged__V1__Program **out_program);

/* The total of ged_plan_device_memory. */
uint64_t ged_plan_device_bytes(const Ged__V1__Plan *plan, const ged_target_t *target);

/* The bytes that swap keeps on the host: variables, slots, and the intermediate tensors of the
 * program that swaps most. */
uint64_t ged_plan_swapped_bytes(const Ged__V1__Plan *plan);

/* What one step costs, by the cost model. Times are in nanoseconds. */
typedef struct {
  uint64_t compute_ns, traffic_ns; /* Sums over kernels, and over collectives. */
  uint64_t step_ns;                /* With streams overlapping, and no wait for another rank. */
  uint64_t exposed_ns;             /* Of that, the time in which no kernel computes. */
  uint64_t traffic_bytes, swap_traffic_bytes, collectives;
  uint64_t recomputed_kernels, recomputed_ns; /* Of the kernels that repeat earlier work. */
} ged_step_statistics_t;

/* Adds up one step's costs. `replicas` is how many ranks take part in a collective. Each program
 * counts as often as a step starts it. Where only a run knows that, each counts once, in the gear
 * that takes longest. The times are 0 if they depend on a run's shapes or data. */
ged_step_statistics_t ged_step_statistics(const Ged__V1__Plan *plan, int64_t replicas);
