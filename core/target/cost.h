/* The cost model: how long kernels, copies and collectives take on a target, in seconds.
 *
 * Whatever weighs time asks here: stream scheduling, recomputation, swap (offloading to the host's
 * memory), the balance of pipeline stages, the choice of a parallel strategy, and the size of
 * collectives' buckets. A plan records each task's time, and its statistics add those up, so they
 * agree with the scheduler.
 *
 * A kernel follows a roofline: a launch, and then its arithmetic or its memory traffic, whichever
 * takes longer. Arithmetic goes at the rate, for its element type, of the matrix or vector units of
 * its *engine*, the part of the device that runs it (target.h). Small products go slower. A copy or
 * a collective takes the latency of the links that it crosses, and its bytes at their bandwidth.
 * docs/cost-model.md has the formulas, and compares them with published runs. */
#pragma once
#include "core/ir/graph.h"
#include "core/target/options.h"

/* The devices that a plan is for. The model works out from this which link a copy or a collective
 * takes. */
typedef struct {
  const ged_target_t *target;
  const ged_deploy_options_t *deploy;
} ged_cost_model_t;

static inline ged_cost_model_t ged_cost_model(const ged_options_t *options) {
  return (ged_cost_model_t){options->target, &options->deploy};
}

/* What one kernel asks of a device. A caller that runs it on a fraction of its tensors, such as a
 * micro-batch, lowers `flops` and `bytes` before it asks for the time. */
typedef struct {
  ged_engine_t engine;
  ged_dtype_t dtype; /* Of the arithmetic. */
  double flops;
  double bytes;    /* Read and written; copied; or, for a collective, its ged_collective_payload. */
  ged_opcode_t op; /* Of a fusion group, its leader's. */
  /* For a product, the terms in each sum. For attention, the keys that a query sees, on average.
   * 0 for work of the vector units. */
  double depth;
  ged_rank_group_t group; /* Of a collective. */
  /* Set by ged_estimate_work for an op that is expected to fuse with its neighbours: its number of
   * operands. Such an op has no launch, and only about one of those reaches memory. */
  uint32_t fused_operands;
  bool falls_back; /* Set by ged_estimate_work if its bytes must travel to and from the host. */
} ged_kernel_work_t;

/* The functions on nodes take a kernel of known shapes, which may be a fusion group, and leave
 * garbage in `scratch`. */

/* The engine that runs a kernel, once the place pass has run. Its shapes may be unknown. */
ged_engine_t ged_node_engine(const ged_target_t *target, const ged_node_t *node);

/* A kernel's arithmetic operations. */
double ged_node_flops(ged_graph_t *graph, const ged_node_t *node, ged_arena_t *scratch);

/* The work of a kernel as it will be launched, after the place and fuse passes. */
ged_kernel_work_t ged_node_work(const ged_cost_model_t *model, ged_graph_t *graph,
                                const ged_node_t *node, ged_arena_t *scratch);

/* The work of a kernel before the place and fuse passes, with a forecast of what they will do. */
ged_kernel_work_t ged_estimate_work(const ged_cost_model_t *model, ged_graph_t *graph,
                                    const ged_node_t *node, ged_arena_t *scratch);

/* How long that work takes. */
double ged_work_seconds(const ged_cost_model_t *model, const ged_kernel_work_t *work);

/* The sum of the estimates for a graph's kernels of known shapes, with nothing overlapping. */
double ged_estimate_graph_seconds(const ged_cost_model_t *model, ged_graph_t *graph,
                                  ged_arena_t *scratch);

/* The time of one copy between the device's memory and the host's. */
double ged_transfer_seconds(const ged_cost_model_t *model, double bytes);

/* The delay of a task that waits for an event of another stream. */
double ged_event_seconds(const ged_cost_model_t *model);

/* How many devices share a machine: the option, or else the target's. */
int64_t ged_devices_per_node(const ged_cost_model_t *model);

/* The time of a collective other than SendReceive, in a group of the model's mesh
 * (ged_mesh_group). `bytes` is its payload. */
double ged_collective_seconds(const ged_cost_model_t *model, ged_opcode_t op, double bytes,
                              const ged_rank_group_t *group);

/* The time of a send between a pipeline's stages, over the slowest link that any two have. */
double ged_send_seconds(const ged_cost_model_t *model, double bytes);

/* The *payload* of a collective of known shapes: the bytes of its input or of its result on one
 * rank, whichever is larger. For a halo it is their difference. */
double ged_collective_payload(const ged_call_t *call, const ged_type_t *result);

/* The bytes that a collective of known shapes sends or receives on a rank, in a stage of `ranks`.
 */
double ged_collective_bytes(const ged_call_t *call, const ged_type_t *result, int64_t ranks);

/* The payload below which a collective spends more time on latency than on its bytes. */
double ged_latency_bound_bytes(const ged_cost_model_t *model, ged_opcode_t op,
                               const ged_rank_group_t *group);
