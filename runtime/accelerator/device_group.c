/* The ranks of a communicator on their devices. They meet on the host before each collective,
 * without waiting for their devices, so ranks that disagree get an error and not a hang. Each then
 * gets a ticket for its device. All tickets are drawn under one lock, so every device makes its
 * comm calls one at a time and in the same order, across all communicators, and a send is always
 * queued opposite its receive. */
#include <inttypes.h>

#include "core/base/alloc.h"
#include "core/base/clock.h"
#include "runtime/accelerator/joint_capture.h"
#include "runtime/collective/rendezvous.h"

enum { POLL_MS = 1, NS_PER_MS = 1000 * 1000, NS_PER_S = 1000 * NS_PER_MS };

/* A comm stays with the driver's context that made it, so each rank has its stream set here. */
struct ged_device_group {
  uint32_t stages, replicas;
  uint64_t rounds; /* Of joint capture, so far. Under the platform's mutex. */
  ged_stream_set_t stream_sets[];
};

ged_device_group_t *ged_accelerator_create_device_group(ged_device_t *device, uint32_t stages,
                                                        uint32_t replicas) {
  (void)device;
  ged_device_group_t *device_group = ged_allocated(
      calloc(1, sizeof *device_group + (size_t)stages * replicas * sizeof(ged_stream_set_t)));
  *device_group = (ged_device_group_t){stages, replicas};
  return device_group;
}

void ged_accelerator_destroy_device_group(ged_device_group_t *device_group) {
  for (size_t i = 0; i < (size_t)device_group->stages * device_group->replicas; i++) {
    ged_stream_set_close(&device_group->stream_sets[i]);
    for (ged_comm_t *comm = device_group->stream_sets[i].comms, *next; comm; comm = next) {
      next = comm->next;
      free(comm);
    }
  }
  free(device_group);
}

ged_stream_set_t *ged_device_group_stream_set(const ged_accelerator_context_t *context) {
  ged_device_group_t *device_group = ged_communicator_device_group(context->common.communicator);
  ged_stream_set_t *stream_set = &device_group->stream_sets[context->common.rank];
  if (stream_set->accelerator != context->accelerator) ged_stream_set_close(stream_set);
  stream_set->accelerator = context->accelerator;
  stream_set->has_peers = true;
  return stream_set;
}

uint32_t ged_device_group_replicas(const ged_accelerator_context_t *context) {
  return ged_communicator_device_group(context->common.communicator)->replicas;
}

static ged_accelerator_context_t *context_of(const ged_party_t *party) {
  return (ged_accelerator_context_t *)party->context;
}

static ged_status_t check_distinct_devices(const ged_party_t *parties, uint32_t count) {
  for (uint32_t i = 0; i < count; i++)
    for (uint32_t j = 0; j < i; j++)
      if (context_of(&parties[i])->accelerator == context_of(&parties[j])->accelerator)
        return ged_error(GED_FAILED_PRECONDITION,
                         "ranks %" PRIu32 " and %" PRIu32 " have their graphs on device %" PRId32
                         ", and each needs its own: join the group before a graph first runs",
                         parties[j].context->rank, parties[i].context->rank,
                         context_of(&parties[i])->accelerator->id);
  return GED_OK;
}

static bool is_pair(const ged_party_t *parties) {
  return parties->collective->op == GED_OP_SEND_RECEIVE;
}

/* Finds or adds a rank's end of a comm. The platform's mutex is held. */
static ged_comm_t *comm_with(ged_stream_set_t *stream_set, int64_t stages_on,
                             ged_rank_group_t group) {
  for (ged_comm_t *comm = stream_set->comms; comm; comm = comm->next)
    if (comm->stages_on == stages_on && ged_same_rank_group(&comm->group, &group)) return comm;
  ged_comm_t *comm = GED_CALLOC(ged_comm_t);
  *comm = (ged_comm_t){stream_set->comms, stages_on, group};
  return stream_set->comms = comm;
}

static ged_comm_t *group_comm(const ged_accelerator_context_t *context,
                              const ged_collective_t *collective) {
  return comm_with(context->stream_set, 0,
                   ged_collective_group(collective, ged_device_group_replicas(context)));
}

static ged_comm_t *comm_of(const ged_party_t *parties, uint32_t index) {
  const ged_accelerator_context_t *context = context_of(&parties[index]);
  if (!is_pair(parties)) return group_comm(context, parties->collective);
  return comm_with(context->stream_set, index ? -parties->collective->to : parties->collective->to,
                   (ged_rank_group_t){0});
}

/* If one rank has lost its end of the comm, all make a new one. */
static ged_status_t agree(const ged_party_t *parties, uint32_t count, bool *out_renewed) {
  *out_renewed = false;
  for (uint32_t i = 0; i < count; i++) *out_renewed |= !comm_of(parties, i)->agreed;
  if (!*out_renewed) return GED_OK;
  ged_comm_id_t id;
  GED_TRY(GED_DRIVER(context_of(parties)->accelerator->driver, create_comm_id, &id));
  for (uint32_t i = 0; i < count; i++) {
    comm_of(parties, i)->id = id;
    comm_of(parties, i)->agreed = true;
  }
  return GED_OK;
}

static void issue_tickets(const ged_party_t *parties, uint32_t count, bool renews) {
  for (uint32_t i = 0; i < count; i++) {
    ged_accelerator_context_t *context = context_of(&parties[i]);
    uint32_t index = is_pair(parties) ? context->common.rank > parties[1 - i].context->rank : i;
    context->comm_calls[context->comm_call_count++] =
        (ged_comm_call_t){context->accelerator->tickets++,
                          count > 1 && !context->proposal ? comm_of(parties, i) : NULL,
                          renews,
                          count,
                          index,
                          i == 0};
  }
}

/* Gives the ranks that came with proposals one verdict, and has any others meet again. */
static void judge(const ged_party_t *parties, uint32_t count) {
  ged_device_group_t *group = ged_communicator_device_group(parties->context->communicator);
  const ged_proposal_t *first = context_of(parties)->proposal;
  bool possible = true, same_round = true, checks_indices = false;
  for (uint32_t i = 0; i < count && possible; i++) {
    const ged_proposal_t *proposal = context_of(&parties[i])->proposal;
    possible = proposal && !proposal->only_waits;
    same_round &= possible && proposal->round && proposal->round == first->round;
    checks_indices |= possible && proposal->checks_indices;
  }
  for (uint32_t i = 0; i < count && possible && !same_round; i++)
    possible = ged_proposals_agree(first, context_of(&parties[i])->proposal, parties->collective,
                                   group->replicas, parties[i].context->rank);
  ged_verdict_t verdict = !possible         ? GED_LAUNCH
                          : !first->decides ? GED_MEET_NEXT
                          : same_round      ? GED_REPLAY
                                            : GED_RECORD;
  uint64_t round = verdict == GED_RECORD ? ++group->rounds : 0;
  for (uint32_t i = 0; i < count; i++) {
    ged_accelerator_context_t *context = context_of(&parties[i]);
    context->meets_again = !context->proposal;
    if (!context->proposal) continue;
    context->proposal->verdict = verdict;
    if (round) context->proposal->round = round;
    context->proposal->checks_indices = checks_indices;
  }
  if (verdict == GED_RECORD || verdict == GED_REPLAY) issue_tickets(parties, count, false);
}

static bool any_proposes(const ged_party_t *parties, uint32_t count) {
  for (uint32_t i = 0; i < count; i++)
    if (context_of(&parties[i])->proposal) return true;
  return false;
}

ged_status_t ged_accelerator_run_collective(const ged_party_t *parties, uint32_t count,
                                            int threads) {
  (void)threads;
  GED_TRY(check_distinct_devices(parties, count));
  ged_platform_t *platform = context_of(parties)->accelerator->platform;
  bool renewed = false;
  pthread_mutex_lock(&platform->mutex);
  ged_status_t status = GED_OK;
  if (any_proposes(parties, count)) {
    judge(parties, count);
  } else {
    if (count > 1) status = agree(parties, count, &renewed);
    if (!status) issue_tickets(parties, count, renewed);
  }
  pthread_cond_broadcast(&platform->changed);
  pthread_mutex_unlock(&platform->mutex);
  return status;
}

bool ged_device_group_find_comm(ged_accelerator_context_t *context,
                                const ged_collective_t *collective, ged_comm_call_t *out) {
  uint32_t replicas = ged_device_group_replicas(context);
  ged_rank_group_t group = ged_collective_group(collective, replicas);
  *out =
      (ged_comm_call_t){.size = (uint32_t)ged_rank_group_size(&group, replicas),
                        (uint32_t)ged_rank_group_position(&group, context->common.rank % replicas)};
  pthread_mutex_lock(&context->accelerator->platform->mutex);
  if (out->size > 1) out->comm = group_comm(context, collective);
  bool agreed = !out->comm || out->comm->agreed;
  pthread_mutex_unlock(&context->accelerator->platform->mutex);
  return agreed;
}

void ged_device_group_give_up(ged_accelerator_context_t *context,
                              const ged_collective_t *collective) {
  pthread_mutex_lock(&context->accelerator->platform->mutex);
  group_comm(context, collective)->agreed = false;
  pthread_mutex_unlock(&context->accelerator->platform->mutex);
}

static ged_status_t renew(const ged_stream_set_t *stream_set, const ged_comm_call_t *comm_call) {
  const ged_accelerator_t *accelerator = stream_set->accelerator;
  ged_comm_t *comm = comm_call->comm;
  if (comm->handle) ged_captures_drop_joint(stream_set);
  if (comm->handle) GED_RELEASE(accelerator, destroy_comm, comm->handle);
  ged_comm_handle_t handle = comm->handle = NULL;
  GED_TRY(GED_DRIVER(accelerator->driver, create_comm, &comm->id, comm_call->size, comm_call->index,
                     &handle));
  comm->handle = handle;
  return GED_OK;
}

/* The functions below are called with the platform's mutex, and release it while the driver works.
 */

/* Even a rank that has failed makes its comm calls, since the others are in the same calls. */
static ged_status_t make_comm_call(ged_accelerator_context_t *context,
                                   const ged_exchange_t *exchange) {
  ged_accelerator_t *accelerator = context->accelerator;
  ged_comm_call_t comm_call = context->comm_calls[0];
  context->comm_calls[0] = context->comm_calls[1];
  context->comm_call_count--;
  while (accelerator->tickets_served != comm_call.ticket)
    pthread_cond_wait(&accelerator->platform->changed, &accelerator->platform->mutex);
  pthread_mutex_unlock(&accelerator->platform->mutex);
  ged_status_t status = comm_call.renews ? renew(context->stream_set, &comm_call) : GED_OK;
  if (!status && (!comm_call.comm || comm_call.comm->handle))
    status = context->proposal ? ged_proposal_carry_out(context)
                               : ged_collective_queue(accelerator->driver, exchange, &comm_call);
  pthread_mutex_lock(&accelerator->platform->mutex);
  accelerator->tickets_served++;
  pthread_cond_broadcast(&accelerator->platform->changed);
  if (context->proposal) return status;
  const ged_collective_t *collective = exchange->party.collective;
  return ged_status_wrap(status, "node \"%s\" (%s)", collective->node,
                         ged_ops[collective->op].name);
}

static bool can_continue(const ged_accelerator_context_t *context) {
  return context->comm_call_count ||
         ged_communicator_released(context->common.communicator, context->common.rank);
}

/* The others may be waiting for its device, which may have failed. */
static ged_status_t poll_device(ged_accelerator_context_t *context, bool *out_idle) {
  ged_platform_t *platform = context->accelerator->platform;
  int64_t until = ged_now_ns() + (int64_t)POLL_MS * NS_PER_MS;
  pthread_cond_clockwait(&platform->changed, &platform->mutex, CLOCK_MONOTONIC,
                         &(struct timespec){until / NS_PER_S, until % NS_PER_S});
  if (can_continue(context)) return GED_OK;
  pthread_mutex_unlock(&platform->mutex);
  ged_status_t status = GED_OK;
  *out_idle = true;
  for (size_t i = 0; i < context->stream_set->streams.count && *out_idle && !status; i++)
    status = ged_stream_set_await(context->stream_set, i, POLL_MS, out_idle);
  pthread_mutex_lock(&platform->mutex);
  return status;
}

static void stall(ged_accelerator_context_t *context) {
  ged_platform_t *platform = context->accelerator->platform;
  context->stalled = true;
  pthread_cond_broadcast(&platform->changed);
  while (!can_continue(context)) pthread_cond_wait(&platform->changed, &platform->mutex);
  context->stalled = false;
}

/* It breaks the communicator, which releases this rank too. */
static void note_failure(ged_accelerator_context_t *context, ged_status_t *first,
                         ged_status_t status, bool waited) {
  if (*first || !status) {
    ged_status_free(status);
    return;
  }
  pthread_mutex_unlock(&context->accelerator->platform->mutex);
  *first = ged_accelerator_diagnose(context, status, waited);
  pthread_mutex_lock(&context->accelerator->platform->mutex);
}

static ged_status_t meet(ged_accelerator_context_t *context, const ged_exchange_t *exchange) {
  ged_platform_t *platform = context->accelerator->platform;
  ged_communicator_t *communicator = context->common.communicator;
  ged_communicator_enter(communicator, context->common.rank, &exchange->party, 1);
  ged_status_t status = GED_OK;
  pthread_mutex_lock(&platform->mutex);
  pthread_cond_broadcast(&platform->changed); /* Entering may have released others. */
  for (bool idle = false;;) {
    if (context->comm_call_count) {
      note_failure(context, &status, make_comm_call(context, exchange), false);
      idle = false;
    } else if (can_continue(context)) {
      break;
    } else if (idle || status) {
      stall(context);
    } else {
      note_failure(context, &status, poll_device(context, &idle), true);
    }
  }
  pthread_mutex_unlock(&platform->mutex);
  return status ? status : ged_communicator_leave(communicator, context->common.rank);
}

ged_status_t ged_device_group_meet(ged_accelerator_context_t *context,
                                   const ged_exchange_t *exchange) {
  do {
    context->meets_again = false;
    GED_TRY(meet(context, exchange));
  } while (context->meets_again);
  return GED_OK;
}

ged_status_t ged_device_group_await_vote(ged_accelerator_context_t *context) {
  GED_TRY(ged_accelerator_synchronize(&context->common));
  ged_platform_t *platform = context->accelerator->platform;
  pthread_mutex_lock(&platform->mutex);
  stall(context);
  pthread_mutex_unlock(&platform->mutex);
  return ged_communicator_leave(context->common.communicator, context->common.rank);
}
