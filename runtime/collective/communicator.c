/* Ranks in one process: each records its operands, and the last to arrive runs the collective for
 * all. */
#include <inttypes.h>
#include <pthread.h>

#include "core/base/alloc.h"
#include "runtime/collective/rendezvous.h"

/* What a rank may wait for. */
enum { GROUP = 1, RECEIVER = 2, SENDER = 4, VOTE = 8 };

typedef struct {
  unsigned awaits;
  int users; /* Threads that work on its operands. */
  bool failed;
  atomic_bool released;
  bool vote_passed;                 /* Its latest vote was, and it has not been told. */
  const ged_digests_t *collectives; /* As its latest vote describes them. */
  bool vote_differs; /* Another rank of one of its groups describes them differently. */
} participant_t;

/* A collective that some ranks of a group have entered, and others not yet. */
typedef struct {
  ged_rank_group_t group;
  uint32_t first;  /* The group's lowest rank. */
  uint32_t opener; /* The rank that entered first. */
  uint32_t present;
} meeting_t;

struct ged_communicator {
  ged_device_t *device;
  uint32_t stages, replicas;
  pthread_mutex_t mutex;
  ged_status_t reason;
  ged_device_group_t *device_group;
  ged_party_t *parties;        /* By rank. */
  participant_t *participants; /* By rank. */
  meeting_t *meetings;         /* In no order. A rank is in one at most. */
  uint32_t meeting_count;

  uint32_t votes;
  uint32_t waiting_voters;
};

ged_communicator_t *ged_communicator_create(ged_device_t *device, uint32_t stages,
                                            uint32_t replicas) {
  ged_communicator_t *c = GED_CALLOC(ged_communicator_t);
  *c = (ged_communicator_t){device, stages, replicas, PTHREAD_MUTEX_INITIALIZER};
  c->parties = ged_allocated(calloc((size_t)stages * replicas, sizeof *c->parties));
  c->participants = ged_allocated(calloc((size_t)stages * replicas, sizeof *c->participants));
  c->meetings = ged_allocated(calloc((size_t)stages * replicas, sizeof *c->meetings));
  c->device_group = device->backend->create_device_group(device, stages, replicas);
  return c;
}

void ged_communicator_destroy(ged_communicator_t *communicator) {
  if (!communicator) return;
  communicator->device->backend->destroy_device_group(communicator->device_group);
  pthread_mutex_destroy(&communicator->mutex);
  ged_status_free(communicator->reason);
  free(communicator->parties);
  free(communicator->participants);
  free(communicator->meetings);
  free(communicator);
}

ged_device_group_t *ged_communicator_device_group(const ged_communicator_t *communicator) {
  return communicator->device_group;
}

static void release_if_done(participant_t *participant) {
  if (!participant->awaits && !participant->users) participant->released = true;
}

/* With the mutex held. The executor would take GED_UNAVAILABLE for a call to try again. */
static void abort_locked(ged_communicator_t *c, ged_status_t reason) {
  ged_code_t code = ged_status_code(reason);
  if (!c->reason)
    c->reason =
        ged_error(code == GED_UNAVAILABLE ? GED_ABORTED : code, "%s", ged_status_message(reason));
  ged_status_free(reason);
  c->waiting_voters = 0;
  for (participant_t *participant = c->participants;
       participant < c->participants + (size_t)c->stages * c->replicas; participant++) {
    if (!participant->awaits) continue;
    participant->awaits = 0;
    participant->failed = true;
    release_if_done(participant);
  }
}

void ged_communicator_abort(ged_communicator_t *communicator, ged_status_t reason) {
  ged_device_t *device = communicator->device; /* A released rank may destroy the communicator. */
  pthread_mutex_lock(&communicator->mutex);
  abort_locked(communicator, reason);
  pthread_mutex_unlock(&communicator->mutex);
  device->backend->wake(device);
}

ged_status_t ged_too_few_collectives(uint32_t rank) {
  return ged_invalid("rank %" PRIu32 " has ended its step with fewer collectives than another",
                     rank);
}

ged_status_t ged_communicator_check(ged_communicator_t *communicator) {
  pthread_mutex_lock(&communicator->mutex);
  ged_status_t reason = ged_status_clone(communicator->reason);
  pthread_mutex_unlock(&communicator->mutex);
  return reason;
}

void ged_communicator_reset(ged_communicator_t *communicator) {
  pthread_mutex_lock(&communicator->mutex);
  ged_status_free(communicator->reason);
  communicator->reason = GED_OK;
  communicator->meeting_count = 0;
  communicator->votes = 0;
  for (size_t i = 0; i < (size_t)communicator->stages * communicator->replicas; i++)
    communicator->participants[i].vote_differs = false;
  pthread_mutex_unlock(&communicator->mutex);
}

/* The rank at a position of the group that `rank` is in. */
static uint32_t member_of(const ged_communicator_t *c, const ged_rank_group_t *group, uint32_t rank,
                          uint32_t position) {
  uint32_t replica = rank % c->replicas;
  return rank - replica + (uint32_t)ged_rank_group_member(group, replica, position);
}

static bool needs(const ged_communicator_t *c, const meeting_t *meeting, uint32_t rank) {
  return member_of(c, &meeting->group, rank, 0) == meeting->first;
}

/* Whether another rank waits for this one in a collective. The mutex is held. */
static bool is_awaited(const ged_communicator_t *c, uint32_t rank) {
  for (uint32_t other = rank % c->replicas; other < c->stages * c->replicas; other += c->replicas) {
    unsigned awaits = c->participants[other].awaits;
    int64_t stages_on = ((int64_t)rank - other) / c->replicas;
    if ((awaits & RECEIVER && c->parties[other].collective->to == stages_on) ||
        (awaits & SENDER && c->parties[other].collective->from == stages_on))
      return true;
  }
  for (uint32_t i = 0; i < c->meeting_count; i++)
    if (needs(c, &c->meetings[i], rank)) return true;
  return false;
}

/* Ranks whose votes describe different collectives go on, and so come to the first in which they
 * differ. The mutex is held. */
static ged_vote_t count_votes(const ged_communicator_t *c, uint32_t rank) {
  if (c->participants[rank].vote_passed) return GED_VOTE_PASSED;
  if (c->reason) return GED_VOTE_LOST;
  return c->participants[rank].vote_differs || is_awaited(c, rank) ? GED_VOTE_NEEDED
                                                                   : GED_VOTE_PENDING;
}

ged_vote_t ged_communicator_poll_vote(ged_communicator_t *communicator, uint32_t rank) {
  pthread_mutex_lock(&communicator->mutex);
  ged_vote_t vote = count_votes(communicator, rank);
  communicator->participants[rank].vote_passed = false;
  pthread_mutex_unlock(&communicator->mutex);
  return vote;
}

/* Releases the ranks that wait for a vote which is no longer pending. The mutex is held. */
static void release_voters(ged_communicator_t *c) {
  for (uint32_t rank = 0; c->waiting_voters && rank < c->stages * c->replicas; rank++) {
    participant_t *participant = &c->participants[rank];
    if (participant->awaits != VOTE || count_votes(c, rank) == GED_VOTE_PENDING) continue;
    participant->awaits = 0;
    c->waiting_voters--;
    release_if_done(participant);
  }
}

static uint64_t digest_in(const ged_communicator_t *c, uint32_t rank,
                          const ged_rank_group_t *group) {
  const ged_digests_t *digests = c->participants[rank].collectives;
  uint64_t sum = 0;
  for (size_t i = 0; digests && i < digests->size; i++) {
    ged_rank_group_t own = ged_group_among(&digests->data[i].group, c->replicas);
    if (ged_same_rank_group(&own, group)) sum += digests->data[i].sum;
  }
  return sum;
}

/* Compares each rank's vote with that of the next rank round each of its groups. All have voted,
 * and the mutex is held. */
static bool votes_agree(ged_communicator_t *c) {
  bool agree = true;
  for (uint32_t rank = 0; rank < c->stages * c->replicas; rank++) {
    const ged_digests_t *digests = c->participants[rank].collectives;
    for (size_t i = 0; digests && i < digests->size; i++) {
      ged_rank_group_t group = ged_group_among(&digests->data[i].group, c->replicas);
      if (ged_rank_group_fits(&group, c->replicas)) {
        int64_t position = (ged_rank_group_position(&group, rank % c->replicas) + 1) %
                           ged_rank_group_size(&group, c->replicas);
        uint32_t next = member_of(c, &group, rank, (uint32_t)position);
        if (digest_in(c, rank, &group) == digest_in(c, next, &group)) continue;
      }
      c->participants[rank].vote_differs = true;
      agree = false;
    }
  }
  return agree;
}

/* Processes keep no variables past a failure, so a rank among them commits by itself. */
void ged_communicator_vote(ged_communicator_t *communicator, uint32_t rank,
                           const ged_digests_t *collectives) {
  ged_communicator_t *c = communicator;
  uint32_t size = c->stages * c->replicas;
  pthread_mutex_lock(&c->mutex);
  c->participants[rank].vote_passed = c->device->link;
  c->participants[rank].collectives = collectives;
  if (!c->device->link && ++c->votes == size && !c->reason && votes_agree(c)) {
    for (uint32_t i = 0; i < size; i++) c->participants[i].vote_passed = true;
    c->votes = 0;
  }
  release_voters(c); /* At once, so that no abort can fail a wait for a vote that has passed. */
  pthread_mutex_unlock(&c->mutex);
}

void ged_communicator_await_vote(ged_communicator_t *communicator, uint32_t rank) {
  participant_t *participant = &communicator->participants[rank];
  pthread_mutex_lock(&communicator->mutex);
  participant->released = participant->failed = false;
  participant->awaits = VOTE;
  communicator->waiting_voters++;
  release_voters(communicator);
  pthread_mutex_unlock(&communicator->mutex);
}

static ged_status_t mismatch(const ged_communicator_t *c, uint32_t a, uint32_t b) {
  const ged_collective_t *first = c->parties[a].collective, *second = c->parties[b].collective;
  return ged_invalid(
      "ranks disagree: rank %" PRIu32 " is at node \"%s\" (%s of %s), and rank %" PRIu32
      " at node \"%s\" (%s of %s)",
      a, first->node, ged_ops[first->op].name, GED_TYPE_TEXT(&first->given), b, second->node,
      ged_ops[second->op].name,
      GED_TYPE_TEXT(second->op == GED_OP_SEND_RECEIVE ? &second->taken : &second->given));
}

/* Below, the mutex is held, except while bytes move. */

static void begin_use(participant_t *participant, unsigned awaited) {
  participant->awaits &= ~awaited;
  participant->users++;
}

static void end_use(participant_t *participant) {
  participant->users--;
  release_if_done(participant);
}

static ged_status_t run_collective(ged_communicator_t *c, const ged_party_t *parties,
                                   uint32_t count, int threads) {
  pthread_mutex_unlock(&c->mutex);
  ged_status_t status = parties->context->device->backend->run_collective(parties, count, threads);
  pthread_mutex_lock(&c->mutex);
  if (!status) return GED_OK;
  abort_locked(c, ged_status_wrap(status, "node \"%s\" (%s)", parties->collective->node,
                                  ged_ops[parties->collective->op].name));
  for (uint32_t i = 0; i < count; i++) c->participants[parties[i].context->rank].failed = true;
  return ged_status_clone(c->reason);
}

/* Finds or opens the meeting of a rank's collective. Two ranks that would wait for each other in
 * different groups are refused. */
static ged_status_t find_meeting(ged_communicator_t *c, uint32_t rank, meeting_t **out) {
  ged_rank_group_t group = ged_collective_group(c->parties[rank].collective, c->replicas);
  meeting_t own = {group, member_of(c, &group, rank, 0), rank};
  for (*out = c->meetings; *out < c->meetings + c->meeting_count; ++*out) {
    if (!needs(c, *out, rank)) continue;
    if (ged_same_rank_group(&(*out)->group, &group)) return GED_OK;
    if (needs(c, &own, (*out)->opener))
      return ged_status_wrap(mismatch(c, (*out)->opener, rank), "collectives of different groups");
  }
  c->meetings[c->meeting_count++] = own;
  return GED_OK;
}

static ged_status_t run_in_group(ged_communicator_t *c, const ged_party_t *parties, uint32_t count,
                                 int threads) {
  for (uint32_t i = 1; i < count; i++)
    if (!ged_collectives_agree(parties->collective, parties[i].collective))
      return mismatch(c, parties->context->rank, parties[i].context->rank);
  for (uint32_t i = 0; i < count; i++) begin_use(&c->participants[parties[i].context->rank], GROUP);
  ged_status_t status = run_collective(c, parties, count, threads);
  for (uint32_t i = 0; i < count; i++) end_use(&c->participants[parties[i].context->rank]);
  return status;
}

static ged_status_t meet_group(ged_communicator_t *c, uint32_t rank, int threads) {
  meeting_t *meeting;
  GED_TRY(find_meeting(c, rank, &meeting));
  uint32_t count = ++meeting->present;
  if (count < ged_rank_group_size(&meeting->group, c->replicas)) return GED_OK;
  ged_party_t *parties = ged_allocated(calloc(count, sizeof *parties));
  for (uint32_t i = 0; i < count; i++)
    parties[i] = c->parties[member_of(c, &meeting->group, rank, i)];
  *meeting = c->meetings[--c->meeting_count];
  ged_status_t status = run_in_group(c, parties, count, threads);
  free(parties);
  return status;
}

/* Does nothing unless the two wait for each other. */
static ged_status_t meet_pair(ged_communicator_t *c, uint32_t sender, int64_t stages_on) {
  uint32_t receiver = (uint32_t)(sender + stages_on * c->replicas);
  const ged_party_t *from = &c->parties[sender], *to = &c->parties[receiver];
  if (!(c->participants[sender].awaits & RECEIVER) ||
      !(c->participants[receiver].awaits & SENDER) || from->collective->to != stages_on ||
      to->collective->from != -stages_on)
    return GED_OK;
  const ged_type_t *type = &from->collective->given;
  if (type->dtype != to->collective->taken.dtype ||
      ged_type_bytes(type) != ged_type_bytes(&to->collective->taken))
    return mismatch(c, sender, receiver);
  begin_use(&c->participants[sender], RECEIVER);
  begin_use(&c->participants[receiver], SENDER);
  ged_status_t status = run_collective(c, (ged_party_t[]){*from, *to}, 2, 1);
  end_use(&c->participants[sender]);
  end_use(&c->participants[receiver]);
  return status;
}

static ged_status_t at_node(const ged_communicator_t *c, uint32_t rank, ged_status_t status) {
  const ged_collective_t *collective = c->parties[rank].collective;
  return ged_status_wrap(status, "rank %" PRIu32 ": node \"%s\" (%s)", rank, collective->node,
                         ged_ops[collective->op].name);
}

static ged_status_t run_over_link(ged_communicator_t *c, uint32_t rank) {
  pthread_mutex_unlock(&c->mutex);
  ged_status_t status = c->device->backend->run_collective(&c->parties[rank], 1, 1);
  pthread_mutex_lock(&c->mutex);
  return at_node(c, rank, status);
}

ged_status_t ged_communicator_position(const ged_communicator_t *communicator, uint32_t rank,
                                       const ged_collective_t *op, int64_t *out) {
  GED_TRY(ged_collective_check(op, communicator->stages, communicator->replicas, rank));
  ged_rank_group_t group = ged_collective_group(op, communicator->replicas);
  *out = ged_rank_group_position(&group, rank % communicator->replicas);
  return GED_OK;
}

static ged_status_t meet(ged_communicator_t *c, uint32_t rank, int threads) {
  const ged_collective_t *collective = c->parties[rank].collective;
  participant_t *participant = &c->participants[rank];
  GED_TRY(ged_status_clone(c->reason));
  if (collective->op == GED_OP_RANK)
    return at_node(
        c, rank, ged_communicator_position(c, rank, collective, (int64_t *)c->parties[rank].taken));
  GED_TRY(at_node(c, rank, ged_collective_check(collective, c->stages, c->replicas, rank)));
  if (c->device->link) return run_over_link(c, rank);
  if (collective->op != GED_OP_SEND_RECEIVE) {
    participant->awaits = GROUP;
    return meet_group(c, rank, threads);
  }
  participant->awaits = (collective->to ? RECEIVER : 0) | (collective->from ? SENDER : 0);
  GED_TRY(meet_pair(c, rank, collective->to));
  return meet_pair(c, (uint32_t)(rank + collective->from * c->replicas), -collective->from);
}

void ged_communicator_enter(ged_communicator_t *communicator, uint32_t rank,
                            const ged_party_t *party, int threads) {
  participant_t *participant = &communicator->participants[rank];
  pthread_mutex_lock(&communicator->mutex);
  communicator->parties[rank] = *party;
  participant->released = participant->failed = false;
  participant->users = 1;
  ged_status_t status = meet(communicator, rank, threads);
  if (status) {
    participant->failed = true;
    abort_locked(communicator, status);
  }
  end_use(participant);
  release_voters(communicator);
  pthread_mutex_unlock(&communicator->mutex);
}

bool ged_communicator_released(const ged_communicator_t *communicator, uint32_t rank) {
  return communicator->participants[rank].released;
}

ged_status_t ged_communicator_leave(const ged_communicator_t *communicator, uint32_t rank) {
  return communicator->participants[rank].failed ? ged_status_clone(communicator->reason) : GED_OK;
}
