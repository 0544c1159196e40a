/* Divides a step's inputs and batches among the ranks, and finds room for their outputs. */
#include "core/plan/tensor_info.h"
#include "runtime/exec/multi_rank/multi_rank.h"

static ged_status_t open_member(ged_multi_rank_t *multi_rank, ged_member_t *member) {
  const Ged__V1__Plan *plan = member->plan;
  bool returns_results = member->rank == multi_rank->result_rank;
  member->ports = GED_NEW(&multi_rank->memory, const void *, multi_rank->port_count);
  member->types = GED_NEW(&multi_rank->memory, ged_type_t, multi_rank->port_count);
  member->gathered = GED_NEW(&multi_rank->memory, ged_blob_t *, multi_rank->port_count);
  member->outputs = GED_NEW(&multi_rank->memory, void *, plan->n_outputs);
  for (size_t i = 0; i < plan->n_outputs && !returns_results; i++)
    GED_TRY(ged_arena_try_alloc(&multi_rank->memory, ged_tensor_info_bytes(plan->outputs[i]),
                                "a rank's output", &member->outputs[i]));
  return GED_OK;
}

ged_status_t ged_ports_open(ged_multi_rank_t *multi_rank) {
  ged_frame_init(&multi_rank->frame, multi_rank->plan, multi_rank->device, &multi_rank->memory);
  multi_rank->port_count = multi_rank->plan->n_inputs + ged_feed_count(multi_rank->plan);
  multi_rank->feeds = GED_NEW(&multi_rank->memory, const void *, ged_feed_count(multi_rank->plan));
  for (size_t i = 0; i < multi_rank->count; i++)
    GED_TRY(open_member(multi_rank, &multi_rank->members[i]));
  return GED_OK;
}

void ged_ports_close(ged_multi_rank_t *multi_rank) {
  for (ged_member_t *member = multi_rank->members; member < multi_rank->members + multi_rank->count;
       member++)
    for (size_t i = 0; member->gathered && i < multi_rank->port_count; i++)
      ged_blob_release(member->gathered[i]);
}

/* Rows that lie together stay where they are. */
static ged_status_t take_rows(const ged_multi_rank_t *multi_rank, ged_member_t *member, size_t port,
                              int axis) {
  const ged_device_tensor_t *whole = &multi_rank->frame.inputs[port].tensor;
  int64_t extent = whole->type.dims[axis];
  ged_rows_t rows = ged_mesh_fed_rows(&multi_rank->mesh, extent, member->replica);
  ged_type_t *type = &member->types[port];
  *type = whole->type;
  type->dims[axis] = rows.end - rows.first;
  if (ged_type_bytes(type) == 0) return GED_OK;
  int64_t outer = ged_type_span(type, 0, axis), run = ged_type_bytes(type) / outer;
  int64_t row = run / type->dims[axis];
  const char *first = member->ports[port] = whole->memory.base + rows.first * row;
  if (outer == 1) return GED_OK;
  GED_TRY(ged_blob_fit(&member->gathered[port], (size_t)(outer * run), multi_rank->memory.budget,
                       "a rank's rows"));
  member->ports[port] = member->gathered[port]->data;
  for (int64_t i = 0; i < outer; i++)
    memcpy(member->gathered[port]->data + i * run, first + i * extent * row, (size_t)run);
  return GED_OK;
}

ged_status_t ged_ports_scatter(ged_multi_rank_t *multi_rank, const ged_loop_t *loop) {
  const Ged__V1__Deployment *deployment = multi_rank->plan->deployment;
  GED_TRY(ged_frame_begin_step(&multi_rank->frame, loop, multi_rank->feeds));
  if (multi_rank->plan->n_gears)
    GED_TRY(ged_gear_of(multi_rank->plan, loop->types, &multi_rank->gear));
  for (ged_member_t *member = multi_rank->members; member < multi_rank->members + multi_rank->count;
       member++) {
    for (size_t i = 0; i < multi_rank->port_count; i++) {
      member->ports[i] = multi_rank->frame.inputs[i].tensor.memory.base;
      member->types[i] = multi_rank->frame.inputs[i].tensor.type;
    }
    for (size_t i = 0; i < deployment->n_shared; i++)
      GED_TRY(take_rows(multi_rank, member, deployment->shared[i]->port,
                        (int)deployment->shared[i]->axis));
  }
  return GED_OK;
}
