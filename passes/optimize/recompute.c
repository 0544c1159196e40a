/* Trades a little arithmetic for memory. A value that waits across the point where the most bytes
 * are alive, as an activation waits for the backward pass, is computed again when it is next
 * needed, provided that a few elementwise ops give it from values that are kept anyway. */
#include "core/base/usage.h"
#include "core/ir/builder.h"
#include "passes/passes.h"

enum {
  MAX_OPS = 3,     /* To compute one value again. */
  MAX_VIEWS = 8,   /* Between a value and its storage. */
  NEGLIGIBLE = 16, /* Bytes are not worth a thought if they are this many times fewer. */
  MIN_WAIT = 8,    /* Nodes. */
  TOO_DEAR = MAX_OPS + 1,
};

typedef struct {
  ged_value_t *storage; /* The value, or the one that it is a view of. */
  uint32_t views;       /* How many lie between. */
  uint32_t born;
  /* Of a storage, and only by kernels: its last read, and its first after the peak. */
  uint32_t last_read, next_read;
  bool kept; /* It lies outside the arena, or must not be cloned. */
  bool dropped;
  ged_value_t *again;
} fact_t;

typedef struct {
  ged_graph_t *graph;
  fact_t *facts; /* By value id. */
  uint32_t peak;
} planner_t;

static fact_t *fact_of(const planner_t *p, const ged_value_t *value) {
  return &p->facts[value->id];
}

static fact_t *storage_of(const planner_t *p, const ged_value_t *value) {
  return fact_of(p, fact_of(p, value)->storage);
}

static uint32_t gather_facts(planner_t *p) {
  uint32_t position = 0;
  GED_EACH_NODE (&p->graph->root, node) {
    position++;
    for (uint32_t i = 0; i < node->output_count; i++)
      *fact_of(p, &node->outputs[i]) =
          (fact_t){&node->outputs[i], .born = position,
                   .kept = node->at_load || ged_op_is(node->op, GED_BOUNDARY)};
    if (ged_ops[node->op].view) {
      fact_t *view = fact_of(p, node->outputs), *base = fact_of(p, ged_input(node, 0));
      view->storage = base->storage;
      view->views = base->views + 1;
      storage_of(p, node->outputs)->kept |= view->views > MAX_VIEWS || ged_node_pinned(node);
      continue;
    }
    for (uint32_t i = 0; i < node->input_count + node->control_count; i++) {
      fact_t *read = storage_of(p, ged_input(node, i));
      read->last_read = position;
      read->kept |= !ged_is_kernel(node) || i >= node->input_count;
    }
  }
  return position;
}

static int64_t find_peak(planner_t *p, uint32_t length, ged_arena_t *scratch) {
  ged_usage_t usage = ged_usage(length + 1, scratch);
  for (const fact_t *fact = p->facts; fact < p->facts + p->graph->value_ids; fact++)
    if (!fact->kept && fact->last_read)
      ged_usage_add(&usage, fact->born, fact->last_read + 1, ged_type_bytes(&fact->storage->type));
  ged_peak_t peak = ged_usage_peak(&usage);
  p->peak = peak.time;
  uint32_t position = length;
  for (ged_node_t *node = p->graph->root.last; position > p->peak;
       node = node->previous, position--)
    for (uint32_t i = 0; i < node->input_count && ged_is_kernel(node); i++)
      storage_of(p, ged_input(node, i))->next_read = position;
  return peak.bytes < 0x1p62 ? (int64_t)peak.bytes : INT64_MAX;
}

/* Whether `source` is at hand when `goal` is next read, at little or no cost in memory. */
static bool at_hand(const planner_t *p, const fact_t *source, const fact_t *goal) {
  return source->kept ||
         ged_type_bytes(&source->storage->type) * NEGLIGIBLE <=
             ged_type_bytes(&goal->storage->type) ||
         (!source->dropped && source->last_read > p->peak + (goal->next_read - p->peak) / 2);
}

static int cost_of(const planner_t *p, const fact_t *fact, const fact_t *goal, int spent) {
  const ged_node_t *node = fact->storage->producer;
  if (++spent > MAX_OPS || !ged_op_is(node->op, GED_ELEMENTWISE) || ged_node_pinned(node))
    return TOO_DEAR;
  for (uint32_t i = 0; i < node->input_count && spent < TOO_DEAR; i++) {
    const fact_t *source = storage_of(p, ged_input(node, i));
    if (!at_hand(p, source, goal)) spent = cost_of(p, source, goal, spent);
  }
  return spent;
}

/* A clone of a value, built from clones of whatever is not at hand. */
static ged_value_t *again(planner_t *p, ged_builder_t *b, ged_value_t *value, const fact_t *goal) {
  fact_t *fact = fact_of(p, value);
  if (fact->again) return fact->again;
  const ged_node_t *node = value->producer;
  ged_value_t *inputs[3];
  for (uint32_t i = 0; i < node->input_count; i++) {
    ged_value_t *input = ged_input(node, i);
    bool clone = fact->views || !at_hand(p, storage_of(p, input), goal);
    inputs[i] = clone ? again(p, b, input, goal) : input;
  }
  b->origin = node->origin.name;
  fact->again = ged_emit(b, node->op, inputs, node->input_count, node->attrs);
  if (fact->again) fact->again->name = value->name;
  return fact->again;
}

static ged_status_t redirect_late_reads(planner_t *p, ged_arena_t *scratch) {
  /* Edges change only at the end, so that cloning always walks the graph that the facts describe.
   */
  GED_VEC(ged_use_t *) uses = {0};
  uint32_t position = 0;
  GED_EACH_NODE (&p->graph->root, node) {
    if (++position <= p->peak || !ged_is_kernel(node)) continue;
    ged_builder_t b = ged_builder_before(p->graph, node);
    for (ged_use_t *use = node->inputs; use < node->inputs + node->input_count; use++) {
      const fact_t *goal = storage_of(p, use->value);
      if (goal->dropped && again(p, &b, use->value, goal)) GED_PUSH(scratch, &uses, use);
    }
    GED_TRY(ged_builder_finish(&b));
  }
  for (size_t i = 0; i < uses.size; i++)
    ged_use_set(uses.data[i], fact_of(p, uses.data[i]->value)->again);
  return ged_pass_dead_code(p->graph, scratch);
}

ged_status_t ged_pass_recompute(ged_graph_t *graph, ged_arena_t *scratch) {
  for (ged_node_t *node = graph->root.first; node && graph->dims->symbol_count; node = node->next)
    if (node->output_count && !ged_type_known(&node->outputs->type)) return GED_OK;
  planner_t p = {graph, GED_NEW(scratch, fact_t, graph->value_ids)};
  int64_t peak_bytes = find_peak(&p, gather_facts(&p), scratch), saved = 0;
  GED_EACH_NODE (&graph->root, node) {
    if (!ged_op_is(node->op, GED_ELEMENTWISE)) continue;
    fact_t *fact = fact_of(&p, node->outputs);
    if (fact->born >= p.peak) break;
    /* What is read soon after the peak would be back before memory had fallen. */
    bool waits = fact->next_read > p.peak + MIN_WAIT;
    fact->dropped = !fact->kept && waits && cost_of(&p, fact, fact, 0) <= MAX_OPS;
    if (fact->dropped && saved < peak_bytes) saved += ged_type_bytes(&node->outputs->type);
  }
  return saved > peak_bytes / NEGLIGIBLE ? redirect_late_reads(&p, scratch) : GED_OK;
}
