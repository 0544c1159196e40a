/* What a collective asks of one rank, however its bytes then travel. */
#pragma once
#include "core/ir/kernel.h"
#include "core/ir/rows.h"

typedef struct {
  const char *node;
  ged_opcode_t op; /* A collective, or Rank. */
  ged_type_t given, taken;
  bool row_major;
  ged_halo_t halo;  /* An AllGather has only its extent and ranks. */
  int64_t to, from; /* A SendReceive's. */
} ged_collective_t;

/* A rank's collective, with its operands. They may be the same bytes only for an AllReduce. */
typedef struct {
  const ged_collective_t *collective;
  const char *given;
  char *taken;
  struct ged_context *context;
} ged_party_t;

/* NULL for a kernel that needs no rank. */
const ged_collective_t *ged_collective_describe(const ged_kernel_t *kernel, const char *node,
                                                ged_arena_t *arena);

/* Refuses operands that are not this rank's share, and peers that do not exist. */
GED_MUST_USE ged_status_t ged_collective_check(const ged_collective_t *collective, uint32_t stages,
                                               uint32_t replicas, uint32_t rank);

/* Whether two replicas' checked collectives are parts of the same one. */
bool ged_collectives_agree(const ged_collective_t *a, const ged_collective_t *b);

/* The rows that a replica has, and those that it gets, in an AllGather or a Halo. */
ged_rows_t ged_rows_given(const ged_collective_t *collective, int64_t replica);
ged_rows_t ged_rows_taken(const ged_collective_t *collective, int64_t replica);

/* The rows that two ranges have in common. If there are none, `end` is `first`. */
ged_rows_t ged_rows_common(ged_rows_t a, ged_rows_t b);
