/* The cost model's prices for traffic between devices (cost.h).
 *
 * Ranks fill the machines in order, so a group's strides say how many of its ranks share a machine.
 * A gather or a reduce-scatter then has two phases. Between machines, each rank works with its
 * counterparts on its own share, in a number of rounds that is logarithmic in the machines. Within
 * a machine it exchanges directly with every peer, over as many links at once as it has. */
#include <math.h>

#include "core/target/cost.h"

int64_t ged_devices_per_node(const ged_cost_model_t *model) {
  int64_t given = model->deploy->devices_per_node;
  return given ? given : model->target->devices_per_node;
}

/* A group's ranks: in all, on one machine, and how many machines they are on. */
typedef struct {
  double size, local, nodes;
} placement_t;

/* Where the machines' borders cut through some groups only, those set the pace of all. */
static placement_t place_group(const ged_cost_model_t *model, const ged_rank_group_t *group) {
  int64_t ranks = ged_mesh_size(&model->deploy->mesh, GED_ALL_AXES);
  int64_t per_node = ged_devices_per_node(model), size = ged_rank_group_size(group, ranks);
  if (model->deploy->devices <= per_node || size == 1)
    return (placement_t){(double)size, (double)size, 1};
  ged_rank_group_t own = group->count ? *group : (ged_rank_group_t){1, {{1, ranks}}};
  int64_t local = 1, span = 1;
  for (int i = 0; i < own.count; i++) {
    local *= ged_min(own.factors[i].size, ged_max(per_node / own.factors[i].stride, 1));
    span = own.factors[i].stride * own.factors[i].size;
  }
  if (local == size && per_node % span) local = (size + 1) / 2;
  return (placement_t){(double)size, (double)local, ceil((double)size / (double)local)};
}

/* The time in which a rank exchanges `bytes` with each other rank of its machine. */
static double local_seconds(const ged_target_t *target, const placement_t *group, double bytes) {
  double peers = group->local - 1, turns = peers / fmin(peers, (double)target->peer_links);
  return peers ? bytes * turns / target->peer_link.bytes_per_second : 0;
}

static double latency_seconds(const ged_target_t *target, const placement_t *group) {
  return target->peer_link.latency_seconds +
         ceil(log2(group->nodes)) * target->network.latency_seconds;
}

/* The part of a collective's time that grows with its bytes. */
static double stream_seconds(const ged_target_t *target, ged_opcode_t op, const placement_t *group,
                             double bytes) {
  double share = bytes / group->size, network = target->network.bytes_per_second;
  if (op == GED_OP_HALO)
    return bytes / (group->nodes > 1 ? network : target->peer_link.bytes_per_second);
  if (op == GED_OP_ALL_TO_ALL)
    return fmax(local_seconds(target, group, share),
                share * (group->size - group->local) / network);
  double phases =
      share * (group->nodes - 1) / network + local_seconds(target, group, bytes / group->local);
  return op == GED_OP_ALL_REDUCE ? 2 * phases : phases;
}

double ged_collective_seconds(const ged_cost_model_t *model, ged_opcode_t op, double bytes,
                              const ged_rank_group_t *group) {
  placement_t placement = place_group(model, group);
  return latency_seconds(model->target, &placement) +
         stream_seconds(model->target, op, &placement, bytes);
}

double ged_latency_bound_bytes(const ged_cost_model_t *model, ged_opcode_t op,
                               const ged_rank_group_t *group) {
  placement_t placement = place_group(model, group);
  if (placement.size == 1) placement = (placement_t){2, 2, 1}; /* A group that is joined later. */
  return latency_seconds(model->target, &placement) /
         stream_seconds(model->target, op, &placement, 1);
}

static double link_seconds(const ged_link_rates_t *link, double bytes) {
  return link->latency_seconds + bytes / link->bytes_per_second;
}

double ged_send_seconds(const ged_cost_model_t *model, double bytes) {
  int64_t per_node = ged_devices_per_node(model), devices = model->deploy->devices;
  double within = link_seconds(&model->target->peer_link, bytes);
  double between = link_seconds(&model->target->network, bytes);
  if (devices <= per_node) return within;
  return devices / model->deploy->stages >= per_node ? between : fmax(within, between);
}

double ged_transfer_seconds(const ged_cost_model_t *model, double bytes) {
  return link_seconds(&model->target->host_link, bytes);
}

double ged_collective_payload(const ged_call_t *call, const ged_type_t *result) {
  double given = (double)ged_type_bytes(call->inputs[0]), taken = (double)ged_type_bytes(result);
  return call->op == GED_OP_HALO ? fabs(taken - given) : fmax(given, taken);
}

/* An all-reduce is a reduce-scatter and a gather. Those and halos move the rows that a rank lacks
 * or gives up. A send and a receive travel at once. */
double ged_collective_bytes(const ged_call_t *call, const ged_type_t *result, int64_t ranks) {
  double given = (double)ged_type_bytes(call->inputs[0]), taken = (double)ged_type_bytes(result);
  if (call->op == GED_OP_SEND_RECEIVE) return fmax(given, taken);
  ged_rank_group_t group = ged_rank_group_of(call->op, call->attrs);
  double others = 1 - 1 / (double)ged_rank_group_size(&group, ranks);
  if (call->op == GED_OP_ALL_TO_ALL) return given * others;
  return call->op == GED_OP_ALL_REDUCE ? 2 * given * others : fabs(taken - given);
}
