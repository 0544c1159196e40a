/* Parts are listed in the order of the source, so a slot is in use from the first that names it to
 * the last, and to the end of each loop that it enters. */
#include "passes/partition/slots.h"

typedef struct tenancy {
  uint32_t first, last, number;
  bool named, placed;
  bool collects;        /* It keeps a slot to itself, since errors of a run name that. */
  struct tenancy *next; /* That ends with the same part, or that is free and of the same type. */
} tenancy_t;

typedef struct {
  uint32_t *index;
  uint32_t part;
} mention_t;

typedef struct loop {
  uint32_t head, end;
  const struct loop *outer;
} loop_t;

typedef struct {
  ged_partition_t *cut;
  ged_arena_t *scratch;
  GED_VEC(mention_t) mentions; /* By rising part. */
  tenancy_t *tenancies;        /* By old number. */
  ged_map_t vacant;            /* By type. */
  ged_ports_t slots;
} sharer_t;

/* By part, the innermost loop that holds it. A loop's last part has a target at or before itself.
 */
static const loop_t **find_loops(const ged_partition_t *cut, ged_arena_t *scratch) {
  const loop_t **loops = GED_NEW(scratch, const loop_t *, cut->parts.size), *within = NULL;
  for (uint32_t i = (uint32_t)cut->parts.size; i-- > 0;) {
    const ged_part_t *part = cut->parts.data[i];
    while (within && within->head > i) within = within->outer;
    for (size_t j = 0; j < part->targets.size; j++) {
      loop_t loop = {part->targets.data[j]->number, i, within};
      if (loop.head <= i) within = ged_arena_copy(scratch, &loop, sizeof loop);
    }
    loops[i] = within;
  }
  return loops;
}

static void mention(sharer_t *s, const ged_part_t *part, Ged__V1__Space space, uint32_t *index) {
  if (space == GED__V1__SPACE__SPACE_SLOT)
    GED_PUSH(s->scratch, &s->mentions, (mention_t){index, part->number});
}

static void list_mentions(sharer_t *s, ged_part_t *part) {
  for (size_t i = 0; i < part->moves.size; i++) {
    Ged__V1__Move *move = &part->moves.data[i];
    if (move->kind != GED__V1__MOVE_KIND__MOVE_KIND_CLEAR)
      mention(s, part, GED__V1__SPACE__SPACE_SLOT, &move->source);
    mention(s, part, GED__V1__SPACE__SPACE_SLOT, &move->target);
    s->tenancies[move->target].collects |= move->kind == GED__V1__MOVE_KIND__MOVE_KIND_APPEND;
  }
  for (size_t i = 0; i < part->bindings.size; i++)
    mention(s, part, part->bindings.data[i].space, &part->bindings.data[i].index);
  for (size_t i = 0; i < part->inputs.size; i++)
    mention(s, part, part->inputs.data[i].space, &part->inputs.data[i].index);
  for (size_t i = 0; i < part->outputs.size; i++)
    mention(s, part, part->outputs.data[i].space, &part->outputs.data[i].index);
  mention(s, part, part->selector.space, &part->selector.index);
}

static void find_tenancies(sharer_t *s) {
  const loop_t **loops = find_loops(s->cut, s->scratch);
  for (size_t i = 0; i < s->mentions.size; i++) {
    tenancy_t *tenancy = &s->tenancies[*s->mentions.data[i].index];
    uint32_t part = s->mentions.data[i].part, last = part;
    if (!tenancy->named) tenancy->first = part;
    tenancy->named = true;
    for (const loop_t *loop = loops[part]; loop && loop->head > tenancy->first; loop = loop->outer)
      last = loop->end;
    if (last > tenancy->last) tenancy->last = last;
  }
}

/* The list of vacant slots of a tenancy's type, as the plan will state it. */
static tenancy_t **vacancies(sharer_t *s, const tenancy_t *tenancy) {
  const ged_type_t *type = &s->cut->slots.data[tenancy - s->tenancies].type;
  int64_t *key = GED_NEW(s->scratch, int64_t, 1 + type->rank);
  key[0] = type->dtype;
  for (int axis = 0; axis < type->rank; axis++)
    key[1 + axis] = ged_dim_known(type->dims[axis]) ? type->dims[axis] : -1;
  void **list = ged_map_slot(&s->vacant, s->scratch, key, (size_t)(1 + type->rank) * sizeof *key);
  if (!*list) *list = GED_NEW(s->scratch, tenancy_t *, 1);
  return *list;
}

static void move_in(sharer_t *s, tenancy_t *tenancy) {
  tenancy_t **vacant = vacancies(s, tenancy);
  tenancy->placed = true;
  if (*vacant && !tenancy->collects) {
    tenancy->number = (*vacant)->number;
    *vacant = (*vacant)->next;
    return;
  }
  tenancy->number = (uint32_t)s->slots.size;
  GED_PUSH(&s->cut->arena, &s->slots, s->cut->slots.data[tenancy - s->tenancies]);
}

static void move_out(sharer_t *s, tenancy_t *ending) {
  for (tenancy_t *next; ending; ending = next) {
    tenancy_t **vacant = vacancies(s, ending);
    next = ending->next;
    ending->next = *vacant;
    *vacant = ending;
  }
}

void ged_share_slots(ged_partition_t *cut, ged_arena_t *scratch) {
  sharer_t s = {cut, scratch, .tenancies = GED_NEW(scratch, tenancy_t, cut->slots.size)};
  for (size_t i = 0; i < cut->parts.size; i++) list_mentions(&s, cut->parts.data[i]);
  find_tenancies(&s);
  tenancy_t **endings = GED_NEW(scratch, tenancy_t *, cut->parts.size);
  for (size_t i = 0, part = 0; i < s.mentions.size; i++) {
    const mention_t *at = &s.mentions.data[i];
    for (; part < at->part; part++) move_out(&s, endings[part]);
    tenancy_t *tenancy = &s.tenancies[*at->index];
    if (!tenancy->placed) {
      move_in(&s, tenancy);
      tenancy->next = endings[tenancy->last];
      if (!tenancy->collects) endings[tenancy->last] = tenancy;
    }
    *at->index = tenancy->number;
  }
  cut->slots = s.slots;
}
