#include "taskgen/link/ports.h"

#include "taskgen/link/edit.h"

typedef GED_VEC(Ged__V1__TensorInfo *) infos_t;

typedef struct {
  infos_t inputs, feeds, outputs;
  GED_VEC(Ged__V1__PlanQueue *) queues;
} interface_t;

Ged__V1__TensorInfo *ged_port_info(const ged_port_t *port, ged_arena_t *arena) {
  Ged__V1__TensorInfo *info = GED_MESSAGE(arena, TensorInfo, tensor_info);
  info->name = ged_arena_strdup(arena, port->name ? port->name : "");
  info->dtype = (Ged__V1__DataType)port->type.dtype;
  info->n_dims = (size_t)port->type.rank;
  info->dims = GED_NEW(arena, int64_t, info->n_dims);
  for (int axis = 0; axis < port->type.rank; axis++)
    info->dims[axis] = ged_dim_known(port->type.dims[axis]) ? port->type.dims[axis] : -1;
  return info;
}

static void add_queue(interface_t *interface, const ged_node_t *node, ged_arena_t *arena) {
  Ged__V1__PlanQueue *queue = GED_MESSAGE(arena, PlanQueue, plan_queue);
  queue->name = (char *)node->origin.name;
  queue->n_tensors = node->output_count;
  queue->tensors = GED_NEW(arena, Ged__V1__TensorInfo *, node->output_count);
  for (uint32_t i = 0; i < node->output_count; i++) {
    queue->tensors[i] =
        ged_port_info(&(ged_port_t){node->outputs[i].name, node->outputs[i].type}, arena);
    GED_PUSH(arena, &interface->feeds, queue->tensors[i]);
  }
  GED_PUSH(arena, &interface->queues, queue);
}

static interface_t interface_of(const ged_graph_t *graph, ged_arena_t *arena) {
  interface_t interface = {0};
  GED_EACH_NODE (&graph->root, node) {
    if (node->op == GED_OP_GET_NEXT) add_queue(&interface, node, arena);
    if (node->op != GED_OP_INPUT && node->op != GED_OP_OUTPUT) continue;
    bool enters = node->op == GED_OP_INPUT;
    ged_port_t port = {node->origin.name, (enters ? node->outputs : ged_input(node, 0))->type};
    infos_t *list = enters ? &interface.inputs : &interface.outputs;
    GED_PUSH(arena, list, ged_port_info(&port, arena));
  }
  return interface;
}

static ged_status_t widen(const infos_t *all, const infos_t *gear, const char *what) {
  if (all->size != gear->size)
    return ged_invalid("it has %zu %ss, and the first has %zu", gear->size, what, all->size);
  for (size_t i = 0; i < all->size; i++) {
    Ged__V1__TensorInfo *wide = all->data[i], *own = gear->data[i];
    if (wide->dtype != own->dtype || wide->n_dims != own->n_dims)
      return ged_invalid("%s \"%s\" has another element type or rank than in the first", what,
                         wide->name);
    for (size_t axis = 0; axis < wide->n_dims; axis++)
      if (wide->dims[axis] != own->dims[axis]) wide->dims[axis] = -1;
  }
  return GED_OK;
}

static ged_status_t fill_gear(const interface_t *all, const ged_graph_t *graph, ged_arena_t *arena,
                              Ged__V1__Gear *gear) {
  interface_t own = interface_of(graph, arena);
  GED_TRY(widen(&all->inputs, &own.inputs, "input"));
  GED_TRY(widen(&all->feeds, &own.feeds, "queue tensor"));
  GED_TRY(widen(&all->outputs, &own.outputs, "output"));
  for (size_t i = 0; i < own.feeds.size; i++) GED_PUSH(arena, &own.inputs, own.feeds.data[i]);
  GED_SET_LIST(gear, inputs, own.inputs);
  GED_SET_LIST(gear, outputs, own.outputs);
  return GED_OK;
}

ged_status_t ged_link_ports(const ged_module_t *modules, const ged_gear_table_t *gears,
                            ged_arena_t *arena, Ged__V1__Plan *plan) {
  interface_t all = interface_of(modules->partition.graph, arena);
  GED_SET_LIST(plan, inputs, all.inputs);
  GED_SET_LIST(plan, outputs, all.outputs);
  GED_SET_LIST(plan, queues, all.queues);
  plan->n_gears = gears->count;
  plan->gears = GED_NEW(arena, Ged__V1__Gear *, gears->count);
  for (size_t i = 0; i < gears->count; i++) {
    Ged__V1__Gear *gear = plan->gears[i] = GED_MESSAGE(arena, Gear, gear);
    gear->n_values = gears->width;
    gear->values = (int64_t *)gears->values + i * gears->width;
    GED_TRY(ged_status_wrap(fill_gear(&all, modules[i].partition.graph, arena, gear), "gear %s",
                            ged_gear_text(gears, i, arena)));
  }
  return GED_OK;
}

/* The plan's slots of one type. */
typedef struct {
  GED_VEC(uint32_t) numbers;
  const ged_partition_t *user; /* The latest, which has taken... */
  size_t taken;                /* ...this many of them. */
} alike_t;

static alike_t *find_alike(ged_plan_slots_t *slots, const ged_type_t *type, ged_arena_t *arena) {
  int64_t *key = GED_NEW(arena, int64_t, 1 + type->rank);
  key[0] = type->dtype;
  memcpy(key + 1, type->dims, (size_t)type->rank * sizeof *key);
  void **entry = ged_map_slot(&slots->by_type, arena, key, (size_t)(1 + type->rank) * sizeof *key);
  if (!*entry) *entry = GED_NEW(arena, alike_t, 1);
  return *entry;
}

const uint32_t *ged_link_slots(ged_plan_slots_t *slots, const ged_partition_t *partition,
                               ged_arena_t *arena) {
  uint32_t *numbers = GED_NEW(arena, uint32_t, partition->slots.size);
  uint32_t first_loop =
      slots->stashes.size ? slots->stashes.data[slots->stashes.size - 1]->loop + 1 : 0;
  for (size_t i = 0; i < partition->slots.size; i++) {
    const ged_port_t *slot = &partition->slots.data[i];
    alike_t *alike = ged_type_known(&slot->type) && !slot->depth
                         ? find_alike(slots, &slot->type, arena)
                         : &(alike_t){0};
    if (alike->user != partition) alike->user = partition, alike->taken = 0;
    if (alike->taken == alike->numbers.size) {
      GED_PUSH(arena, &alike->numbers, (uint32_t)slots->infos.size);
      GED_PUSH(arena, &slots->infos, ged_port_info(slot, arena));
    }
    numbers[i] = alike->numbers.data[alike->taken++];
    if (!slot->depth) continue;
    Ged__V1__Stash stash = {PROTOBUF_C_MESSAGE_INIT(&ged__v1__stash__descriptor), numbers[i],
                            slot->depth, first_loop + slot->loop};
    GED_PUSH(arena, &slots->stashes, ged_arena_copy(arena, &stash, sizeof stash));
  }
  return numbers;
}
