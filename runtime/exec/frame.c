#include "runtime/exec/frame.h"

#include <inttypes.h>

#include "core/plan/statistics.h"
#include "core/plan/tensor_info.h"

static ged_frame_tensor_t *add_places(ged_frame_tensor_t *place, const char *kind,
                                      Ged__V1__TensorInfo *const *infos, size_t count) {
  for (size_t i = 0; i < count; i++)
    *place++ = (ged_frame_tensor_t){{ged_tensor_info_type(infos[i])}, infos[i], kind};
  return place;
}

void ged_frame_init(ged_frame_t *frame, const Ged__V1__Plan *plan, ged_device_t *device,
                    ged_arena_t *arena) {
  *frame = (ged_frame_t){plan, device, .may_block = true};
  frame->variables = GED_NEW(arena, ged_region_t *, plan->n_variables);
  frame->placements = GED_NEW(arena, ged_variable_placement_t, plan->n_variables);
  for (size_t i = 0; i < plan->n_variables; i++)
    frame->placements[i].home = ged_variable_home(device, plan->variables[i]);
  frame->symbols = GED_NEW(arena, int64_t, plan->n_symbols);
  frame->bindings = GED_NEW(arena, const Ged__V1__Binding *, plan->n_symbols);
  frame->inputs = GED_NEW(arena, ged_frame_tensor_t,
                          plan->n_inputs + ged_feed_count(plan) + plan->n_outputs + plan->n_slots);
  frame->outputs = frame->feeds = add_places(frame->inputs, "input", plan->inputs, plan->n_inputs);
  for (size_t i = 0; i < plan->n_queues; i++)
    frame->outputs = add_places(frame->outputs, "queue tensor", plan->queues[i]->tensors,
                                plan->queues[i]->n_tensors);
  frame->slots = add_places(frame->outputs, "output", plan->outputs, plan->n_outputs);
  add_places(frame->slots, "value", plan->slots, plan->n_slots);
  for (ged_frame_tensor_t *place = frame->outputs; place < frame->slots + plan->n_slots; place++)
    place->pooled = place >= frame->slots || ged_tensor_info_open(place->info);
  const bool *swapped = ged_swapped_slots(plan, arena);
  for (size_t i = 0; i < plan->n_slots; i++) frame->slots[i].swapped = swapped[i];
  frame->stashes = ged_stashes_create(plan, swapped, device->target, arena);
  for (size_t i = 0; i < plan->n_stashes; i++) frame->slots[plan->stashes[i]->slot].pooled = false;
}

void ged_frame_drop_tensors(ged_frame_t *frame) {
  for (ged_frame_tensor_t *place = frame->outputs; place < frame->slots + frame->plan->n_slots;
       place++)
    if (place->pooled) ged_region_free(frame->device, &place->tensor.memory);
  ged_region_free(frame->device, &frame->stashes.swapped);
}

void ged_frame_drop_arena(ged_frame_t *frame) {
  ged_region_free(frame->device, &frame->arena);
  ged_region_free(frame->device, &frame->host.arena);
  ged_region_free(frame->device, &frame->scratch);
}

void ged_frame_destroy(ged_frame_t *frame) {
  ged_frame_drop_tensors(frame);
  ged_frame_drop_arena(frame);
  ged_region_free(frame->device, &frame->weights);
  ged_region_free(frame->device, &frame->host.weights);
  ged_region_free(frame->device, &frame->counters);
  for (size_t i = 0; i < frame->plan->n_variables; i++)
    ged_region_free(frame->device, &frame->placements[i].copy);
}

ged_frame_tensor_t *ged_frame_tensor(const ged_frame_t *frame, Ged__V1__Space space,
                                     uint32_t index) {
  switch (space) {
  case GED__V1__SPACE__SPACE_INPUT:
    return frame->weight_inputs ? &frame->weight_inputs[index] : &frame->inputs[index];
  case GED__V1__SPACE__SPACE_QUEUE: return &frame->feeds[index];
  case GED__V1__SPACE__SPACE_OUTPUT: return &frame->outputs[index];
  case GED__V1__SPACE__SPACE_SLOT: return &frame->slots[index];
  default: return NULL;
  }
}

static ged_status_t about(const ged_frame_tensor_t *place, ged_status_t status) {
  return ged_status_wrap(status, "%s \"%s\"", place->kind, place->info->name);
}

static size_t bytes_of(const ged_type_t *type) { return (size_t)ged_type_bytes(type); }

ged_status_t ged_frame_begin_step(ged_frame_t *frame, const ged_loop_t *loop,
                                  const void *const *feeds) {
  ged_stashes_empty(&frame->stashes, frame->plan);
  for (ged_frame_tensor_t *place = frame->inputs; place < frame->outputs; place++) {
    ged_type_t *type = &place->tensor.type;
    *type = loop->types ? loop->types[place - frame->inputs] : ged_tensor_info_type(place->info);
    GED_TRY(about(place, ged_type_check(type)));
    GED_TRY(about(place, ged_tensor_info_accept(place->info, type)));
    const void *data =
        place < frame->feeds ? loop->inputs[place - frame->inputs] : feeds[place - frame->feeds];
    place->tensor.memory = (ged_region_t){(char *)data, bytes_of(type)};
  }
  for (ged_frame_tensor_t *place = frame->outputs; place < frame->slots; place++) {
    if (place->pooled) continue;
    place->tensor.memory =
        (ged_region_t){loop->outputs[place - frame->outputs], bytes_of(&place->tensor.type)};
  }
  return GED_OK;
}

ged_status_t ged_frame_place_variables(ged_frame_t *frame, ged_region_t *const *variables,
                                       bool may_move) {
  for (size_t i = 0; i < frame->plan->n_variables; i++) {
    const Ged__V1__PlanVariable *variable = frame->plan->variables[i];
    GED_TRY(ged_status_wrap(
        ged_place_variable(&frame->placements[i], variables[i], may_move, &frame->variables[i]),
        "variable \"%s\"", variable->info->name));
  }
  return GED_OK;
}

/* Allocates a region that takes the place of one of `replaced` bytes, within the session's limit.
 */
static ged_status_t allocate(const ged_frame_t *frame, ged_memory_t *memory, size_t bytes,
                             size_t replaced, const char *what, ged_region_t *out) {
  ged_model_charge_t *charge = frame->charge;
  if (!charge) return ged_region_alloc_in(memory, bytes, what, out);
  GED_TRY(ged_budget_attribute(charge->part, bytes - replaced, what));
  ged_status_t status = ged_region_alloc_in(memory, bytes, what, out);
  if (status)
    ged_budget_disown(charge->part, bytes - replaced);
  else
    charge->bytes += bytes - replaced;
  return status;
}

/* By half at least, if that fits, so that a need which creeps up costs few allocations. */
ged_status_t ged_frame_fit(const ged_frame_t *frame, ged_memory_t *memory, ged_region_t *region,
                           size_t bytes, const char *what) {
  if (region->base && bytes <= region->bytes) return GED_OK;
  GED_TRY(ged_frame_block(frame));
  size_t old = region->bytes, ample = old + old / 2;
  ged_region_free(frame->device, region);
  if (ample > bytes) ged_status_free(allocate(frame, memory, ample, old, what, region));
  if (!region->base) GED_TRY(allocate(frame, memory, bytes, old, what, region));
  if (memory->populate) memory->populate(memory, region, frame->cancel);
  return GED_OK;
}

ged_status_t ged_frame_fit_program(ged_frame_t *frame, const ged_program_bytes_t *needs) {
  const ged_device_t *device = frame->device;
  GED_TRY(ged_frame_fit(frame, device->memory, &frame->arena, needs->arena, "the arena"));
  if (needs->host_arena)
    GED_TRY(ged_frame_fit(frame, device->staging, &frame->host.arena, needs->host_arena,
                          "the host's part of the arena"));
  return ged_frame_fit(frame, device->memory, &frame->scratch, needs->scratch,
                       "the kernels' scratch");
}

ged_status_t ged_frame_reserve(ged_frame_t *frame, ged_frame_tensor_t *place,
                               const ged_type_t *type) {
  ged_memory_t *memory = place->swapped ? frame->device->staging : frame->device->memory;
  if (place->pooled)
    GED_TRY(
        about(place, ged_frame_fit(frame, memory, &place->tensor.memory, bytes_of(type), "it")));
  place->tensor.type = *type;
  return GED_OK;
}

/* The source gets the target's memory, so a While alternates between two regions. */
static void take(ged_frame_tensor_t *target, ged_frame_tensor_t *source) {
  ged_device_tensor_t taken = source->tensor;
  source->tensor.memory = target->tensor.memory;
  target->tensor = taken;
}

static ged_status_t clear(ged_frame_t *frame, ged_frame_tensor_t *target) {
  ged_type_t type = ged_tensor_info_type(target->info);
  for (int axis = 0; axis < type.rank; axis++)
    if (axis == 0 || type.dims[axis] < 0) type.dims[axis] = 0;
  return ged_frame_reserve(frame, target, &type);
}

/* The type of a list that has one more entry. */
static ged_status_t lengthen(const ged_type_t *list, const ged_type_t *entry, ged_type_t *out) {
  int64_t dims[GED_MAX_RANK + 1] = {list->dims[0] + 1};
  memcpy(dims + 1, entry->dims, sizeof entry->dims);
  if (list->dims[0] && memcmp(list->dims + 1, dims + 1, (size_t)entry->rank * sizeof *dims) != 0)
    return ged_invalid("iteration %" PRId64 " gives %s, which does not stack on %s", list->dims[0],
                       GED_TYPE_TEXT(entry), GED_TYPE_TEXT(list));
  return ged_type_make(entry->dtype, dims, (size_t)entry->rank + 1, out);
}

/* It doubles or fails. Smaller increases near the budget's end would each copy everything. */
static ged_status_t grow_list(ged_frame_t *frame, ged_region_t *list, size_t kept, size_t bytes) {
  GED_TRY(ged_frame_block(frame));
  ged_region_t larger;
  GED_TRY(allocate(frame, frame->device->memory, bytes > 2 * kept ? bytes : 2 * kept, list->bytes,
                   "what the loop collects", &larger));
  ged_status_t status = ged_region_copy(&larger, 0, list, kept);
  ged_region_free(frame->device, status ? &larger : list);
  if (!status) *list = larger;
  return status;
}

static ged_status_t append(ged_frame_t *frame, ged_frame_tensor_t *list,
                           const ged_frame_tensor_t *entry) {
  ged_region_t *memory = &list->tensor.memory;
  ged_type_t type;
  GED_TRY(lengthen(&list->tensor.type, &entry->tensor.type, &type));
  size_t bytes = bytes_of(&type), added = bytes_of(&entry->tensor.type);
  GED_TRY(ged_frame_synchronize(frame));
  if (bytes > memory->bytes) GED_TRY(grow_list(frame, memory, bytes - added, bytes));
  GED_TRY(ged_region_copy(memory, bytes - added, &entry->tensor.memory, added));
  list->tensor.type = type;
  return GED_OK;
}

/* Points a slot at the tensor of its stash that the program will write or read. */
static ged_status_t use_stash(ged_frame_t *frame, const Ged__V1__Move *move) {
  ged_frame_tensor_t *slot = &frame->slots[move->target];
  ged_stashes_t *stashes = &frame->stashes;
  ged_region_t *region = slot->swapped ? &stashes->swapped : &frame->arena;
  size_t start = slot->swapped ? 0 : stashes->start;
  GED_TRY(ged_frame_fit(frame, slot->swapped ? frame->device->staging : frame->device->memory,
                        region, start + stashes->layout.bytes[slot->swapped],
                        "the activations that wait between passes"));
  slot->tensor.memory = (ged_region_t){region->base + start + ged_stashes_move(stashes, move),
                                       bytes_of(&slot->tensor.type), .memory = region->memory};
  return GED_OK;
}

ged_status_t ged_frame_move(ged_frame_t *frame, const Ged__V1__Move *move) {
  ged_frame_tensor_t *target = &frame->slots[move->target], *source = &frame->slots[move->source];
  if (ged_move_uses_stash(move)) return use_stash(frame, move);
  switch (move->kind) {
  case GED__V1__MOVE_KIND__MOVE_KIND_CLEAR: return clear(frame, target);
  case GED__V1__MOVE_KIND__MOVE_KIND_APPEND: return about(target, append(frame, target, source));
  default: take(target, source); return GED_OK;
  }
}

ged_status_t ged_frame_element(const ged_frame_t *frame, const ged_frame_tensor_t *place,
                               size_t position, int64_t *out) {
  GED_TRY(ged_frame_synchronize(frame));
  ged_dtype_t dtype = place->tensor.type.dtype;
  uint64_t element;
  size_t bytes = ged_dtype_size(dtype);
  GED_TRY(about(place, ged_region_read(&place->tensor.memory, position * bytes, &element, bytes)));
  int64_t value = ged_get_int(dtype, &element, 0);
  *out = dtype == GED_U64 && value < 0 ? GED_DIM_LIMIT : ged_dim_clamped(value);
  return GED_OK;
}

ged_status_t ged_frame_bind(ged_frame_t *frame, const Ged__V1__Binding *binding) {
  const ged_frame_tensor_t *place = ged_frame_tensor(frame, binding->space, binding->index);
  int64_t *symbol = &frame->symbols[binding->symbol];
  frame->bindings[binding->symbol] = binding;
  if (binding->element) return ged_frame_element(frame, place, binding->position, symbol);
  *symbol = place->tensor.type.dims[binding->position];
  return GED_OK;
}
