/* Ranks on devices. They meet on the host before each collective, without waiting for their
 * devices, so ranks that disagree get an error and not a hang. The meeting gives each a ticket for
 * its device. All tickets are drawn under one lock, so every device makes its HCCL calls one at a
 * time and in the same order, across all communicators, and a send is always queued opposite its
 * receive. */
#include <inttypes.h>

#include "core/base/alloc.h"
#include "core/base/clock.h"
#include "runtime/ascend/context.h"
#include "runtime/collective/rendezvous.h"

enum { POLL_MS = 1, NS_PER_MS = 1000 * 1000, NS_PER_S = 1000 * NS_PER_MS };

/* An HCCL communicator stays with one context, so each rank has its ACL context here. */
struct ged_device_group {
  uint32_t stages, replicas;
  ged_acl_context_t acl_contexts[];
};

ged_device_group_t *ged_ascend_create_device_group(ged_device_t *device, uint32_t stages,
                                                   uint32_t replicas) {
  (void)device;
  ged_device_group_t *device_group = ged_allocated(
      calloc(1, sizeof *device_group + (size_t)stages * replicas * sizeof(ged_acl_context_t)));
  *device_group = (ged_device_group_t){stages, replicas};
  return device_group;
}

void ged_ascend_destroy_device_group(ged_device_group_t *device_group) {
  for (size_t i = 0; i < (size_t)device_group->stages * device_group->replicas; i++) {
    ged_acl_context_close(&device_group->acl_contexts[i]);
    free(device_group->acl_contexts[i].channels);
  }
  free(device_group);
}

ged_acl_context_t *ged_device_group_acl_context(const ged_ascend_context_t *context) {
  ged_device_group_t *device_group = ged_communicator_device_group(context->common.communicator);
  ged_acl_context_t *acl_context = &device_group->acl_contexts[context->common.rank];
  if (acl_context->npu != context->npu) ged_acl_context_close(acl_context);
  acl_context->npu = context->npu;
  if (!acl_context->channels)
    acl_context->channels = ged_allocated(calloc(device_group->stages, sizeof(ged_hccl_comm_t)));
  acl_context->channel_count = device_group->stages;
  return acl_context;
}

static ged_ascend_context_t *context_of(const ged_party_t *party) {
  return (ged_ascend_context_t *)party->context;
}

static ged_status_t check_npus(const ged_party_t *parties, uint32_t count) {
  for (uint32_t i = 0; i < count; i++)
    for (uint32_t j = 0; j < i; j++)
      if (context_of(&parties[i])->npu == context_of(&parties[j])->npu)
        return ged_error(GED_FAILED_PRECONDITION,
                         "ranks %" PRIu32 " and %" PRIu32 " have their graphs on device %" PRId32
                         ", and each needs its own: join the group before a graph first runs",
                         parties[j].context->rank, parties[i].context->rank,
                         context_of(&parties[i])->npu->id);
  return GED_OK;
}

static bool is_pair(const ged_party_t *parties) {
  return parties->collective->op == GED_OP_SEND_RECEIVE;
}

static ged_hccl_comm_t *channel_of(const ged_party_t *parties, uint32_t index) {
  const ged_context_t *other = parties[is_pair(parties) ? 1 - index : index].context;
  uint32_t stage = other->rank / ged_communicator_device_group(other->communicator)->replicas;
  return &context_of(&parties[index])->acl_context->channels[stage];
}

/* If one rank has lost its end of the channel, all make a new one. */
static ged_status_t agree(const ged_party_t *parties, uint32_t count, bool *out_renewed) {
  *out_renewed = false;
  for (uint32_t i = 0; i < count; i++) *out_renewed |= !channel_of(parties, i)->agreed;
  if (!*out_renewed) return GED_OK;
  GED_TRY(ged_hccl_fix_order(context_of(parties)->npu->cann));
  HcclRootInfo root;
  GED_TRY(GED_CANN(context_of(parties)->npu->cann, HcclGetRootInfo, &root));
  for (uint32_t i = 0; i < count; i++) {
    channel_of(parties, i)->root = root;
    channel_of(parties, i)->agreed = true;
  }
  return GED_OK;
}

static void hand_out(const ged_party_t *parties, uint32_t count, bool renews) {
  for (uint32_t i = 0; i < count; i++) {
    ged_ascend_context_t *context = context_of(&parties[i]);
    uint32_t index = is_pair(parties) ? context->common.rank > parties[1 - i].context->rank : i;
    context->hccl_calls[context->hccl_call_count++] =
        (ged_hccl_call_t){context->npu->tickets++,
                          count > 1 ? channel_of(parties, i) : NULL,
                          renews,
                          count,
                          index,
                          i == 0};
  }
}

ged_status_t ged_ascend_carry(const ged_party_t *parties, uint32_t count, int threads) {
  (void)threads;
  GED_TRY(check_npus(parties, count));
  ged_ascend_devices_t *all = context_of(parties)->npu->all;
  bool renewed = false;
  pthread_mutex_lock(&all->meeting);
  ged_status_t status = count > 1 ? agree(parties, count, &renewed) : GED_OK;
  if (!status) hand_out(parties, count, renewed);
  pthread_cond_broadcast(&all->changed);
  pthread_mutex_unlock(&all->meeting);
  return status;
}

static ged_status_t renew(const ged_ascend_device_t *npu, const ged_hccl_call_t *hccl_call) {
  ged_hccl_comm_t *channel = hccl_call->channel;
  if (channel->handle) GED_RELEASE(npu, HcclCommDestroy, channel->handle);
  HcclComm handle = channel->handle = NULL;
  GED_TRY(GED_CANN(npu->cann, HcclCommInitRootInfo, hccl_call->size, &channel->root,
                   hccl_call->index, &handle));
  channel->handle = handle;
  return GED_OK;
}

/* The functions below are called with the meeting's lock, and let go of it while CANN works. */

/* Even a rank that has failed does its HCCL calls, since the others are in the same calls. */
static ged_status_t do_hccl_call(ged_ascend_context_t *context, const ged_exchange_t *exchange) {
  ged_ascend_device_t *npu = context->npu;
  ged_hccl_call_t hccl_call = context->hccl_calls[0];
  context->hccl_calls[0] = context->hccl_calls[1];
  context->hccl_call_count--;
  while (npu->tickets_served != hccl_call.ticket)
    pthread_cond_wait(&npu->all->changed, &npu->all->meeting);
  pthread_mutex_unlock(&npu->all->meeting);
  ged_status_t status = hccl_call.renews ? renew(npu, &hccl_call) : GED_OK;
  if (!status && (!hccl_call.channel || hccl_call.channel->handle))
    status = ged_hccl_queue(npu->cann, exchange, &hccl_call);
  pthread_mutex_lock(&npu->all->meeting);
  npu->tickets_served++;
  pthread_cond_broadcast(&npu->all->changed);
  const ged_collective_t *collective = exchange->party.collective;
  return ged_status_wrap(status, "node \"%s\" (%s)", collective->node,
                         ged_ops[collective->op].name);
}

static bool is_called(const ged_ascend_context_t *context) {
  return context->hccl_call_count ||
         ged_communicator_released(context->common.communicator, context->common.rank);
}

/* The others may be waiting for its device, which may have failed. */
static ged_status_t look_at_device(ged_ascend_context_t *context, bool *out_idle) {
  ged_ascend_devices_t *all = context->npu->all;
  int64_t until = ged_now_ns() + (int64_t)POLL_MS * NS_PER_MS;
  pthread_cond_clockwait(&all->changed, &all->meeting, CLOCK_MONOTONIC,
                         &(struct timespec){until / NS_PER_S, until % NS_PER_S});
  if (is_called(context)) return GED_OK;
  pthread_mutex_unlock(&all->meeting);
  ged_status_t status = GED_OK;
  *out_idle = true;
  for (size_t i = 0; i < context->acl_context->streams.count && *out_idle && !status; i++)
    status = ged_acl_context_await(context->acl_context, i, POLL_MS, out_idle);
  pthread_mutex_lock(&all->meeting);
  return status;
}

static void stall(ged_ascend_context_t *context) {
  ged_ascend_devices_t *all = context->npu->all;
  context->stalled = true;
  pthread_cond_broadcast(&all->changed);
  while (!is_called(context)) pthread_cond_wait(&all->changed, &all->meeting);
  context->stalled = false;
}

/* It breaks the communicator, which releases this rank too. */
static void note_failure(ged_ascend_context_t *context, ged_status_t *first, ged_status_t status,
                         bool waited) {
  if (*first || !status) {
    ged_status_free(status);
    return;
  }
  pthread_mutex_unlock(&context->npu->all->meeting);
  *first = ged_ascend_diagnose(context, status, waited);
  pthread_mutex_lock(&context->npu->all->meeting);
}

ged_status_t ged_device_group_meet(ged_ascend_context_t *context, const ged_exchange_t *exchange) {
  ged_ascend_devices_t *all = context->npu->all;
  ged_communicator_t *communicator = context->common.communicator;
  ged_communicator_enter(communicator, context->common.rank, &exchange->party, 1);
  ged_status_t status = GED_OK;
  pthread_mutex_lock(&all->meeting);
  pthread_cond_broadcast(&all->changed); /* Entering may have released others. */
  for (bool idle = false;;) {
    if (context->hccl_call_count) {
      note_failure(context, &status, do_hccl_call(context, exchange), false);
      idle = false;
    } else if (is_called(context)) {
      break;
    } else if (idle || status) {
      stall(context);
    } else {
      note_failure(context, &status, look_at_device(context, &idle), true);
    }
  }
  pthread_mutex_unlock(&all->meeting);
  return status ? status : ged_communicator_leave(communicator, context->common.rank);
}
