/* Runs a deployed plan, one that the compiler has divided among several ranks, as if it were one
 * model. For runtime/exec/model.c; model.h describes models, steps and loops.
 *
 * The caller gives whole inputs, batches and variables. Each rank in this process is a *member*,
 * and gets its rows of the tensors, its block of each split weight or variable
 * (core/plan/blocks.h), and its shard of the variables. All members take each step together, and
 * their collectives meet in one communicator. One rank gives the outputs, and the variables are
 * made whole again before a loop returns. So sessions and checkpoints need know nothing of ranks.
 * The verifier has shown that the ranks' tensors, weights and variables make up the whole plan's.
 */
#pragma once
#include "core/base/blob.h"
#include "core/plan/blocks.h"
#include "runtime/exec/coordinator.h"

/* Where a rank keeps one of its variables. */
typedef struct {
  uint32_t whole; /* The variable's index in the whole plan. */
  ged_block_t block;
  size_t offset, bytes; /* The bytes of that block that the rank has. */
  bool contiguous;      /* They lie together in the whole variable, from `whole_offset` on. */
  size_t whole_offset;
  bool writes_back;    /* The session gets the value that this rank assigns. */
  ged_region_t own;    /* The rank's own copy. Empty if the rank works in the session's memory. */
  ged_region_t view;   /* The rank's bytes within the session's variable, if contiguous. */
  uint64_t content_id; /* The whole variable's content_id when `own` was last equal to it. */
} ged_variable_shard_t;

/* One of the ranks in this process. */
typedef struct {
  const struct ged_multi_rank *multi_rank;
  uint32_t number;
  uint32_t replica;          /* Its number within its stage. */
  const Ged__V1__Plan *plan; /* The plan of its rank class: the ranks that run the same programs. */
  ged_rank_t *rank;

  /* The member's tensors. The first three arrays have an entry for each input, and then for each
   * *feed*, a tensor of a queue's batch. */
  const void **ports;
  ged_type_t *types;
  ged_blob_t **gathered; /* Copies of rows that are not contiguous in the whole tensor. */
  void **outputs;        /* Memory for the outputs, if this rank's are not the ones returned. */
  ged_variable_shard_t *variable_shards;
  ged_region_t **variables;

  /* The member's part in the current step. */
  ged_loop_t loop;
  ged_resume_point_t resume_point;
  const ged_span_t *spans;
  size_t span_count;
} ged_member_t;

typedef struct ged_multi_rank {
  const Ged__V1__Plan *plan;
  ged_device_t *device;
  ged_mesh_t mesh;
  ged_arena_t memory;
  ged_communicator_t *communicator;
  ged_member_t *members;
  ged_coordinator_t coordinator; /* Its arrays are by member. */
  size_t count;
  const ged_rank_t *result_rank; /* The rank that returns results, if it is in this process. */
  bool assigns;                  /* The plan assigns to some variable. */

  /* The whole inputs and then feeds. */
  size_t port_count;
  ged_frame_t frame; /* Only its tensors and its variables are used. */
  const void **feeds;
  uint32_t gear;

  bool in_lockstep;       /* All members have finished the same steps. */
  bool torn;              /* The variables could not be made whole again. */
  const ged_loop_t *loop; /* The caller's, while it runs. */
} ged_multi_rank_t;

/* load.c: as ged_model_load and ged_model_destroy. The plan must outlive *out. */
GED_MUST_USE ged_status_t ged_multi_rank_load(ged_context_t *context, const Ged__V1__Plan *plan,
                                              const void *const *weights,
                                              const ged_cancel_t *cancel, ged_multi_rank_t **out);
void ged_multi_rank_destroy(ged_multi_rank_t *multi_rank); /* Accepts NULL. */

/* loop.c: as ged_model_loop. */
GED_MUST_USE ged_status_t ged_multi_rank_loop(ged_multi_rank_t *multi_rank, const ged_loop_t *loop,
                                              uint64_t *out_steps);

/* Ends a step that was paused and never resumed, if there is one. */
void ged_multi_rank_abandon(ged_multi_rank_t *multi_rank);

/* ports.c: these allocate and free what the members need for inputs, feeds and outputs. */
GED_MUST_USE ged_status_t ged_ports_open(ged_multi_rank_t *multi_rank);
void ged_ports_close(ged_multi_rank_t *multi_rank);

/* Checks a step's whole tensors, and gives each member its share. */
GED_MUST_USE ged_status_t ged_ports_scatter(ged_multi_rank_t *multi_rank, const ged_loop_t *loop);

/* variable_shards.c: these set up and free each member's ged_variable_shard_t. */
GED_MUST_USE ged_status_t ged_variable_shards_open(ged_multi_rank_t *multi_rank);
void ged_variable_shards_close(ged_multi_rank_t *multi_rank);

/* Gives each member the values of `variables`, which are whole. */
GED_MUST_USE ged_status_t ged_variable_shards_scatter(ged_multi_rank_t *multi_rank,
                                                      ged_region_t *const *variables);

/* Makes those variables whole again, from the members' shards. `in_lockstep` says that all members
 * have finished the same steps. */
GED_MUST_USE ged_status_t ged_variable_shards_gather(ged_multi_rank_t *multi_rank,
                                                     bool in_lockstep);
