/* Writes the graph of each pipeline stage, from the graph for one device and its stage assignment
 * (stage_assignment.h). One call writes all the stages of one data-parallel replica.
 *
 * A stage's graph has a loop over micro-batches, and work before and after it. Outside the loop a
 * stage works on all of the replica's rows of the batch. Both ends of each send are written
 * together, so all stages' sends lie in one order, and cannot deadlock. Within the loop each of a
 * stage's chunks has a forward and a backward *pass* over one micro-batch, which are subgraphs, and
 * values travel only between neighbouring chunks.
 *
 * A single stage has nothing to overlap. Its one pass is written into the stage's own graph, as an
 * accumulation loop (core/ir/accumulation.h), so that its weights and sums can be sharded. */
#pragma once
#include "core/ir/accumulation.h"
#include "passes/distribute/pipeline/stage_assignment.h"
#include "passes/distribute/spmd/partitioner.h"

/* Why a value enters or leaves a pass. */
typedef enum {
  GED_FLOW_ACTIVATION,  /* From the chunk before, or to the next. */
  GED_FLOW_GRADIENT,    /* From the next chunk, or to the one before. */
  GED_FLOW_KEPT,        /* From a chunk's forward pass to its backward pass. */
  GED_FLOW_SUM,         /* A sum over the micro-batches so far. */
  GED_FLOW_ROWS,        /* The rows of a result so far, as a matrix for each micro-batch. */
  GED_FLOW_OUTER,       /* In: a value from before the loop. */
  GED_FLOW_MICRO_BATCH, /* In: its number, a scalar i64. */
  GED_FLOW_COUNT
} ged_flow_t;

typedef struct {
  ged_values_t of[GED_FLOW_COUNT]; /* The values that enter or leave a pass, by ged_flow_t. */
} ged_flows_t;

/* One graph that is being written: a stage's, or one of its passes. */
typedef struct {
  ged_builder_t b;
  ged_partitioner_t spmd; /* Writes the nodes, on this replica's rows of the batch. */
  int64_t stage;

  /* The remaining members are used only for a pass. */
  ged_flows_t in, out;
  ged_values_t outer; /* The values of the stage's graph that feed the GED_FLOW_OUTER inputs. */
  /* The values of the one-device graph that the pass's sums and rows stand for. */
  ged_flows_t exits;
  ged_map_t travelling; /* By the id of such a value: its copy that comes or goes between passes. */
} ged_stage_graph_t;

typedef GED_VEC(const ged_node_t *) ged_node_list_t;

typedef struct {
  const ged_stage_assignment_t *assignment;
  ged_arena_t *scratch;
  ged_stage_graph_t *stages;
  /* All chunks' passes, in the order in which a micro-batch meets them: forward through all chunks,
   * and then backward. The last chunk does both in one pass, so there are 2 * chunks - 1. */
  ged_stage_graph_t *passes;
  int64_t pass_count;
  ged_node_list_t *pass_nodes;    /* By pass: the nodes of the one-device graph that it computes. */
  ged_local_value_t *pass_locals; /* Passes are written one at a time, and share these. */
  ged_value_t **made;             /* By value id: as the pass that computes it has it. */
  int64_t loop_count;             /* Of the loops that each stage has so far. */
  uint32_t section;               /* The one at hand (stage_assignment.h). */
  ged_value_t **totals;  /* By value id: the sum or the rows that the loops have given so far. */
  ged_node_list_t stack; /* Nodes that are to be written once their inputs are. */
  ged_status_t status;   /* The first error. */
} ged_stage_builder_t;

/* stage_builder.c */

/* Writes all stages of replica number `replica`. `graphs` gets one graph for each stage, each with
 * its own table of symbolic dimensions (core/ir/dim.h). `by_replica` says how each value is sharded
 * among the replicas outside the loop. */
GED_MUST_USE ged_status_t ged_write_stages(const ged_stage_assignment_t *assignment,
                                           const ged_propagation_t *by_replica, int64_t replicas,
                                           int64_t replica, int64_t micro_batches,
                                           ged_graph_t **graphs);

/* Keeps the error of `b` in c->status, if it is the first. */
void ged_stage_builder_check(ged_stage_builder_t *c, ged_builder_t *b);

/* Takes what a loop gave for a value of the one-device graph: its sum, or its rows as
 * [micro-batch, matrix]. */
void ged_add_to_total(ged_stage_builder_t *c, ged_builder_t *b, const ged_value_t *value,
                      ged_value_t *result);

/* send_receive.c */

/* Writes a node into a stage's graph or a pass, after computing or receiving what it reads. */
void ged_write_node(ged_stage_builder_t *c, ged_stage_graph_t *stage_graph, const ged_node_t *node);

/* The pass that computes a node of the loop. */
ged_stage_graph_t *ged_pass_of(const ged_stage_builder_t *c, const ged_node_t *node);

/* Adds an input to a pass, and returns it. */
ged_value_t *ged_enter_pass(ged_stage_builder_t *c, ged_stage_graph_t *pass, ged_flow_t flow,
                            const char *name, const ged_type_t *type);

/* Emits a SendReceive with the stages at those distances from this one, and returns the value
 * received. `sent` is NULL to send nothing, and `received` to receive nothing. */
ged_value_t *ged_emit_exchange(ged_builder_t *b, int64_t to, ged_value_t *sent, int64_t from,
                               const ged_type_t *received);

/* loop_builder.c: once the passes are written, adds to a stage's graph the While that runs them,
 * and gives its results to ged_add_to_total. */
void ged_write_loop(ged_stage_builder_t *c, int64_t stage, int64_t micro_batches);
