/* Makes the parts. It takes each graph's nodes in the order of node_order.c, and starts a new part
 * wherever a symbol gets a value, or control flow divides or joins:
 *
 *     Case:   ...; switch(index) branch 0, branch 1, ...     Each branch writes the results.
 *     While:  ...; next = arguments; switch(go) exit, body
 *             body: state takes next; ...; next, go = ...; switch(go) exit, body
 *
 * A loop's results are thus in `next` however often it ran, and no carried value is written while
 * it may be read. One that the body updates in place (in_place.c) has only `next`. If the loop
 * stacks a result of each iteration, a part of its own appends that before the second switch. */
#include "core/ir/stash.h"
#include "core/target/cost.h"
#include "passes/partition/part_builder.h"
#include "passes/partition/slots.h"

/* Known shapes get a part of their own from this many operations on. */
static const double min_static_flops = 1 << 20;

static void partition_scope(ged_part_builder_t *c, ged_scope_t *scope, const ged_site_t *results);

static void add_successor(ged_part_builder_t *c, ged_part_t *from, ged_part_t *to) {
  GED_PUSH(&c->partition->arena, &from->targets, to);
}

static void break_part(ged_part_builder_t *c) {
  ged_part_t *previous = c->part;
  add_successor(c, previous, ged_start_part(c, NULL));
}

static void add_move(ged_part_builder_t *c, Ged__V1__MoveKind kind, ged_site_t from,
                     ged_site_t to) {
  Ged__V1__Move move = GED__V1__MOVE__INIT;
  move.kind = kind;
  move.source = from.index;
  move.target = to.index;
  GED_PUSH(&c->partition->arena, &c->part->moves, move);
}

static void bind(ged_part_builder_t *c, ged_dim_t symbol, ged_site_t site, int position,
                 bool element) {
  Ged__V1__Binding binding = GED__V1__BINDING__INIT;
  binding.symbol = (uint32_t)ged_dim_entry(c->analysis.dims, symbol)->left;
  binding.space = site.space;
  binding.index = site.index;
  binding.position = (uint32_t)position;
  binding.element = element;
  GED_PUSH(&c->partition->arena, &c->part->bindings, binding);
}

/* A value is at its site as the current part starts, and gives its new symbols their values. */
static void set_site(ged_part_builder_t *c, ged_value_info_t *value_info, ged_site_t site) {
  const ged_type_t *type = &value_info->value->type;
  value_info->site = site;
  for (int axis = 0; axis < type->rank && site.space != GED__V1__SPACE__SPACE_OUTPUT; axis++) {
    const ged_size_info_t *size = ged_size_info(&c->analysis, type->dims[axis]);
    bool binds = size && size->value_info == value_info;
    for (int earlier = 0; earlier < axis; earlier++)
      binds &= type->dims[earlier] != type->dims[axis];
    if (binds) bind(c, type->dims[axis], site, axis, false);
  }
}

static void partition_measures(ged_part_builder_t *c, ged_node_info_t *const *node_infos,
                               size_t count) {
  ged_site_t *sites = GED_NEW(c->analysis.scratch, ged_site_t, count);
  for (size_t i = 0; i < count; i++) sites[i] = ged_site_of(c, ged_operand(node_infos[i], 0));
  if (c->part->graph) break_part(c);
  for (size_t i = 0; i < count; i++) {
    const ged_attr_t *symbols = node_infos[i]->node->attrs;
    for (int j = 0; j < symbols->count; j++) bind(c, symbols->ints[j], sites[i], j, true);
  }
}

/* The slot of a loop's initial value, if nothing else will read it: that of an earlier loop's
 * result, or of a state that an outer loop updates in place. */
static ged_site_t spare_slot(const ged_node_info_t *owner, size_t index) {
  if (index >= ged_carried(owner)) return (ged_site_t){0};
  const ged_value_t *initial = ged_input(owner->node, 1 + index);
  const ged_value_info_t *given = ged_value_info(owner->scope, initial);
  bool spare = initial->use_count == 1 && !given->same &&
               (given->in_place || initial->producer->op == GED_OP_WHILE) &&
               ged_result(owner->subscopes->inputs[index], 0)->in_place &&
               ged_type_known(&initial->type);
  return spare ? given->site : (ged_site_t){0};
}

/* Where an owner leaves each live result: if it can, where its own scope must. */
static ged_site_t *place_results(ged_part_builder_t *c, const ged_node_info_t *owner,
                                 ged_site_t *sites) {
  for (uint32_t i = 0; i < owner->node->output_count; i++) {
    const ged_value_info_t *value_info = ged_result(owner, i);
    if (!value_info->live || value_info->same) continue;
    bool write_only = owner->node->op == GED_OP_CASE && value_info->value->use_count == 1 &&
                      !value_info->measured && value_info->wanted.space;
    sites[i] =
        ged_is_slot(value_info->wanted) || write_only ? value_info->wanted : spare_slot(owner, i);
    if (!sites[i].space) sites[i] = ged_new_slot(c, value_info->value);
  }
  return sites;
}

/* The sites of the arguments that a subgraph takes under another type, and does not carry. */
static ged_site_t *locate_arguments(ged_part_builder_t *c, const ged_scope_t *scope) {
  ged_site_t *sites = GED_NEW(c->analysis.scratch, ged_site_t, scope->graph->input_count);
  for (size_t i = ged_carried(scope->owner); i < scope->graph->input_count; i++) {
    const ged_value_info_t *input = ged_result(scope->inputs[i], 0);
    if (input->live && !input->same) sites[i] = ged_site_of(c, ged_operand(scope->owner, 1 + i));
  }
  return sites;
}

static void partition_subscope(ged_part_builder_t *c, ged_scope_t *scope,
                               const ged_site_t *arguments, const ged_site_t *results) {
  for (size_t i = 0; i < scope->graph->input_count; i++)
    if (arguments[i].space) set_site(c, ged_result(scope->inputs[i], 0), arguments[i]);
  partition_scope(c, scope, results);
}

static void set_selector(ged_part_t *part, const ged_node_info_t *owner, ged_site_t site) {
  part->selector = site;
  part->selector_dtype = ged_input(owner->node, 0)->type.dtype;
  part->node = owner->node->origin.name;
}

static ged_part_t *start_named(ged_part_builder_t *c, const ged_node_info_t *owner,
                               const char *what) {
  return ged_start_part(
      c, ged_arena_printf(&c->partition->arena, "%s: %s", owner->node->origin.name, what));
}

static ged_part_t *start_join(ged_part_builder_t *c, const ged_node_info_t *owner,
                              const ged_site_t *results) {
  c->depth--;
  ged_part_t *join = ged_start_part(c, NULL);
  join->follows = owner->node->origin.name;
  for (uint32_t i = 0; i < owner->node->output_count; i++)
    if (results[i].space) set_site(c, ged_result(owner, i), results[i]);
  return join;
}

/* A switch cannot read a queue. */
static ged_site_t locate_index(ged_part_builder_t *c, const ged_node_info_t *owner) {
  ged_value_info_t *index = ged_operand(owner, 0);
  if (index->site.space != GED__V1__SPACE__SPACE_QUEUE) return ged_site_of(c, index);
  ged_site_t slot = ged_new_slot(c, index->value);
  ged_write_to_site(c, index, slot, owner->node->origin.name);
  return slot;
}

static void partition_case(ged_part_builder_t *c, const ged_node_info_t *owner) {
  ged_arena_t *scratch = c->analysis.scratch;
  size_t count = owner->subscope_count;
  ged_site_t *results =
      place_results(c, owner, GED_NEW(scratch, ged_site_t, owner->node->output_count));
  ged_site_t **arguments = GED_NEW(scratch, ged_site_t *, count);
  ged_part_t *fork = c->part, **ends = GED_NEW(scratch, ged_part_t *, count);
  for (size_t i = 0; i < count; i++) arguments[i] = locate_arguments(c, &owner->subscopes[i]);
  if (ged_chooses(owner)) set_selector(fork, owner, locate_index(c, owner));
  c->depth++;
  for (size_t i = 0; i < count; i++) {
    add_successor(c, fork, start_named(c, owner, ged_arena_printf(scratch, "branch %zu", i)));
    partition_subscope(c, &owner->subscopes[i], arguments[i], results);
    ends[i] = c->part;
  }
  ged_part_t *join = start_join(c, owner, results);
  for (size_t i = 0; i < count; i++) add_successor(c, ends[i], join);
}

/* With no iterations, a collection keeps the extents that do not come from the body. Clearing gives
 * just that unless one of them is open in the slot. */
static void start_collection(ged_part_builder_t *c, const ged_value_info_t *collection,
                             ged_site_t slot) {
  ged_type_t empty = collection->value->type;
  bool clears = true;
  for (int axis = 0; axis < empty.rank; axis++) {
    const ged_size_info_t *size = ged_size_info(&c->analysis, empty.dims[axis]);
    if (axis == 0 || (size && size->value_info == collection))
      empty.dims[axis] = 0;
    else
      clears &= ged_dim_known(c->partition->slots.data[slot.index].type.dims[axis]);
  }
  if (clears)
    add_move(c, GED__V1__MOVE_KIND__MOVE_KIND_CLEAR, (ged_site_t){0}, slot);
  else
    ged_write_empty_to_site(c, &empty, slot, collection->node_info->node->origin.name);
}

/* `written` gets the slots of the body's results: the condition, `next`, and one iteration's
 * entries of the collections. */
static void prepare_loop(ged_part_builder_t *c, const ged_node_info_t *owner,
                         const ged_site_t *results, ged_site_t *written) {
  const char *name = owner->node->origin.name;
  written[0] = ged_new_slot(c, ged_input(owner->node, 0));
  ged_write_to_site(c, ged_operand(owner, 0), written[0], name);
  for (size_t i = 0; i < owner->node->output_count; i++) {
    if (!results[i].space) continue;
    if (i < ged_carried(owner)) {
      written[1 + i] = results[i];
      ged_write_to_site(c, ged_operand(owner, 1 + i), results[i], name);
    } else {
      written[1 + i] = ged_new_slot(c, ged_input(owner->subscopes->outputs[1 + i]->node, 0));
      start_collection(c, ged_result(owner, i), results[i]);
    }
  }
}

/* The later carried value that the body passes on as carried value i, or 0. */
static size_t shifted_from(const ged_node_info_t *owner, size_t i) {
  const ged_scope_t *body = owner->subscopes;
  const ged_value_t *value = ged_input(body->outputs[1 + i]->node, 0);
  if (value->producer->op != GED_OP_INPUT || ged_value_info(body, value)->same ||
      !ged_type_known(&value->type) || !ged_same_type(&value->type, &owner->node->outputs[i].type))
    return 0;
  size_t from = (size_t)ged_attr_int(value->producer, 0);
  return i < from && from < ged_carried(owner) ? from : 0;
}

/* Values that only move down a queue are never copied: the state of one lies where the one before
 * it is next found, which that one has just left. */
static void take_state(ged_part_builder_t *c, const ged_node_info_t *owner, const ged_site_t *next,
                       ged_site_t *arguments) {
  for (size_t i = 0; i < ged_carried(owner); i++) {
    const ged_value_info_t *state = ged_result(owner->subscopes->inputs[i], 0);
    if (!state->live || state->same) continue;
    if (state->in_place) {
      arguments[i] = next[i];
      continue;
    }
    if (!arguments[i].space) {
      arguments[i] = ged_new_slot(c, state->value);
      c->partition->slots.data[arguments[i].index].type =
          c->partition->slots.data[next[i].index].type;
    }
    add_move(c, GED__V1__MOVE_KIND__MOVE_KIND_TAKE, next[i], arguments[i]);
    size_t from = shifted_from(owner, i);
    if (from && !arguments[from].space) arguments[from] = next[i];
  }
}

static void append_entries(ged_part_builder_t *c, const ged_node_info_t *owner,
                           const ged_site_t *entries, const ged_site_t *results) {
  ged_part_t *last = c->part;
  for (size_t i = ged_carried(owner); i < owner->node->output_count; i++) {
    if (!results[i].space) continue;
    if (c->part == last) add_successor(c, last, start_named(c, owner, "collect"));
    add_move(c, GED__V1__MOVE_KIND__MOVE_KIND_APPEND, entries[i], results[i]);
  }
}

static void partition_while(ged_part_builder_t *c, const ged_node_info_t *owner) {
  size_t count = owner->node->output_count;
  ged_site_t *results = place_results(c, owner, GED_NEW(c->analysis.scratch, ged_site_t, count));
  ged_site_t *written = GED_NEW(c->analysis.scratch, ged_site_t, 1 + count);
  ged_site_t *arguments = locate_arguments(c, owner->subscopes);
  prepare_loop(c, owner, results, written);
  ged_part_t *switches[2] = {c->part};
  c->depth++;
  ged_part_t *body = start_named(c, owner, "body");
  take_state(c, owner, results, arguments);
  partition_subscope(c, owner->subscopes, arguments, written);
  append_entries(c, owner, written + 1, results);
  switches[1] = c->part;
  ged_part_t *exit = start_join(c, owner, results);
  for (size_t i = 0; i < GED_COUNT(switches); i++) {
    set_selector(switches[i], owner, written[0]);
    add_successor(c, switches[i], exit);
    add_successor(c, switches[i], body);
  }
}

static void partition_output(ged_part_builder_t *c, const ged_node_info_t *node_info,
                             const ged_site_t *results) {
  ged_value_info_t *value_info = ged_operand(node_info, 0);
  ged_site_t site = results[ged_attr_int(node_info->node, 0)];
  ged_write_to_site(c, value_info, site, node_info->node->origin.name);
  if (ged_is_slot(site) && !value_info->site.space &&
      value_info->node_info->scope == node_info->scope && !value_info->node_info->duplicated)
    value_info->site = site;
}

static ged_site_t stash_slot(ged_part_builder_t *c, const ged_node_t *node,
                             const ged_value_t *value) {
  ged_arena_t *scratch = c->analysis.scratch;
  int64_t key[] = {ged_attr_int(node, GED_STASH_LOOP), ged_attr_int(node, GED_STASH_NUMBER)};
  void **site =
      ged_map_slot(&c->stashes, scratch, ged_arena_copy(scratch, key, sizeof key), sizeof key);
  if (*site) return *(ged_site_t *)*site;
  ged_site_t slot = ged_new_slot(c, value);
  c->partition->slots.data[slot.index].loop = (uint32_t)key[0];
  c->partition->slots.data[slot.index].depth = (uint32_t)ged_attr_int(node, GED_STASH_DEPTH);
  *site = ged_arena_copy(scratch, &slot, sizeof slot);
  return slot;
}

/* The part's move makes the slot stand for one of the stash's tensors, until the part ends. */
static void partition_stash(ged_part_builder_t *c, const ged_node_info_t *node_info) {
  const ged_node_t *node = node_info->node;
  bool stashes = node->op == GED_OP_STASH;
  ged_value_info_t *value_info = stashes ? ged_operand(node_info, 0) : ged_result(node_info, 0);
  ged_site_t slot = stash_slot(c, node, value_info->value);
  add_move(c, stashes ? GED__V1__MOVE_KIND__MOVE_KIND_STASH : GED__V1__MOVE_KIND__MOVE_KIND_UNSTASH,
           (ged_site_t){0}, slot);
  c->part->moves.data[c->part->moves.size - 1].queue =
      (uint32_t)ged_attr_int(node, GED_STASH_QUEUE);
  if (stashes)
    ged_write_to_site(c, value_info, slot, c->partition->slots.data[slot.index].name);
  else
    value_info->site = slot;
}

static double flops_of(ged_part_builder_t *c, ged_node_info_t *const *node_infos, size_t count) {
  double work = 0;
  for (size_t i = 0; i < count && work < min_static_flops; i++) {
    const ged_node_t *node = node_infos[i]->node;
    if (ged_is_kernel(node))
      work += ged_node_flops(node_infos[i]->scope->graph, node, c->analysis.scratch);
  }
  return work;
}

/* Adds nodes of one phase and level. Light work on known shapes joins the current part. So do
 * updates, each of which can then free its gradient at once; between parts all would need slots. */
static void partition_work(ged_part_builder_t *c, ged_node_info_t *const *node_infos, size_t count,
                           const ged_site_t *results) {
  bool open = (*node_infos)->level % 2 == 0;
  bool heavy = c->static_parts && !open && flops_of(c, node_infos, count) >= min_static_flops;
  bool follows_open = c->part->graph && c->part->graph->dims == c->analysis.dims;
  if (open ? c->heavy : heavy && follows_open && !(*node_infos)->is_update) break_part(c);
  c->heavy |= heavy;
  c->part->only_updates = (*node_infos)->is_update && !c->part->graph;
  for (size_t i = 0; i < count; i++) {
    if (node_infos[i]->node->op == GED_OP_OUTPUT)
      partition_output(c, node_infos[i], results);
    else if (ged_uses_stash(node_infos[i]->node))
      partition_stash(c, node_infos[i]);
    else
      ged_add_to_part(c, node_infos[i]);
  }
}

/* `results` has a site for each live output. */
static void partition_scope(ged_part_builder_t *c, ged_scope_t *scope, const ged_site_t *results) {
  for (size_t i = scope->graph->output_count; i-- > 0;)
    if (scope->outputs[i]->live)
      ged_value_info(scope, ged_input(scope->outputs[i]->node, 0))->wanted = results[i];
  ged_node_infos_t ordered = ged_order_nodes(&c->analysis, scope);
  for (size_t at = 0, count; at < ordered.size && !c->b.status; at += count) {
    ged_node_info_t **node_infos = ordered.data + at, *first = *node_infos;
    count = 1;
    while (!first->subscopes && at + count < ordered.size &&
           node_infos[count]->phase == first->phase && node_infos[count]->level == first->level)
      count++;
    switch (first->node->op) {
    case GED_OP_CASE: partition_case(c, first); break;
    case GED_OP_WHILE: partition_while(c, first); break;
    case GED_OP_MEASURE: partition_measures(c, node_infos, count); break;
    default: partition_work(c, node_infos, count, results);
    }
  }
}

/* An extent that binds no symbol is a claim about what is fed. The first part takes such a tensor,
 * so that a run checks its shape even if only the extent is ever used. */
static void feed(ged_part_builder_t *c, ged_value_info_t *value_info, ged_site_t site) {
  size_t unchecked = c->part->bindings.size;
  for (int axis = 0; axis < value_info->value->type.rank; axis++)
    unchecked += !ged_dim_known(value_info->value->type.dims[axis]);
  set_site(c, value_info, site);
  if (unchecked > c->part->bindings.size) ged_bring_into_part(c, value_info);
}

static void partition_root(ged_part_builder_t *c) {
  ged_scope_t *root = &c->analysis.root;
  const ged_graph_t *graph = root->graph;
  uint32_t inputs = 0, feeds = 0, outputs = 0;
  ged_site_t *results = GED_NEW(c->analysis.scratch, ged_site_t, graph->output_count);
  GED_EACH_NODE (&graph->root, node) {
    const ged_node_info_t *node_info = &root->node_infos[node->id];
    if (node->op == GED_OP_INPUT)
      feed(c, ged_result(node_info, 0), (ged_site_t){GED__V1__SPACE__SPACE_INPUT, inputs++});
    for (uint32_t i = 0; node->op == GED_OP_GET_NEXT && i < node->output_count; i++)
      feed(c, ged_result(node_info, i), (ged_site_t){GED__V1__SPACE__SPACE_QUEUE, feeds++});
    if (node->op == GED_OP_OUTPUT)
      results[ged_attr_int(node, 0)] = (ged_site_t){GED__V1__SPACE__SPACE_OUTPUT, outputs++};
  }
  partition_scope(c, root, results);
  /* The last part has the assignments, and with the queues all that flow control asks about. */
  if (graph->queues.size) ged_part_builder(c)->graph->queues = graph->queues;
}

static bool needs_partition(const ged_graph_t *graph) {
  if (!graph->next && graph->dims->symbol_count == 0) return false;
  GED_EACH_NODE (&graph->root, node)
    if (node->subgraphs || ged_node_is_open(node)) return true;
  return false;
}

ged_status_t ged_partition_graph(ged_partition_t *partition, bool static_parts) {
  ged_arena_t scratch = {.budget = partition->graph->env.budget};
  ged_part_builder_t c = {partition, {&scratch}, static_parts};
  partition->arena.budget = scratch.budget;
  ged_start_part(&c, "step");
  if (needs_partition(partition->graph)) {
    ged_inline_cases(partition->graph, &scratch);
    ged_analyze_graph(partition->graph, &scratch, &c.analysis);
    partition_root(&c);
    if (!c.b.status) ged_share_slots(partition, &scratch);
  } else {
    c.part->graph = partition->graph;
  }
  ged_arena_clear(&scratch);
  return ged_builder_finish(&c.b);
}

void ged_partition_destroy(ged_partition_t *partition) {
  for (size_t i = 0; i < partition->parts.size; i++)
    if (partition->parts.data[i]->graph != partition->graph)
      ged_graph_destroy(partition->parts.data[i]->graph);
  ged_arena_clear(&partition->arena);
}
