/* Parts are listed in the order of the source, so a slot is live from the first part that uses it
 * to the last, and to the end of each loop that it enters. */
#include "passes/partition/slots.h"

typedef struct live_range {
  uint32_t first, last, number;
  bool used, placed;
  bool collects;           /* It keeps a slot to itself: a list, which errors name, or a stash. */
  struct live_range *next; /* The next that ends with the same part, or is free and of its type. */
} live_range_t;

typedef struct {
  uint32_t *index;
  uint32_t part;
} slot_use_t;

typedef struct loop {
  uint32_t head, end;
  const struct loop *outer;
} loop_t;

typedef struct {
  ged_partition_t *partition;
  ged_arena_t *scratch;
  GED_VEC(slot_use_t) uses; /* By rising part. */
  live_range_t *ranges;     /* By old number. */
  ged_map_t free_slots;     /* By type. */
  ged_ports_t slots;
} sharer_t;

/* By part, the innermost loop that holds it. A loop's last part has a target at or before itself.
 */
static const loop_t **find_loops(const ged_partition_t *partition, ged_arena_t *scratch) {
  const loop_t **loops = GED_NEW(scratch, const loop_t *, partition->parts.size), *within = NULL;
  for (uint32_t i = (uint32_t)partition->parts.size; i-- > 0;) {
    const ged_part_t *part = partition->parts.data[i];
    while (within && within->head > i) within = within->outer;
    for (size_t j = 0; j < part->targets.size; j++) {
      loop_t loop = {part->targets.data[j]->number, i, within};
      if (loop.head <= i) within = ged_arena_copy(scratch, &loop, sizeof loop);
    }
    loops[i] = within;
  }
  return loops;
}

static void add_use(sharer_t *s, const ged_part_t *part, Ged__V1__Space space, uint32_t *index) {
  if (space == GED__V1__SPACE__SPACE_SLOT)
    GED_PUSH(s->scratch, &s->uses, (slot_use_t){index, part->number});
}

static void list_uses(sharer_t *s, ged_part_t *part) {
  for (size_t i = 0; i < part->moves.size; i++) {
    Ged__V1__Move *move = &part->moves.data[i];
    bool appends = move->kind == GED__V1__MOVE_KIND__MOVE_KIND_APPEND;
    if (appends || move->kind == GED__V1__MOVE_KIND__MOVE_KIND_TAKE)
      add_use(s, part, GED__V1__SPACE__SPACE_SLOT, &move->source);
    add_use(s, part, GED__V1__SPACE__SPACE_SLOT, &move->target);
    s->ranges[move->target].collects |= appends || s->partition->slots.data[move->target].depth;
  }
  for (size_t i = 0; i < part->bindings.size; i++)
    add_use(s, part, part->bindings.data[i].space, &part->bindings.data[i].index);
  for (size_t i = 0; i < part->inputs.size; i++)
    add_use(s, part, part->inputs.data[i].space, &part->inputs.data[i].index);
  for (size_t i = 0; i < part->outputs.size; i++)
    add_use(s, part, part->outputs.data[i].space, &part->outputs.data[i].index);
  add_use(s, part, part->selector.space, &part->selector.index);
}

static void find_live_ranges(sharer_t *s) {
  const loop_t **loops = find_loops(s->partition, s->scratch);
  for (size_t i = 0; i < s->uses.size; i++) {
    live_range_t *range = &s->ranges[*s->uses.data[i].index];
    uint32_t part = s->uses.data[i].part, last = part;
    if (!range->used) range->first = part;
    range->used = true;
    for (const loop_t *loop = loops[part]; loop && loop->head > range->first; loop = loop->outer)
      last = loop->end;
    if (last > range->last) range->last = last;
  }
}

/* The list of free slots of a range's type, as the plan will state it. */
static live_range_t **free_list(sharer_t *s, const live_range_t *range) {
  const ged_type_t *type = &s->partition->slots.data[range - s->ranges].type;
  int64_t *key = GED_NEW(s->scratch, int64_t, 1 + type->rank);
  key[0] = type->dtype;
  for (int axis = 0; axis < type->rank; axis++)
    key[1 + axis] = ged_dim_known(type->dims[axis]) ? type->dims[axis] : -1;
  void **list =
      ged_map_slot(&s->free_slots, s->scratch, key, (size_t)(1 + type->rank) * sizeof *key);
  if (!*list) *list = GED_NEW(s->scratch, live_range_t *, 1);
  return *list;
}

static void assign_slot(sharer_t *s, live_range_t *range) {
  live_range_t **free_slots = free_list(s, range);
  range->placed = true;
  if (*free_slots && !range->collects) {
    range->number = (*free_slots)->number;
    *free_slots = (*free_slots)->next;
    return;
  }
  range->number = (uint32_t)s->slots.size;
  GED_PUSH(&s->partition->arena, &s->slots, s->partition->slots.data[range - s->ranges]);
}

static void release_slots(sharer_t *s, live_range_t *ending) {
  for (live_range_t *next; ending; ending = next) {
    live_range_t **free_slots = free_list(s, ending);
    next = ending->next;
    ending->next = *free_slots;
    *free_slots = ending;
  }
}

void ged_share_slots(ged_partition_t *partition, ged_arena_t *scratch) {
  sharer_t s = {partition, scratch,
                .ranges = GED_NEW(scratch, live_range_t, partition->slots.size)};
  for (size_t i = 0; i < partition->parts.size; i++) list_uses(&s, partition->parts.data[i]);
  find_live_ranges(&s);
  live_range_t **endings = GED_NEW(scratch, live_range_t *, partition->parts.size);
  for (size_t i = 0, part = 0; i < s.uses.size; i++) {
    const slot_use_t *at = &s.uses.data[i];
    for (; part < at->part; part++) release_slots(&s, endings[part]);
    live_range_t *range = &s.ranges[*at->index];
    if (!range->placed) {
      assign_slot(&s, range);
      range->next = endings[range->last];
      if (!range->collects) endings[range->last] = range;
    }
    *at->index = range->number;
  }
  partition->slots = s.slots;
}
