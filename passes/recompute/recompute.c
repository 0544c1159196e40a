#include "passes/recompute/recompute.h"

#include <stdlib.h>

#include "core/target/cost.h"
#include "passes/passes.h"
#include "passes/recompute/step_structure.h"

/* What is decided of a node of the forward pass, for all of its results. */
typedef struct {
  bool kept;      /* It is never copied. */
  bool marked;    /* The script asks for it to be dropped. */
  bool saved;     /* The backward pass reads it, and not a copy. */
  uint8_t chain;  /* If it is dropped for being cheap: the elementwise ops that give it. */
  uint32_t layer; /* The one that it must stay within. 0 until that is known. */
  uint32_t readers;
  /* Of computing it from what is saved. Work that several nodes need is shared among them. */
  double seconds;
  ged_node_t *copy;
} choice_t;

typedef struct {
  ged_graph_t *graph;
  const ged_options_t *options;
  const ged_recompute_stages_t *stages;
  ged_arena_t *arena;
  ged_step_structure_t step;
  choice_t *choices; /* By node id. */
  ged_node_copies_t *copies;
  GED_VEC(const ged_node_t *) stack;
} recomputer_t;

static const ged_node_t *source_of(const recomputer_t *r, const ged_value_t *value) {
  return r->step.storages[value->id]->producer;
}

/* An embedding is what passes to the first layer. Where ranks divide its table, that is the sum of
 * their look-ups, each of which zeroes the rows that it lacks. */
static bool is_embedding(const recomputer_t *r, const ged_node_t *node) {
  if (node->op == GED_OP_REDUCE_SCATTER || node->op == GED_OP_ALL_REDUCE) {
    const ged_node_t *term = source_of(r, ged_input(node, 0));
    return term->op == GED_OP_SELECT && is_embedding(r, source_of(r, ged_input(term, 1)));
  }
  return node->op == GED_OP_GATHER && ged_step_source(&r->step, ged_input(node, 0))->parameter &&
         !ged_step_source(&r->step, ged_input(node, 1))->activation;
}

/* A collective may be copied if deploying made it, since all its ranks then get the copy. */
static bool may_copy(const recomputer_t *r, const ged_node_t *node) {
  if (ged_op_is(node->op, GED_COLLECTIVE) && r->options->deploy.devices == 1) return false;
  return r->step.nodes[node->id].layer && !node->at_load && !ged_node_pinned(node) &&
         !is_embedding(r, node) && !ged_op_is(node->op, GED_BOUNDARY) && !node->outputs->data &&
         !node->outputs->sizes && (!r->stages || r->stages->stages[node->id] >= 0);
}

static bool is_late(const recomputer_t *r, const ged_node_t *reader, const ged_node_t *source) {
  return r->step.nodes[reader->id].position > r->step.nodes[source->id].forward_end;
}

static void note_read(const recomputer_t *r, const ged_use_t *use) {
  const ged_node_t *reader = use->node, *source = source_of(r, use->value);
  choice_t *choice = &r->choices[source->id];
  choice->kept |= ged_op_is(reader->op, GED_BOUNDARY) || ged_node_pinned(reader);
  if (ged_ops[reader->op].view) return;
  bool late = is_late(r, reader, source);
  if (r->stages)
    choice->kept |= r->stages->stages[reader->id] != r->stages->stages[source->id] ||
                    (late && !r->stages->backward[reader->id]);
  choice->saved |= late;
  if (late) return;
  uint32_t layer = r->step.nodes[reader->id].layer;
  if (!choice->layer) choice->layer = layer;
  choice->kept |= !layer || layer != choice->layer;
  choice->readers++;
}

/* An activation belongs to the layer that makes it, and anything else, such as a mask or the cast
 * of a weight, to the first that reads it. */
static void find_kept(const recomputer_t *r) {
  GED_EACH_NODE (&r->graph->root, node) {
    const ged_step_node_t *own = &r->step.nodes[node->id];
    r->choices[node->id].kept = !may_copy(r, node);
    r->choices[node->id].layer = own->activation ? own->layer : 0;
    for (uint32_t i = 0; i < node->input_count + node->control_count; i++)
      note_read(r, &node->inputs[i]);
  }
}

/* Keeps a rank's share of what tensor parallelism gathers, in place of the whole. */
static void drop_gathers(const recomputer_t *r) {
  GED_EACH_NODE (&r->graph->root, node) {
    choice_t *choice = &r->choices[node->id];
    if (node->op != GED_OP_ALL_GATHER || choice->kept || !choice->saved) continue;
    unsigned axes = ged_collective_axes(&r->options->deploy.mesh, node->op, node->attrs);
    if (axes != 1U << GED_AXIS_TENSOR) continue;
    choice->marked = r->choices[source_of(r, ged_input(node, 0))->id].saved = true;
  }
}

static double seconds_of(const recomputer_t *r, const ged_cost_model_t *costs,
                         const ged_node_t *node) {
  double seconds = 0;
  if (!ged_node_is_open(node)) {
    ged_kernel_work_t work = ged_estimate_work(costs, r->graph, node, r->arena);
    seconds = ged_work_seconds(costs, &work);
  }
  for (uint32_t i = 0; i < node->input_count; i++) {
    const choice_t *input = &r->choices[source_of(r, ged_input(node, i))->id];
    if (!input->kept && !input->saved) seconds += input->seconds / input->readers;
  }
  return seconds;
}

/* Among equals the earlier goes first, since it would be kept for longer. */
static int by_time_per_byte(const void *a, const void *b) {
  const ged_droppable_t *x = a, *y = b;
  double left = x->seconds / x->bytes, right = y->seconds / y->bytes;
  if (left != right) return left < right ? -1 : 1;
  return (x->position > y->position) - (x->position < y->position);
}

static ged_droppables_t list_candidates(const recomputer_t *r, const ged_cost_model_t *costs) {
  ged_droppables_t candidates = {0};
  GED_EACH_NODE (&r->graph->root, node) {
    choice_t *choice = &r->choices[node->id];
    if (choice->kept || ged_ops[node->op].view) continue;
    choice->seconds = seconds_of(r, costs, node);
    choice->saved &= !choice->marked;
    ged_droppable_t candidate = {node, r->step.nodes[node->id].position, 0, choice->seconds};
    for (uint32_t i = 0; i < node->output_count; i++)
      candidate.bytes += ged_likely_bytes(r->graph, &node->outputs[i]);
    if (choice->saved && candidate.bytes > 0) GED_PUSH(r->arena, &candidates, candidate);
  }
  if (candidates.size)
    qsort(candidates.data, candidates.size, sizeof *candidates.data, by_time_per_byte);
  return candidates;
}

ged_droppables_t ged_list_droppable(ged_graph_t *graph, const ged_step_structure_t *step,
                                    const ged_options_t *options, ged_arena_t *arena) {
  recomputer_t r = {graph, options, NULL, arena, *step, GED_NEW(arena, choice_t, graph->node_ids)};
  find_kept(&r);
  if (options->gathers_again) drop_gathers(&r);
  ged_cost_model_t costs = ged_cost_model(options);
  return list_candidates(&r, &costs);
}

static void drop_cheapest(const recomputer_t *r, ged_droppables_t candidates, double fraction) {
  double total = 0, dropped = 0;
  for (size_t i = 0; i < candidates.size; i++) total += candidates.data[i].bytes;
  for (size_t i = 0; i < candidates.size && (fraction >= 1 || dropped < fraction * total); i++) {
    r->choices[candidates.data[i].node->id].saved = false;
    dropped += candidates.data[i].bytes;
  }
}

/* What elementwise.c does within a graph, for a pipeline's passes, which it sees one at a time:
 * drops what a few elementwise ops give from values that are kept anyway. */
static void drop_elementwise(const recomputer_t *r, const ged_cost_model_t *costs) {
  enum { MAX_OPS = 3 };
  GED_EACH_NODE (&r->graph->root, node) {
    choice_t *choice = &r->choices[node->id];
    if (choice->kept || !choice->saved || !ged_op_is(node->op, GED_ELEMENTWISE) ||
        r->stages->backward[node->id] ||
        ged_estimate_work(costs, r->graph, node, r->arena).falls_back)
      continue;
    int chain = 1;
    for (uint32_t i = 0; i < node->input_count; i++) {
      const ged_node_t *source = source_of(r, ged_input(node, i));
      const choice_t *input = &r->choices[source->id];
      bool available = r->stages->stages[source->id] < 0
                           ? !r->step.nodes[source->id].activation
                           : input->saved && !input->marked && source->output_count == 1 &&
                                 r->stages->stages[source->id] == r->stages->stages[node->id];
      chain += available ? 0 : input->chain ? input->chain : MAX_OPS;
    }
    if (chain > MAX_OPS) continue;
    choice->chain = (uint8_t)chain;
    choice->saved = false;
  }
}

static bool is_dropped(const recomputer_t *r, const ged_value_t *value) {
  const choice_t *choice = &r->choices[source_of(r, value)->id];
  return !choice->kept && !choice->saved;
}

/* What the backward pass reads in place of a value. NULL if that is yet to be copied. */
static ged_value_t *stand_in(const recomputer_t *r, ged_value_t *value) {
  if (!is_dropped(r, value)) return value;
  ged_node_t *copy = r->choices[value->producer->id].copy;
  return copy ? &copy->outputs[value - value->producer->outputs] : NULL;
}

static void copy_node(const recomputer_t *r, const ged_node_t *node, ged_node_t *before) {
  ged_node_t *copy = r->choices[node->id].copy = ged_node_clone(r->graph, node);
  for (uint32_t i = 0; i < node->input_count; i++)
    ged_use_set(&copy->inputs[i], stand_in(r, ged_input(node, i)));
  copy->recomputed = !r->choices[node->id].chain;
  ged_node_move(copy, &r->graph->root, before);
  GED_PUSH(r->arena, r->copies, (ged_node_copy_t){node, copy});
}

/* Copies a node, after whatever it needs that was dropped. */
static void copy_with_inputs(recomputer_t *r, const ged_node_t *node, ged_node_t *before) {
  GED_PUSH(r->arena, &r->stack, node);
  while (r->stack.size) {
    size_t height = r->stack.size;
    node = r->stack.data[height - 1];
    for (uint32_t i = node->input_count; i-- > 0;)
      if (!stand_in(r, ged_input(node, i)))
        GED_PUSH(r->arena, &r->stack, ged_input(node, i)->producer);
    if (r->stack.size > height) continue;
    if (!r->choices[node->id].copy) copy_node(r, node, before);
    r->stack.size--;
  }
}

/* Edges change only at the end, so that copying always walks the graph that was described. */
static void redirect_late_reads(recomputer_t *r) {
  GED_VEC(ged_use_t *) uses = {0};
  for (uint32_t position = 1; position <= r->step.length; position++) {
    ged_node_t *node = r->step.order[position];
    if (ged_ops[node->op].view) continue;
    for (ged_use_t *use = node->inputs; use < node->inputs + node->input_count; use++) {
      if (!is_dropped(r, use->value) || !is_late(r, node, source_of(r, use->value))) continue;
      copy_with_inputs(r, use->value->producer, node);
      GED_PUSH(r->arena, &uses, use);
    }
  }
  for (size_t i = 0; i < uses.size; i++)
    ged_use_set(uses.data[i], stand_in(r, uses.data[i]->value));
}

ged_status_t ged_recompute(ged_graph_t *graph, const ged_options_t *options,
                           const ged_recompute_stages_t *stages, ged_arena_t *arena,
                           ged_node_copies_t *out) {
  *out = (ged_node_copies_t){0};
  recomputer_t r = {
      graph,        options, stages, arena, .choices = GED_NEW(arena, choice_t, graph->node_ids),
      .copies = out};
  bool has_passes = stages && stages->has_passes;
  bool has_work = has_passes || options->recompute_fraction > 0 || options->gathers_again;
  for (ged_node_t *node = graph->root.first; node && stages; node = node->next) {
    has_work |= r.choices[node->id].marked = node->recomputed;
    node->recomputed = false;
  }
  if (!has_work) return GED_OK;
  r.step = ged_find_step_structure(graph, arena);
  find_kept(&r);
  if (options->gathers_again) drop_gathers(&r);
  ged_cost_model_t costs = ged_cost_model(options);
  drop_cheapest(&r, list_candidates(&r, &costs), options->recompute_fraction);
  if (has_passes) drop_elementwise(&r, &costs);
  redirect_late_reads(&r);
  GED_TRY(ged_arena_check(arena));
  return ged_pass_dead_code(graph, arena);
}

void ged_forget_recomputed(ged_graph_t *graph) {
  GED_EACH_NODE (&graph->root, node) {
    node->recomputed = false;
    for (size_t i = 0; node->subgraphs && node->subgraphs[i]; i++)
      ged_forget_recomputed(node->subgraphs[i]);
  }
}
