/* Capture and replay (capture.h) of a range of tasks that has collectives.
 *
 * Every rank must replay a capture from the same *round*, in which all captured together. So before
 * it queues any of the range, a rank comes to the range's first collective with a *proposal*, which
 * names the round of the capture that it has. The last to come gives all one verdict
 * (device_group.c): replay, record a new round, or launch kernel by kernel. The last is also the
 * verdict if the ranges' collectives differ, or if a rank has no proposal and comes to the
 * collective itself. So ranks that disagree still get an error, and not a hang.
 *
 * A range may have collectives of several groups (core/ir/mesh.h), and the verdict must then be one
 * for all ranks that those connect. A rank takes its proposal to the first collective of each group
 * in turn, where any rank that launches is sure to come too. If it passes them all, so do all those
 * ranks, and they meet together for the verdict.
 *
 * A range is launched once before it is proposed, so that the library has made its connections.
 * One that sends between a pipeline's stages never is, since the stages' ranges do not match. */
#pragma once
#include "runtime/accelerator/capture.h"

typedef enum { GED_LAUNCH, GED_MEET_NEXT, GED_RECORD, GED_REPLAY } ged_verdict_t;

struct ged_proposal {
  const ged_device_program_t *work;
  ged_capture_t *capture; /* NULL if the rank has none for the range. */
  bool decides;           /* This meeting is of all the ranks that capture together. */
  bool only_waits;        /* The ranks meet only so that none goes on before all have come. */

  /* The verdict replaces these two by the round to use, and by whether any rank checks. */
  uint64_t round;
  bool checks_indices;
  ged_verdict_t verdict;
};

/* The first collective of the work's range from a task on, or NULL. Rank does not count. */
const ged_collective_t *ged_next_exchange(const ged_device_program_t *work, size_t task);

/* As ged_capture_replay, for a rank of a communicator whose range has a collective. */
GED_MUST_USE ged_status_t ged_joint_replay(ged_accelerator_context_t *context,
                                           const ged_device_program_t *work, bool *out_replayed);

/* Whether a rank's range has valid collectives, of the same ops and groups as the first rank's.
 * Those in the group of `meeting` must also have the same sizes. */
bool ged_proposals_agree(const ged_proposal_t *first, const ged_proposal_t *own,
                         const ged_collective_t *meeting, uint32_t replicas, uint32_t rank);

/* Records or replays, as the verdict on the context's proposal says, in the rank's turn. */
GED_MUST_USE ged_status_t ged_proposal_carry_out(ged_accelerator_context_t *context);
