/* Describes one rank's part in a collective: an op, such as AllReduce, in which several ranks
 * exchange data.
 *
 * A back end decodes each collective task into a ged_collective_t at load. The communicator
 * (communicator.h) compares those of the ranks before any byte moves, and the back ends read from
 * them which rows go where. So the checks and the row arithmetic are the same whether bytes travel
 * by memcpy, MPI or a vendor's library. Ranks form a grid: each pipeline stage has the same number
 * of replicas. SendReceive is between stages, and all other collectives are among a group of one
 * stage's replicas (core/ir/mesh.h). */
#pragma once
#include "core/ir/kernel.h"
#include "core/ir/mesh.h"

/* One collective task, as one rank has it. */
typedef struct {
  const char *node;        /* The graph node's name, for messages. */
  ged_opcode_t op;         /* A collective, or Rank, the op that gives a rank its number. */
  ged_type_t given, taken; /* This rank's input, and its output. */
  bool row_major;
  ged_rank_group_t group;
  /* Which rows move (core/ir/rows.h). An AllGather sets only the extent and the ranks. */
  ged_halo_t halo;
  int64_t to, from; /* A SendReceive's peers, in stages from this one. 0 is none. */
} ged_collective_t;

/* One party to a collective: a rank's call of it, with the addresses of its operands. The input and
 * the output may be the same bytes only for an AllReduce. */
typedef struct {
  const ged_collective_t *collective;
  const char *given;
  char *taken;
  struct ged_context *context;
} ged_party_t;

/* Decodes a kernel into a description, which lies in `arena`. Returns NULL for a kernel that is
 * neither a collective nor Rank. */
const ged_collective_t *ged_collective_describe(const ged_kernel_t *kernel, const char *node,
                                                ged_arena_t *arena);

/* What a group means in a stage of that many replicas. One of that size is all of them, and comes
 * out as the empty group, so that the two meet. */
ged_rank_group_t ged_group_among(const ged_rank_group_t *group, uint32_t replicas);

static inline ged_rank_group_t ged_collective_group(const ged_collective_t *collective,
                                                    uint32_t replicas) {
  return ged_group_among(&collective->group, replicas);
}

/* Refuses operands that are not this rank's share, and peers that do not exist. */
GED_MUST_USE ged_status_t ged_collective_check(const ged_collective_t *collective, uint32_t stages,
                                               uint32_t replicas, uint32_t rank);

/* Whether the checked collectives of two ranks of one group are parts of the same one. */
bool ged_collectives_agree(const ged_collective_t *a, const ged_collective_t *b);

/* The rows that the rank at a position of the group has, and gets, in an AllGather or a Halo. */
ged_rows_t ged_rows_given(const ged_collective_t *collective, int64_t position);
ged_rows_t ged_rows_taken(const ged_collective_t *collective, int64_t position);

/* The rows that two ranges have in common. If there are none, `end` is `first`. */
ged_rows_t ged_rows_common(ged_rows_t a, ged_rows_t b);

/* A sum of digests of a rank's collectives in one group. It is equal for ranks whose collectives
 * there are alike. */
typedef struct {
  ged_rank_group_t group;
  uint64_t sum;
} ged_group_digest_t;

typedef GED_VEC(ged_group_digest_t) ged_digests_t; /* One for each group. */

void ged_digests_add(ged_digests_t *digests, ged_group_digest_t digest, ged_arena_t *arena);
