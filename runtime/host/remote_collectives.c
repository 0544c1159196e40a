#include "runtime/host/remote_collectives.h"

#include "core/base/alloc.h"
#include "core/base/blob.h"
#include "runtime/host/preempt.h"

struct ged_remote_collectives {
  const ged_link_t *link;
  ged_budget_t *budget;
  uint32_t replicas;
  /* The group of the collective at hand, how many ranks it has, and which of them this is. */
  const ged_rank_group_t *group;
  uint32_t size, position;
  ged_blob_t *buffer;
  ged_party_t *terms; /* By position. */
  ged_link_message_t *messages;
  size_t message_count;
};

ged_remote_collectives_t *ged_remote_collectives_create(const ged_link_t *link, uint32_t replicas,
                                                        ged_budget_t *budget) {
  ged_remote_collectives_t *c = GED_CALLOC(ged_remote_collectives_t);
  *c = (ged_remote_collectives_t){link, budget, replicas};
  c->terms = ged_allocated(calloc(replicas, sizeof *c->terms));
  c->messages = ged_allocated(calloc(2 * (size_t)replicas, sizeof *c->messages));
  return c;
}

void ged_remote_collectives_destroy(ged_remote_collectives_t *remote) {
  if (!remote) return;
  ged_blob_release(remote->buffer);
  free(remote->terms);
  free(remote->messages);
  free(remote);
}

static void add_message_to_rank(ged_remote_collectives_t *c, int64_t rank, bool incoming,
                                const void *data, int64_t bytes) {
  c->messages[c->message_count++] =
      (ged_link_message_t){(uint32_t)rank, incoming, (void *)data, (size_t)bytes};
}

static void add_message(ged_remote_collectives_t *c, uint32_t position, bool incoming,
                        const void *data, int64_t bytes) {
  uint32_t replica = c->link->rank % c->replicas;
  int64_t peer = c->link->rank - replica + ged_rank_group_member(c->group, replica, position);
  add_message_to_rank(c, peer, incoming, data, bytes);
}

static ged_status_t exchange(ged_remote_collectives_t *c) {
  size_t count = c->message_count;
  c->message_count = 0;
  GED_TRY(ged_check_stopped()); /* What was to be sent may be partial. */
  return c->link->exchange(c->messages, count);
}

static ged_status_t make_room(ged_remote_collectives_t *c, int64_t bytes, char **out) {
  GED_TRY(ged_blob_fit(&c->buffer, (size_t)bytes, c->budget, "a collective's messages"));
  *out = (char *)c->buffer->data;
  return GED_OK;
}

/* A rank's share of the bytes that are summed. */
static ged_rows_t piece_of(const ged_remote_collectives_t *c, const ged_party_t *party,
                           uint32_t position) {
  const ged_type_t *type = &party->collective->given;
  int64_t size = (int64_t)ged_dtype_size(type->dtype);
  ged_rows_t piece = ged_shared_rows(NULL, ged_type_elements(type), c->size, position);
  return (ged_rows_t){piece.first * size, piece.end * size};
}

static ged_status_t reduce_scatter(ged_remote_collectives_t *c, const ged_party_t *party,
                                   char *out) {
  ged_rows_t own = piece_of(c, party, c->position);
  int64_t bytes = own.end - own.first;
  char *buffer;
  GED_TRY(make_room(c, bytes * c->size, &buffer));
  for (uint32_t i = 0; i < c->size; i++) {
    ged_rows_t piece = piece_of(c, party, i);
    c->terms[i] = (ged_party_t){party->collective,
                                i == c->position ? party->given + own.first : buffer + i * bytes};
    if (i == c->position) continue;
    add_message(c, i, true, c->terms[i].given, bytes);
    add_message(c, i, false, party->given + piece.first, piece.end - piece.first);
  }
  GED_TRY(exchange(c));
  int64_t size = (int64_t)ged_dtype_size(party->collective->given.dtype);
  ged_collective_sum(c->terms, c->size, 0, bytes / size, out);
  return GED_OK;
}

static ged_status_t all_reduce(ged_remote_collectives_t *c, const ged_party_t *party) {
  ged_rows_t own = piece_of(c, party, c->position);
  GED_TRY(reduce_scatter(c, party, party->taken + own.first));
  for (uint32_t i = 0; i < c->size; i++) {
    if (i == c->position) continue;
    ged_rows_t piece = piece_of(c, party, i);
    add_message(c, i, true, party->taken + piece.first, piece.end - piece.first);
    add_message(c, i, false, party->taken + own.first, own.end - own.first);
  }
  return exchange(c);
}

static ged_status_t all_to_all(ged_remote_collectives_t *c, const ged_party_t *party) {
  int64_t row = ged_type_bytes(&party->collective->given) / c->size;
  if (!row) return GED_OK;
  memcpy(party->taken + c->position * row, party->given + c->position * row, (size_t)row);
  for (uint32_t i = 0; i < c->size; i++) {
    if (i == c->position) continue;
    add_message(c, i, true, party->taken + i * row, row);
    add_message(c, i, false, party->given + i * row, row);
  }
  return exchange(c);
}

static ged_rows_t rows_between(const ged_collective_t *collective, uint32_t from, uint32_t to) {
  return ged_rows_common(ged_rows_given(collective, from), ged_rows_taken(collective, to));
}

static int64_t bytes_of(const ged_collective_t *collective, ged_rows_t rows) {
  ged_type_t type = collective->given;
  type.dims[1] = rows.end - rows.first;
  return ged_type_bytes(&type);
}

/* For rows that lie together in every rank's tensors. */
static ged_status_t exchange_in_place(ged_remote_collectives_t *c, const ged_party_t *party) {
  const ged_collective_t *collective = party->collective;
  int64_t given = ged_rows_given(collective, c->position).first;
  int64_t taken = ged_rows_taken(collective, c->position).first;
  int64_t row = bytes_of(collective, (ged_rows_t){0, 1});
  for (uint32_t i = 0; i < c->size; i++) {
    ged_rows_t in = rows_between(collective, i, c->position);
    ged_rows_t out = rows_between(collective, c->position, i);
    if (i != c->position && in.first < in.end)
      add_message(c, i, true, party->taken + (in.first - taken) * row, bytes_of(collective, in));
    if (i != c->position && out.first < out.end)
      add_message(c, i, false, party->given + (out.first - given) * row, bytes_of(collective, out));
  }
  return exchange(c);
}

/* The buffer has what comes in, by position, and then what goes out. */
static ged_status_t exchange_packed(ged_remote_collectives_t *c, const ged_party_t *party) {
  const ged_collective_t *collective = party->collective;
  int64_t incoming = ged_type_bytes(&collective->taken), bytes = incoming;
  for (uint32_t i = 0; i < c->size; i++)
    bytes += bytes_of(collective, rows_between(collective, c->position, i));
  char *buffer;
  GED_TRY(make_room(c, bytes, &buffer));
  char *next_in = buffer, *next_out = buffer + incoming;
  for (uint32_t i = 0; i < c->size; i++) {
    if (i == c->position) continue;
    ged_rows_t in = rows_between(collective, i, c->position);
    ged_rows_t out = rows_between(collective, c->position, i);
    ged_rows_copy(collective, next_out, out, party->given, ged_rows_given(collective, c->position));
    if (in.first < in.end) add_message(c, i, true, next_in, bytes_of(collective, in));
    if (out.first < out.end) add_message(c, i, false, next_out, bytes_of(collective, out));
    c->terms[i].given = next_in;
    next_in += bytes_of(collective, in);
    next_out += bytes_of(collective, out);
  }
  GED_TRY(exchange(c));
  for (uint32_t i = 0; i < c->size; i++)
    if (i != c->position)
      ged_rows_copy(collective, party->taken, ged_rows_taken(collective, c->position),
                    c->terms[i].given, rows_between(collective, i, c->position));
  return GED_OK;
}

static ged_status_t trade_rows(ged_remote_collectives_t *c, const ged_party_t *party) {
  const ged_collective_t *collective = party->collective;
  ged_rows_copy(collective, party->taken, ged_rows_taken(collective, c->position), party->given,
                ged_rows_given(collective, c->position));
  return collective->given.dims[0] == 1 ? exchange_in_place(c, party) : exchange_packed(c, party);
}

static ged_status_t send_receive(ged_remote_collectives_t *c, const ged_party_t *party) {
  const ged_collective_t *collective = party->collective;
  if (collective->from)
    add_message_to_rank(c, c->link->rank + collective->from * c->replicas, true, party->taken,
                        ged_type_bytes(&collective->taken));
  if (collective->to)
    add_message_to_rank(c, c->link->rank + collective->to * c->replicas, false, party->given,
                        ged_type_bytes(&collective->given));
  return exchange(c);
}

static ged_status_t run(ged_remote_collectives_t *remote, const ged_party_t *party) {
  switch (party->collective->op) {
  case GED_OP_ALL_REDUCE: return all_reduce(remote, party);
  case GED_OP_REDUCE_SCATTER: return reduce_scatter(remote, party, party->taken);
  case GED_OP_ALL_TO_ALL: return all_to_all(remote, party);
  case GED_OP_SEND_RECEIVE: return send_receive(remote, party);
  default: return trade_rows(remote, party);
  }
}

ged_status_t ged_remote_collectives_run(ged_remote_collectives_t *remote,
                                        const ged_party_t *party) {
  remote->group = &party->collective->group;
  remote->size = (uint32_t)ged_rank_group_size(remote->group, remote->replicas);
  remote->position =
      (uint32_t)ged_rank_group_position(remote->group, remote->link->rank % remote->replicas);
  GED_TRY(run(remote, party));
  return ged_check_stopped();
}
