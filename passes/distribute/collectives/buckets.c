#include "passes/distribute/collectives/buckets.h"

#include <math.h>

enum { MAX_CHAIN = 4 }; /* Of ops between a variable and its gather. */

/* Collectives can share a bucket if they agree in all of this. */
typedef struct {
  int64_t op, dtype, early;
  ged_dim_t outer, rows;
  int64_t group[2 * GED_MESH_AXES];
} signature_t;

typedef struct {
  ged_opcode_t op;
  ged_rank_group_t group;
  double total_bytes, count;
  double shrinks_by; /* A divisor of its buckets' capacity, or 0. */
  ged_bucket_t *open;
  double open_bytes;
  uint32_t deadline; /* The first collective that cannot join the open bucket. */
} kind_t;

/* What holds of a collective in all graphs. */
typedef struct {
  bool alone, early;
  uint32_t duplicate_of; /* The latest before it that computes the same, or its own number. */
  uint32_t deadline;     /* How many are issued before its result is needed. */
  kind_t *kind;
} entry_t;

/* Whether a node can wait for a bucket without holding up real work. */
static bool can_wait(const ged_node_t *node) {
  if (node->op == GED_OP_OUTPUT || node->op == GED_OP_ASSIGN) return true;
  return !ged_op_is(node->op, GED_BOUNDARY | GED_COLLECTIVE) && !ged_ops[node->op].flops;
}

static void find_deadlines(const ged_graph_t *graph, uint32_t issued, entry_t *entries,
                           ged_arena_t *arena) {
  uint32_t *deadlines = GED_NEW(arena, uint32_t, graph->node_ids);
  memset(deadlines, 0xFF, graph->node_ids * sizeof *deadlines);
  GED_EACH_NODE_REVERSED (&graph->root, node) {
    uint32_t deadline = deadlines[node->id];
    if (ged_is_among_replicas(node) && deadline < entries[--issued].deadline)
      entries[issued].deadline = deadline;
    if (!can_wait(node)) deadline = issued;
    for (uint32_t i = 0; i < node->input_count + node->control_count; i++) {
      uint32_t *source = &deadlines[ged_input(node, i)->producer->id];
      if (deadline < *source) *source = deadline;
    }
  }
}

static bool may_fuse(const ged_node_t *node) {
  return node->op != GED_OP_HALO && node->op != GED_OP_ALL_TO_ALL && !ged_node_pinned(node) &&
         !ged_node_is_open(node);
}

static bool gathers_variable(const ged_node_t *node) {
  if (node->op != GED_OP_ALL_GATHER) return false;
  for (int i = 0; i < MAX_CHAIN; i++) {
    node = ged_input(node, 0)->producer;
    if (!ged_is_light(node) || node->input_count != 1 || ged_node_pinned(node)) break;
  }
  return node->op == GED_OP_VARIABLE;
}

static bool same_ints(const ged_attr_t *a, const ged_attr_t *b) {
  return a->count == b->count &&
         (!a->count || memcmp(a->ints, b->ints, (size_t)a->count * sizeof *a->ints) == 0);
}

static bool are_duplicates(const ged_node_t *a, const ged_node_t *b) {
  if (a->op != b->op || a->recomputed != b->recomputed || ged_node_pinned(a) || ged_node_pinned(b))
    return false;
  for (int i = 0; i < ged_op_attr_count(a->op); i++)
    if (!same_ints(&a->attrs[i], &b->attrs[i])) return false;
  return true;
}

static void describe_collectives(const ged_graph_t *graph, const ged_collectives_t *list,
                                 const ged_collectives_t *first, entry_t *entries,
                                 ged_arena_t *arena) {
  uint32_t *senders = GED_NEW(arena, uint32_t, graph->value_ids); /* The latest's number, from 1. */
  for (uint32_t i = 0; i < list->size; i++) {
    const ged_node_t *node = list->data[i];
    uint32_t *sender = &senders[ged_input(node, 0)->id];
    uint32_t duplicate_of =
        *sender && are_duplicates(list->data[*sender - 1], node) ? *sender - 1 : i;
    *sender = i + 1;
    if (list == first)
      entries[i] = (entry_t){.early = true, .duplicate_of = duplicate_of, .deadline = UINT32_MAX};
    if (entries[i].duplicate_of != duplicate_of) entries[i].duplicate_of = i;
    entries[i].alone |=
        !may_fuse(node) || !ged_same_type(&node->outputs->type, &first->data[i]->outputs->type);
    entries[i].early &= gathers_variable(node);
  }
  find_deadlines(graph, (uint32_t)list->size, entries, arena);
}

/* The bytes of a collective's input or result, whichever is larger. All ranks agree on that. */
static double bytes_of(const ged_node_t *node) {
  const ged_value_t *larger = node->op == GED_OP_ALL_GATHER ? node->outputs : ged_input(node, 0);
  return (double)ged_type_bytes(&larger->type);
}

static void sort_into_kinds(const ged_collectives_t *list, entry_t *entries, ged_arena_t *arena) {
  ged_map_t kinds = {0};
  for (uint32_t i = 0; i < list->size; i++) {
    if (entries[i].alone) continue;
    const ged_node_t *node = list->data[i];
    const ged_type_t *type = &node->outputs->type;
    signature_t *signature = GED_NEW(arena, signature_t, 1);
    *signature = (signature_t){node->op, type->dtype, entries[i].early};
    ged_rank_group_t group = ged_rank_group_of(node->op, node->attrs);
    memcpy(signature->group, group.factors, sizeof signature->group);
    if (node->op != GED_OP_ALL_REDUCE) signature->outer = ged_input(node, 0)->type.dims[0];
    if (node->op == GED_OP_ALL_GATHER) signature->rows = type->dims[1];
    void **slot = ged_map_slot(&kinds, arena, signature, sizeof *signature);
    if (!*slot) *slot = GED_NEW(arena, kind_t, 1);
    kind_t *kind = entries[i].kind = *slot;
    kind->op = node->op;
    kind->group = group;
    kind->total_bytes += bytes_of(node);
    kind->count++;
  }
}

/* The size at which a bucket is sent. It holds a dozen average tensors. Its memory is taken all at
 * once, so a few large tensors still make four buckets of 8 MiB or more. It is no smaller than
 * 1 MiB, which is not worth saving, nor so small that the link's latency outweighs its bytes. Past
 * 128 MiB it grows only until the latency is a twentieth of its time. */
static double full_bytes(const kind_t *kind, const ged_cost_model_t *costs) {
  double buckets = floor(fmax(kind->count / 12, fmin(4, kind->total_bytes / 0x1p23)));
  double even = ged_latency_bound_bytes(costs, kind->op, &kind->group);
  double least = fmax(0x1p20, even), most = fmin(0x1p31, fmax(0x1p27, 20 * even));
  return fmin(most, fmax(least, kind->total_bytes / fmax(1, buckets)));
}

/* Under clipping, each gradient has a scalar sum too, and all wait for their norm as shards. The
 * buckets are then all that a step holds whole, and those of a reduce-scatter or a gather are held
 * twice while they are copied. So they shrink, to need less than an all-reduce's would. */
static void shrink_copied_buckets(const ged_collectives_t *list, const entry_t *entries) {
  enum { SHRINKS_BY = 3 };
  size_t scalars = 0, scattered = 0;
  for (size_t i = 0; i < list->size; i++) {
    const ged_node_t *node = list->data[i];
    scalars += node->op == GED_OP_ALL_REDUCE && ged_type_elements(&node->outputs->type) == 1;
    scattered += node->op == GED_OP_REDUCE_SCATTER;
  }
  for (size_t i = 0; i < list->size && scattered && 2 * scalars > scattered; i++)
    if (entries[i].kind && entries[i].kind->op != GED_OP_ALL_REDUCE)
      entries[i].kind->shrinks_by = SHRINKS_BY;
}

/* A variable is gathered a second time on purpose, unless that would be in the same bucket. */
static bool merges(const entry_t *entry, uint32_t number, const ged_bucket_choice_t *choices) {
  if (entry->duplicate_of == number) return false;
  const ged_bucket_t *bucket = choices[choices[entry->duplicate_of].original].bucket;
  return !entry->early || (bucket && entry->kind && bucket == entry->kind->open);
}

/* A tensor that would half fill a bucket is not worth copying, and passes the open one. */
static ged_bucket_t *choose_bucket(const entry_t *entry, uint32_t number, double bytes,
                                   const ged_cost_model_t *costs, ged_arena_t *arena) {
  kind_t *kind = entry->kind;
  double capacity = full_bytes(kind, costs) / fmax(kind->shrinks_by, 1);
  if (2 * bytes >= capacity) return NULL;
  if (!kind->open || (!entry->early && number >= kind->deadline)) {
    kind->open = GED_NEW(arena, ged_bucket_t, 1);
    kind->open->early = entry->early;
    kind->open_bytes = 0;
    kind->deadline = UINT32_MAX;
  }
  ged_bucket_t *bucket = kind->open;
  GED_PUSH(arena, &bucket->members, number);
  kind->open_bytes += bytes;
  if (kind->open_bytes >= capacity) kind->open = NULL;
  return bucket;
}

const ged_bucket_choice_t *ged_choose_buckets(ged_graph_t *const *graphs,
                                              const ged_collectives_t *lists, size_t count,
                                              const ged_cost_model_t *costs, ged_arena_t *arena) {
  entry_t *entries = GED_NEW(arena, entry_t, lists->size);
  for (size_t i = 0; i < count; i++)
    describe_collectives(graphs[i], &lists[i], lists, entries, arena);
  sort_into_kinds(lists, entries, arena);
  shrink_copied_buckets(lists, entries);
  ged_bucket_choice_t *choices = GED_NEW(arena, ged_bucket_choice_t, lists->size);
  for (uint32_t i = 0; i < lists->size; i++) {
    const entry_t *entry = &entries[i];
    kind_t *kind = entry->kind;
    choices[i].original = merges(entry, i, choices) ? choices[entry->duplicate_of].original : i;
    if (!kind) continue;
    if (choices[i].original == i)
      choices[i].bucket = choose_bucket(entry, i, bytes_of(lists->data[i]), costs, arena);
    if (choices[choices[i].original].bucket == kind->open && entry->deadline < kind->deadline)
      kind->deadline = entry->deadline;
  }
  for (uint32_t i = 0; i < lists->size; i++)
    if (choices[i].bucket && choices[i].bucket->members.size == 1) choices[i].bucket = NULL;
  return choices;
}
