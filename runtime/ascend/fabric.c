/* Ranks on cards. They meet on the host before each collective, without waiting for their devices,
 * so ranks that disagree get an error and not a hang. The meeting gives each a ticket for its card.
 * All tickets are drawn under one lock, so every card makes its HCCL calls one at a time and in the
 * same order, across all communicators, and a send is always queued opposite its receive. */
#include <inttypes.h>

#include "core/alloc.h"
#include "core/clock.h"
#include "runtime/ascend/context.h"
#include "runtime/rendezvous.h"

enum { POLL_MS = 1, NS_PER_MS = 1000 * 1000, NS_PER_S = 1000 * NS_PER_MS };

/* An HCCL communicator stays with one context, so each rank has its station here. */
struct ged_fabric {
  uint32_t stages, replicas;
  ged_station_t stations[];
};

ged_fabric_t *ged_ascend_create_fabric(ged_device_t *device, uint32_t stages, uint32_t replicas) {
  (void)device;
  ged_fabric_t *fabric =
      ged_allocated(calloc(1, sizeof *fabric + (size_t)stages * replicas * sizeof(ged_station_t)));
  *fabric = (ged_fabric_t){stages, replicas};
  return fabric;
}

void ged_ascend_destroy_fabric(ged_fabric_t *fabric) {
  for (size_t i = 0; i < (size_t)fabric->stages * fabric->replicas; i++) {
    ged_station_close(&fabric->stations[i]);
    free(fabric->stations[i].channels);
  }
  free(fabric);
}

ged_station_t *ged_fabric_station(const ged_ascend_context_t *context) {
  ged_fabric_t *fabric = ged_communicator_fabric(context->common.communicator);
  ged_station_t *station = &fabric->stations[context->common.rank];
  if (station->card != context->card) ged_station_close(station);
  station->card = context->card;
  if (!station->channels)
    station->channels = ged_allocated(calloc(fabric->stages, sizeof(ged_channel_t)));
  station->channel_count = fabric->stages;
  return station;
}

static ged_ascend_context_t *context_of(const ged_party_t *party) {
  return (ged_ascend_context_t *)party->context;
}

static ged_status_t check_cards(const ged_party_t *parties, uint32_t count) {
  for (uint32_t i = 0; i < count; i++)
    for (uint32_t j = 0; j < i; j++)
      if (context_of(&parties[i])->card == context_of(&parties[j])->card)
        return ged_error(GED_FAILED_PRECONDITION,
                         "ranks %" PRIu32 " and %" PRIu32 " have their graphs on device %" PRId32
                         ", and each needs its own: join the group before a graph first runs",
                         parties[j].context->rank, parties[i].context->rank,
                         context_of(&parties[i])->card->id);
  return GED_OK;
}

static bool is_pair(const ged_party_t *parties) {
  return parties->collective->op == GED_OP_SEND_RECEIVE;
}

static ged_channel_t *channel_of(const ged_party_t *parties, uint32_t index) {
  const ged_context_t *other = parties[is_pair(parties) ? 1 - index : index].context;
  uint32_t stage = other->rank / ged_communicator_fabric(other->communicator)->replicas;
  return &context_of(&parties[index])->station->channels[stage];
}

/* If one rank has lost its end of the channel, all make a new one. */
static ged_status_t agree(const ged_party_t *parties, uint32_t count, bool *out_renewed) {
  *out_renewed = false;
  for (uint32_t i = 0; i < count; i++) *out_renewed |= !channel_of(parties, i)->agreed;
  if (!*out_renewed) return GED_OK;
  GED_TRY(ged_hccl_fix_order(context_of(parties)->card->cann));
  HcclRootInfo root;
  GED_TRY(GED_CANN(context_of(parties)->card->cann, HcclGetRootInfo, &root));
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
    context->errands[context->errand_count++] =
        (ged_errand_t){context->card->tickets++,
                       count > 1 ? channel_of(parties, i) : NULL,
                       renews,
                       count,
                       index,
                       i == 0};
  }
}

ged_status_t ged_ascend_carry(const ged_party_t *parties, uint32_t count, int threads) {
  (void)threads;
  GED_TRY(check_cards(parties, count));
  ged_cards_t *all = context_of(parties)->card->all;
  bool renewed = false;
  pthread_mutex_lock(&all->meeting);
  ged_status_t status = count > 1 ? agree(parties, count, &renewed) : GED_OK;
  if (!status) hand_out(parties, count, renewed);
  pthread_cond_broadcast(&all->changed);
  pthread_mutex_unlock(&all->meeting);
  return status;
}

static ged_status_t renew(const ged_card_t *card, const ged_errand_t *errand) {
  ged_channel_t *channel = errand->channel;
  if (channel->handle) GED_RELEASE(card, HcclCommDestroy, channel->handle);
  HcclComm handle = channel->handle = NULL;
  GED_TRY(GED_CANN(card->cann, HcclCommInitRootInfo, errand->size, &channel->root, errand->index,
                   &handle));
  channel->handle = handle;
  return GED_OK;
}

/* The functions below are called with the meeting's lock, and let go of it while CANN works. */

/* Even a rank that has failed does its errands, since the others are in the same calls. */
static ged_status_t do_errand(ged_ascend_context_t *context, const ged_exchange_t *exchange) {
  ged_card_t *card = context->card;
  ged_errand_t errand = context->errands[0];
  context->errands[0] = context->errands[1];
  context->errand_count--;
  while (card->tickets_served != errand.ticket)
    pthread_cond_wait(&card->all->changed, &card->all->meeting);
  pthread_mutex_unlock(&card->all->meeting);
  ged_status_t status = errand.renews ? renew(card, &errand) : GED_OK;
  if (!status && (!errand.channel || errand.channel->handle))
    status = ged_hccl_queue(card->cann, exchange, &errand);
  pthread_mutex_lock(&card->all->meeting);
  card->tickets_served++;
  pthread_cond_broadcast(&card->all->changed);
  const ged_collective_t *collective = exchange->party.collective;
  return ged_status_wrap(status, "node \"%s\" (%s)", collective->node,
                         ged_ops[collective->op].name);
}

static bool is_called(const ged_ascend_context_t *context) {
  return context->errand_count ||
         ged_communicator_released(context->common.communicator, context->common.rank);
}

/* The others may be waiting for its device, which may have failed. */
static ged_status_t look_at_device(ged_ascend_context_t *context, bool *out_idle) {
  ged_cards_t *all = context->card->all;
  int64_t until = ged_now_ns() + (int64_t)POLL_MS * NS_PER_MS;
  pthread_cond_clockwait(&all->changed, &all->meeting, CLOCK_MONOTONIC,
                         &(struct timespec){until / NS_PER_S, until % NS_PER_S});
  if (is_called(context)) return GED_OK;
  pthread_mutex_unlock(&all->meeting);
  ged_status_t status = GED_OK;
  *out_idle = true;
  for (size_t i = 0; i < context->station->streams.count && *out_idle && !status; i++)
    status = ged_station_await(context->station, i, POLL_MS, out_idle);
  pthread_mutex_lock(&all->meeting);
  return status;
}

static void stall(ged_ascend_context_t *context) {
  ged_cards_t *all = context->card->all;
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
  pthread_mutex_unlock(&context->card->all->meeting);
  *first = ged_ascend_diagnose(context, status, waited);
  pthread_mutex_lock(&context->card->all->meeting);
}

ged_status_t ged_fabric_meet(ged_ascend_context_t *context, const ged_exchange_t *exchange) {
  ged_cards_t *all = context->card->all;
  ged_communicator_t *communicator = context->common.communicator;
  ged_communicator_enter(communicator, context->common.rank, &exchange->party, 1);
  ged_status_t status = GED_OK;
  pthread_mutex_lock(&all->meeting);
  pthread_cond_broadcast(&all->changed); /* Entering may have released others. */
  for (bool idle = false;;) {
    if (context->errand_count) {
      note_failure(context, &status, do_errand(context, exchange), false);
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
