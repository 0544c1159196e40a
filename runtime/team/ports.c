/* Deals a step's inputs and batches out to the ranks, and finds room for their outputs. */
#include "core/rows.h"
#include "core/tensor_info.h"
#include "runtime/team/team.h"

static ged_status_t open_member(ged_team_t *team, ged_member_t *member) {
  const Ged__V1__Plan *plan = member->plan;
  bool speaks = member->rank == team->speaker;
  member->ports = GED_NEW(&team->memory, const void *, team->port_count);
  member->types = GED_NEW(&team->memory, ged_type_t, team->port_count);
  member->gathered = GED_NEW(&team->memory, ged_blob_t *, team->port_count);
  member->outputs = GED_NEW(&team->memory, void *, plan->n_outputs);
  for (size_t i = 0; i < plan->n_outputs && !speaks; i++)
    GED_TRY(ged_arena_try_alloc(&team->memory, ged_tensor_info_bytes(plan->outputs[i]),
                                "a rank's output", &member->outputs[i]));
  return GED_OK;
}

ged_status_t ged_ports_open(ged_team_t *team) {
  ged_frame_init(&team->frame, team->plan, team->device, &team->memory);
  team->port_count = team->plan->n_inputs + ged_feed_count(team->plan);
  team->feeds = GED_NEW(&team->memory, const void *, ged_feed_count(team->plan));
  for (size_t i = 0; i < team->count; i++) GED_TRY(open_member(team, &team->members[i]));
  return GED_OK;
}

void ged_ports_close(ged_team_t *team) {
  for (ged_member_t *member = team->members; member < team->members + team->count; member++)
    for (size_t i = 0; member->gathered && i < team->port_count; i++)
      ged_blob_release(member->gathered[i]);
}

/* Rows that lie together stay where they are. */
static ged_status_t take_rows(const ged_team_t *team, ged_member_t *member, size_t port, int axis) {
  const ged_device_tensor_t *whole = &team->frame.inputs[port].tensor;
  uint32_t replicas = team->plan->deployment->replicas;
  int64_t extent = whole->type.dims[axis];
  ged_rows_t rows = ged_shared_rows(NULL, extent, replicas, member->number % replicas);
  ged_type_t *type = &member->types[port];
  *type = whole->type;
  type->dims[axis] = rows.end - rows.first;
  if (ged_type_bytes(type) == 0) return GED_OK;
  int64_t outer = ged_type_span(type, 0, axis), run = ged_type_bytes(type) / outer;
  int64_t row = run / type->dims[axis];
  const char *first = member->ports[port] = whole->memory.base + rows.first * row;
  if (outer == 1) return GED_OK;
  GED_TRY(ged_blob_fit(&member->gathered[port], (size_t)(outer * run), team->memory.budget,
                       "a rank's rows"));
  member->ports[port] = member->gathered[port]->data;
  for (int64_t i = 0; i < outer; i++)
    memcpy(member->gathered[port]->data + i * run, first + i * extent * row, (size_t)run);
  return GED_OK;
}

ged_status_t ged_ports_deal(ged_team_t *team, const ged_loop_t *loop) {
  const Ged__V1__Deployment *deployment = team->plan->deployment;
  GED_TRY(ged_frame_begin_step(&team->frame, loop, team->feeds));
  if (team->plan->n_gears) GED_TRY(ged_gear_of(team->plan, loop->types, &team->gear));
  for (ged_member_t *member = team->members; member < team->members + team->count; member++) {
    for (size_t i = 0; i < team->port_count; i++) {
      member->ports[i] = team->frame.inputs[i].tensor.memory.base;
      member->types[i] = team->frame.inputs[i].tensor.type;
    }
    for (size_t i = 0; i < deployment->n_shared; i++)
      GED_TRY(
          take_rows(team, member, deployment->shared[i]->port, (int)deployment->shared[i]->axis));
  }
  return GED_OK;
}
