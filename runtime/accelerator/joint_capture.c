#include "runtime/accelerator/joint_capture.h"

/* How often a program's captures may be made again because another rank has lost its own. */
enum { MAX_REPLACED = 64 };

enum { MAX_GROUPS = 1 << GED_MESH_AXES }; /* In a range that is captured. */

/* Moves *task past the collective that it gives. */
static const ged_collective_t *take_exchange(const ged_device_program_t *work, size_t *task) {
  while (*task < work->range.end) {
    const ged_accelerator_kernel_t *kernel = work->launches[(*task)++].handle;
    if (kernel && kernel->collective && kernel->collective->op != GED_OP_RANK)
      return kernel->collective;
  }
  return NULL;
}

const ged_collective_t *ged_next_exchange(const ged_device_program_t *work, size_t task) {
  return take_exchange(work, &task);
}

static bool same_group(const ged_collective_t *a, const ged_collective_t *b, uint32_t replicas) {
  ged_rank_group_t groups[] = {ged_collective_group(a, replicas),
                               ged_collective_group(b, replicas)};
  return ged_same_rank_group(&groups[0], &groups[1]);
}

/* The collectives at which a proposal is made. */
typedef struct {
  const ged_collective_t *at[MAX_GROUPS + 1];
  size_t count;
  ged_collective_t joint; /* Stands for one among all the ranks that the others connect. */
} meetings_t;

/* False if the range cannot be captured now. */
static bool list_groups(ged_accelerator_context_t *context, const ged_device_program_t *work,
                        meetings_t *out) {
  uint32_t replicas = ged_device_group_replicas(context);
  size_t task = work->range.first;
  for (const ged_collective_t *collective; (collective = take_exchange(work, &task));) {
    if (collective->op == GED_OP_SEND_RECEIVE) return false;
    size_t i = 0;
    while (i < out->count && !same_group(out->at[i], collective, replicas)) i++;
    if (i < out->count) continue;
    if (i == MAX_GROUPS || !ged_device_group_find_comm(context, collective, &(ged_comm_call_t){0}))
      return false;
    out->at[out->count++] = collective;
  }
  return true;
}

static bool list_meetings(ged_accelerator_context_t *context, const ged_device_program_t *work,
                          meetings_t *out) {
  uint32_t replicas = ged_device_group_replicas(context);
  if (!list_groups(context, work, out)) return false;
  ged_rank_group_t groups[MAX_GROUPS];
  for (size_t i = 0; i < out->count; i++) groups[i] = ged_collective_group(out->at[i], replicas);
  const ged_collective_t *last = out->at[out->count - 1];
  out->joint = (ged_collective_t){last->node, GED_OP_ALL_REDUCE, {GED_U8}, {GED_U8}, true};
  if (!ged_rank_groups_join(groups, out->count, replicas, &out->joint.group)) return false;
  if (!same_group(&out->joint, last, replicas)) out->at[out->count++] = &out->joint;
  return true;
}

bool ged_proposals_agree(const ged_proposal_t *first, const ged_proposal_t *own,
                         const ged_collective_t *meeting, uint32_t replicas, uint32_t rank) {
  for (size_t i = first->work->range.first, j = own->work->range.first;;) {
    const ged_collective_t *a = take_exchange(first->work, &i), *b = take_exchange(own->work, &j);
    if (!a || !b) return !a && !b;
    ged_status_t refusal = ged_collective_check(b, 1, replicas, rank % replicas);
    bool agree = !refusal && a->op == b->op && same_group(a, b, replicas) &&
                 (!same_group(a, meeting, replicas) || ged_collectives_agree(a, b));
    ged_status_free(refusal);
    if (!agree) return false;
  }
}

/* The streams are made idle first, so that an older capture, or a comm, may be destroyed. A rank
 * whose capture is refused has not made the calls that the others have, which spoils the comms. */
static ged_status_t record(ged_accelerator_context_t *context) {
  ged_proposal_t *proposal = context->proposal;
  GED_TRY(ged_accelerator_await(context, 0));
  if (proposal->capture) {
    ged_capture_drop(proposal->capture);
    ged_kernels_of(proposal->work)->replaced_captures++;
  }
  context->captures_jointly = true;
  ged_status_t status =
      ged_capture_record(context, proposal->work, proposal->round, &proposal->capture);
  context->captures_jointly = false;
  size_t task = proposal->work->range.first;
  for (const ged_collective_t *collective;
       !proposal->capture && (collective = take_exchange(proposal->work, &task));)
    ged_device_group_give_up(context, collective);
  return status;
}

ged_status_t ged_proposal_carry_out(ged_accelerator_context_t *context) {
  const ged_proposal_t *proposal = context->proposal;
  if (proposal->verdict == GED_RECORD) return record(context);
  return ged_capture_launch(proposal->capture, context->stream_set, proposal->work);
}

static ged_status_t propose(ged_accelerator_context_t *context, const ged_collective_t *collective,
                            ged_proposal_t *proposal) {
  ged_party_t party = {collective, .context = &context->common};
  GED_TRY(ged_indices_settle(context));
  context->proposal = proposal;
  ged_status_t status = ged_device_group_meet(context, &(ged_exchange_t){party});
  context->proposal = NULL;
  return status;
}

/* A replay has sent data whose indices were not checked, so the ranks meet again once each has
 * checked its own. */
ged_status_t ged_joint_replay(ged_accelerator_context_t *context, const ged_device_program_t *work,
                              bool *out_replayed) {
  const ged_accelerator_kernels_t *set = ged_kernels_of(work);
  *out_replayed = false;
  if (work->range.end > set->launched_end || set->replaced_captures > MAX_REPLACED) return GED_OK;
  meetings_t meetings = {0};
  if (!list_meetings(context, work, &meetings)) return GED_OK;
  ged_proposal_t proposal;
  do {
    bool may_record;
    ged_capture_t *capture = ged_capture_find(context->stream_set, work, &may_record);
    if (set->never_captured || (!capture && !may_record)) return GED_OK;
    proposal = (ged_proposal_t){work, capture, .round = ged_capture_round(capture),
                                .checks_indices = set->takes_indices && !work->range.checked,
                                GED_MEET_NEXT};
    for (size_t i = 0; i < meetings.count && proposal.verdict == GED_MEET_NEXT; i++) {
      proposal.decides = i + 1 == meetings.count;
      GED_TRY(propose(context, meetings.at[i], &proposal));
    }
  } while (proposal.verdict == GED_RECORD);
  *out_replayed = proposal.verdict == GED_REPLAY;
  if (!*out_replayed || !proposal.checks_indices) return GED_OK;
  return propose(context, meetings.at[meetings.count - 1],
                 &(ged_proposal_t){work, .only_waits = true});
}
