/* Runs a deployed plan, one that the compiler has divided among several ranks, as if it were one
 * model. For runtime/exec/model.c.
 *
 * The caller gives whole inputs, batches and variables. Each rank in this process is a member, and
 * gets its rows of the tensors and its shard of the variables. All members take each step together,
 * and their collectives meet in one communicator. One rank gives the outputs, and the variables are
 * made whole again before a loop returns. So sessions and checkpoints need know nothing of ranks.
 * The verifier has shown that the ranks' tensors, weights and variables make up the whole plan's.
 */
#pragma once
#include "core/base/blob.h"
#include "runtime/exec/coordinator.h"

/* Where a rank keeps one of its variables. */
typedef struct {
  uint32_t whole;       /* Which of the whole plan's it is. */
  size_t offset, bytes; /* The part of that which the rank has. */
  bool writes_back;     /* What it assigns is what the session gets. */
  ged_region_t own;     /* Empty if it works in the session's memory. */
  ged_region_t view;    /* Of that memory. */
  uint64_t content_id;  /* Of the whole, when `own` was last equal to it. */
} ged_variable_shard_t;

/* One of the ranks in this process. */
typedef struct {
  const struct ged_multi_rank *multi_rank;
  uint32_t number;
  const Ged__V1__Plan *plan; /* Of its class: the ranks that run the same programs. */
  ged_rank_t *rank;

  /* Its tensors. The first three are for the inputs and then the feeds. */
  const void **ports;
  ged_type_t *types;
  ged_blob_t **gathered; /* For rows that do not lie together in the whole tensor. */
  void **outputs;        /* Those that are not returned. */
  ged_variable_shard_t *variable_shards;
  ged_region_t **variables;

  /* Its part in the current step. */
  ged_loop_t loop;
  ged_resume_point_t resume_point;
  const ged_span_t *spans;
  size_t span_count;
} ged_member_t;

typedef struct ged_multi_rank {
  const Ged__V1__Plan *plan;
  ged_device_t *device;
  ged_arena_t memory;
  ged_communicator_t *communicator;
  ged_member_t *members;
  ged_coordinator_t coordinator; /* Its arrays are by member. */
  size_t count;
  const ged_rank_t *result_rank; /* The one that returns results, if it is here. */
  bool assigns;

  /* The whole inputs and then feeds. */
  size_t port_count;
  ged_frame_t frame; /* Only its tensors and its variables are used. */
  const void **feeds;
  uint32_t gear;

  bool in_step;           /* All members have finished the same steps. */
  bool torn;              /* The variables could not be made whole again. */
  const ged_loop_t *loop; /* The caller's, while it runs. */
} ged_multi_rank_t;

/* load.c: as the model's functions. The plan must outlive the multi-rank run. */
GED_MUST_USE ged_status_t ged_multi_rank_load(ged_context_t *context, const Ged__V1__Plan *plan,
                                              const void *const *weights,
                                              const ged_cancel_t *cancel, ged_multi_rank_t **out);
void ged_multi_rank_destroy(ged_multi_rank_t *multi_rank); /* Accepts NULL. */

/* loop.c */
GED_MUST_USE ged_status_t ged_multi_rank_loop(ged_multi_rank_t *multi_rank, const ged_loop_t *loop,
                                              uint64_t *out_steps);

/* Ends a step that was paused and never resumed, if there is one. */
void ged_multi_rank_abandon(ged_multi_rank_t *multi_rank);

/* ports.c: the inputs, feeds and outputs. */
GED_MUST_USE ged_status_t ged_ports_open(ged_multi_rank_t *multi_rank);
void ged_ports_close(ged_multi_rank_t *multi_rank);

/* Checks a step's whole tensors, and gives each member its share. */
GED_MUST_USE ged_status_t ged_ports_scatter(ged_multi_rank_t *multi_rank, const ged_loop_t *loop);

/* variable_shards.c */
GED_MUST_USE ged_status_t ged_variable_shards_open(ged_multi_rank_t *multi_rank);
void ged_variable_shards_close(ged_multi_rank_t *multi_rank);

/* Gives each member the values of `variables`, which are whole. */
GED_MUST_USE ged_status_t ged_variable_shards_scatter(ged_multi_rank_t *multi_rank,
                                                      ged_region_t *const *variables);

/* Makes them whole again. `in_step` says that all members have finished the same steps. */
GED_MUST_USE ged_status_t ged_variable_shards_gather(ged_multi_rank_t *multi_rank, bool in_step);
