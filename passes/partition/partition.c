/* Follows each scope's timetable, and starts a part wherever a symbol gets a value or control flow
 * divides or joins.
 *
 *     Case:   ...; switch(index) branch 0, branch 1, ...     Each branch writes the results.
 *     While:  ...; next = arguments; switch(go) exit, body
 *             body: state takes next; ...; next, go = ...; switch(go) exit, body
 *
 * A loop's results are thus in `next` however often it ran, and no carried value is written while
 * it may be read. If it collects, a part of its own appends before the second switch. */
#include "core/target/cost.h"
#include "passes/partition/part_builder.h"
#include "passes/partition/slots.h"

/* Known shapes get a part of their own from this many operations on. */
static const double real_work = 1 << 20;

static void cut_scope(ged_part_builder_t *c, ged_scope_t *scope, const ged_site_t *results);

static void lead(ged_part_builder_t *c, ged_part_t *from, ged_part_t *to) {
  GED_PUSH(&c->cut->arena, &from->targets, to);
}

static void break_part(ged_part_builder_t *c) {
  ged_part_t *previous = c->part;
  lead(c, previous, ged_start_part(c, NULL));
}

static void add_move(ged_part_builder_t *c, Ged__V1__MoveKind kind, ged_site_t from,
                     ged_site_t to) {
  Ged__V1__Move move = GED__V1__MOVE__INIT;
  move.kind = kind;
  move.source = from.index;
  move.target = to.index;
  GED_PUSH(&c->cut->arena, &c->part->moves, move);
}

static void bind(ged_part_builder_t *c, ged_dim_t symbol, ged_site_t site, int position,
                 bool element) {
  Ged__V1__Binding binding = GED__V1__BINDING__INIT;
  binding.symbol = (uint32_t)ged_dim_entry(c->survey.dims, symbol)->left;
  binding.space = site.space;
  binding.index = site.index;
  binding.position = (uint32_t)position;
  binding.element = element;
  GED_PUSH(&c->cut->arena, &c->part->bindings, binding);
}

/* A value is at its site as the current part starts, and gives its new symbols their values. */
static void arrive(ged_part_builder_t *c, ged_fact_t *fact, ged_site_t site) {
  const ged_type_t *type = &fact->value->type;
  fact->site = site;
  for (int axis = 0; axis < type->rank && site.space != GED__V1__SPACE__SPACE_OUTPUT; axis++) {
    const ged_size_fact_t *size = ged_size_fact(&c->survey, type->dims[axis]);
    bool binds = size && size->fact == fact;
    for (int earlier = 0; earlier < axis; earlier++)
      binds &= type->dims[earlier] != type->dims[axis];
    if (binds) bind(c, type->dims[axis], site, axis, false);
  }
}

static void cut_measures(ged_part_builder_t *c, ged_item_t *const *items, size_t count) {
  ged_site_t *sites = GED_NEW(c->survey.scratch, ged_site_t, count);
  for (size_t i = 0; i < count; i++) sites[i] = ged_site_of(c, ged_operand(items[i], 0));
  if (c->part->graph) break_part(c);
  for (size_t i = 0; i < count; i++) {
    const ged_attr_t *symbols = items[i]->node->attrs;
    for (int j = 0; j < symbols->count; j++) bind(c, symbols->ints[j], sites[i], j, true);
  }
}

/* Where an owner leaves each live result: if it can, where its own scope must. */
static ged_site_t *place_results(ged_part_builder_t *c, const ged_item_t *owner,
                                 ged_site_t *sites) {
  for (uint32_t i = 0; i < owner->node->output_count; i++) {
    const ged_fact_t *fact = ged_result(owner, i);
    if (!fact->live || fact->same) continue;
    bool write_only = owner->node->op == GED_OP_CASE && fact->value->use_count == 1 &&
                      !fact->measured && fact->wanted.space;
    sites[i] =
        ged_is_slot(fact->wanted) || write_only ? fact->wanted : ged_new_slot(c, fact->value);
  }
  return sites;
}

/* The sites of the arguments that a subgraph takes under another type, and does not carry. */
static ged_site_t *locate_arguments(ged_part_builder_t *c, const ged_scope_t *scope) {
  ged_site_t *sites = GED_NEW(c->survey.scratch, ged_site_t, scope->graph->input_count);
  for (size_t i = ged_carried(scope->owner); i < scope->graph->input_count; i++) {
    const ged_fact_t *input = ged_result(scope->inputs[i], 0);
    if (input->live && !input->same) sites[i] = ged_site_of(c, ged_operand(scope->owner, 1 + i));
  }
  return sites;
}

static void cut_subscope(ged_part_builder_t *c, ged_scope_t *scope, const ged_site_t *arguments,
                         const ged_site_t *results) {
  for (size_t i = 0; i < scope->graph->input_count; i++)
    if (arguments[i].space) arrive(c, ged_result(scope->inputs[i], 0), arguments[i]);
  cut_scope(c, scope, results);
}

static void set_selector(ged_part_t *part, const ged_item_t *owner, ged_site_t site) {
  part->selector = site;
  part->selector_dtype = ged_input(owner->node, 0)->type.dtype;
  part->node = owner->node->origin.name;
}

static ged_part_t *start_named(ged_part_builder_t *c, const ged_item_t *owner, const char *what) {
  return ged_start_part(c,
                        ged_arena_printf(&c->cut->arena, "%s: %s", owner->node->origin.name, what));
}

static ged_part_t *start_join(ged_part_builder_t *c, const ged_item_t *owner,
                              const ged_site_t *results) {
  c->depth--;
  ged_part_t *join = ged_start_part(c, NULL);
  join->follows = owner->node->origin.name;
  for (uint32_t i = 0; i < owner->node->output_count; i++)
    if (results[i].space) arrive(c, ged_result(owner, i), results[i]);
  return join;
}

/* A switch cannot read a queue. */
static ged_site_t locate_index(ged_part_builder_t *c, const ged_item_t *owner) {
  ged_fact_t *index = ged_operand(owner, 0);
  if (index->site.space != GED__V1__SPACE__SPACE_QUEUE) return ged_site_of(c, index);
  ged_site_t slot = ged_new_slot(c, index->value);
  ged_deliver(c, index, slot, owner->node->origin.name);
  return slot;
}

static void cut_case(ged_part_builder_t *c, const ged_item_t *owner) {
  ged_arena_t *scratch = c->survey.scratch;
  size_t count = owner->subscope_count;
  ged_site_t *results =
      place_results(c, owner, GED_NEW(scratch, ged_site_t, owner->node->output_count));
  ged_site_t **arguments = GED_NEW(scratch, ged_site_t *, count);
  ged_part_t *fork = c->part, **ends = GED_NEW(scratch, ged_part_t *, count);
  for (size_t i = 0; i < count; i++) arguments[i] = locate_arguments(c, &owner->subscopes[i]);
  if (ged_chooses(owner)) set_selector(fork, owner, locate_index(c, owner));
  c->depth++;
  for (size_t i = 0; i < count; i++) {
    lead(c, fork, start_named(c, owner, ged_arena_printf(scratch, "branch %zu", i)));
    cut_subscope(c, &owner->subscopes[i], arguments[i], results);
    ends[i] = c->part;
  }
  ged_part_t *join = start_join(c, owner, results);
  for (size_t i = 0; i < count; i++) lead(c, ends[i], join);
}

/* With no trips, a collection keeps the extents that do not come from the body. Clearing gives
 * just that unless one of them is open in the slot. */
static void start_collection(ged_part_builder_t *c, const ged_fact_t *collection, ged_site_t slot) {
  ged_type_t empty = collection->value->type;
  bool clears = true;
  for (int axis = 0; axis < empty.rank; axis++) {
    const ged_size_fact_t *size = ged_size_fact(&c->survey, empty.dims[axis]);
    if (axis == 0 || (size && size->fact == collection))
      empty.dims[axis] = 0;
    else
      clears &= ged_dim_known(c->cut->slots.data[slot.index].type.dims[axis]);
  }
  if (clears)
    add_move(c, GED__V1__MOVE_KIND__MOVE_KIND_CLEAR, (ged_site_t){0}, slot);
  else
    ged_deliver_empty(c, &empty, slot, collection->item->node->origin.name);
}

/* `written` gets the slots of the body's results: the condition, `next`, and one trip's entries. */
static void prepare_loop(ged_part_builder_t *c, const ged_item_t *owner, const ged_site_t *results,
                         ged_site_t *written) {
  const char *name = owner->node->origin.name;
  written[0] = ged_new_slot(c, ged_input(owner->node, 0));
  ged_deliver(c, ged_operand(owner, 0), written[0], name);
  for (size_t i = 0; i < owner->node->output_count; i++) {
    if (!results[i].space) continue;
    if (i < ged_carried(owner)) {
      written[1 + i] = results[i];
      ged_deliver(c, ged_operand(owner, 1 + i), results[i], name);
    } else {
      written[1 + i] = ged_new_slot(c, ged_input(owner->subscopes->outputs[1 + i]->node, 0));
      start_collection(c, ged_result(owner, i), results[i]);
    }
  }
}

/* The later carried value that the body passes on as carried value i, or 0. */
static size_t shifted_from(const ged_item_t *owner, size_t i) {
  const ged_scope_t *body = owner->subscopes;
  const ged_value_t *value = ged_input(body->outputs[1 + i]->node, 0);
  if (value->producer->op != GED_OP_INPUT || ged_raw_fact(body, value)->same ||
      !ged_type_known(&value->type) || !ged_same_type(&value->type, &owner->node->outputs[i].type))
    return 0;
  size_t from = (size_t)ged_attr_int(value->producer, 0);
  return i < from && from < ged_carried(owner) ? from : 0;
}

/* Values that only move down a queue are never copied: the state of one lies where the one before
 * it is next found, which that one has just left. */
static void take_state(ged_part_builder_t *c, const ged_item_t *owner, const ged_site_t *next,
                       ged_site_t *arguments) {
  for (size_t i = 0; i < ged_carried(owner); i++) {
    const ged_fact_t *state = ged_result(owner->subscopes->inputs[i], 0);
    if (!state->live || state->same) continue;
    if (!arguments[i].space) {
      arguments[i] = ged_new_slot(c, state->value);
      c->cut->slots.data[arguments[i].index].type = c->cut->slots.data[next[i].index].type;
    }
    add_move(c, GED__V1__MOVE_KIND__MOVE_KIND_TAKE, next[i], arguments[i]);
    size_t from = shifted_from(owner, i);
    if (from && !arguments[from].space) arguments[from] = next[i];
  }
}

static void append_entries(ged_part_builder_t *c, const ged_item_t *owner,
                           const ged_site_t *entries, const ged_site_t *results) {
  ged_part_t *last = c->part;
  for (size_t i = ged_carried(owner); i < owner->node->output_count; i++) {
    if (!results[i].space) continue;
    if (c->part == last) lead(c, last, start_named(c, owner, "collect"));
    add_move(c, GED__V1__MOVE_KIND__MOVE_KIND_APPEND, entries[i], results[i]);
  }
}

static void cut_while(ged_part_builder_t *c, const ged_item_t *owner) {
  size_t count = owner->node->output_count;
  ged_site_t *results = place_results(c, owner, GED_NEW(c->survey.scratch, ged_site_t, count));
  ged_site_t *written = GED_NEW(c->survey.scratch, ged_site_t, 1 + count);
  ged_site_t *arguments = locate_arguments(c, owner->subscopes);
  prepare_loop(c, owner, results, written);
  ged_part_t *switches[2] = {c->part};
  c->depth++;
  ged_part_t *body = start_named(c, owner, "body");
  take_state(c, owner, results, arguments);
  cut_subscope(c, owner->subscopes, arguments, written);
  append_entries(c, owner, written + 1, results);
  switches[1] = c->part;
  ged_part_t *exit = start_join(c, owner, results);
  for (size_t i = 0; i < GED_COUNT(switches); i++) {
    set_selector(switches[i], owner, written[0]);
    lead(c, switches[i], exit);
    lead(c, switches[i], body);
  }
}

static void cut_output(ged_part_builder_t *c, const ged_item_t *item, const ged_site_t *results) {
  ged_fact_t *fact = ged_operand(item, 0);
  ged_site_t site = results[ged_attr_int(item->node, 0)];
  if (fact->site.space == site.space && fact->site.index == site.index) return;
  ged_deliver(c, fact, site, item->node->origin.name);
  if (ged_is_slot(site) && !fact->site.space && fact->item->scope == item->scope &&
      !fact->item->floats)
    fact->site = site;
}

static double work_of(ged_part_builder_t *c, ged_item_t *const *items, size_t count) {
  double work = 0;
  for (size_t i = 0; i < count && work < real_work; i++) {
    const ged_node_t *node = items[i]->node;
    if (ged_is_kernel(node))
      work += ged_node_flops(items[i]->scope->graph, node, c->survey.scratch);
  }
  return work;
}

/* Nodes of one stage and rank. Light work on known shapes joins whatever part is at hand. */
static void cut_work(ged_part_builder_t *c, ged_item_t *const *items, size_t count,
                     const ged_site_t *results) {
  bool open = (*items)->rank % 2 == 0;
  bool heavy = c->static_parts && !open && work_of(c, items, count) >= real_work;
  if (open ? c->heavy : heavy && c->part->graph && c->part->graph->dims == c->survey.dims)
    break_part(c);
  c->heavy |= heavy;
  c->part->only_updates = (*items)->is_update && !c->part->graph;
  for (size_t i = 0; i < count; i++) {
    if (items[i]->node->op == GED_OP_OUTPUT)
      cut_output(c, items[i], results);
    else
      ged_place_item(c, items[i]);
  }
}

/* `results` has a site for each live output. */
static void cut_scope(ged_part_builder_t *c, ged_scope_t *scope, const ged_site_t *results) {
  for (size_t i = scope->graph->output_count; i-- > 0;)
    if (scope->outputs[i]->live)
      ged_raw_fact(scope, ged_input(scope->outputs[i]->node, 0))->wanted = results[i];
  ged_items_t table = ged_timetable(&c->survey, scope);
  for (size_t at = 0, count; at < table.size && !c->b.status; at += count) {
    ged_item_t **items = table.data + at, *first = *items;
    count = 1;
    while (!first->subscopes && at + count < table.size && items[count]->stage == first->stage &&
           items[count]->rank == first->rank)
      count++;
    switch (first->node->op) {
    case GED_OP_CASE: cut_case(c, first); break;
    case GED_OP_WHILE: cut_while(c, first); break;
    case GED_OP_MEASURE: cut_measures(c, items, count); break;
    default: cut_work(c, items, count, results);
    }
  }
}

/* An extent that binds no symbol is a claim about what is fed. The first part takes such a tensor,
 * so that a run checks its shape even if only the extent is ever used. */
static void feed(ged_part_builder_t *c, ged_fact_t *fact, ged_site_t site) {
  size_t unchecked = c->part->bindings.size;
  for (int axis = 0; axis < fact->value->type.rank; axis++)
    unchecked += !ged_dim_known(fact->value->type.dims[axis]);
  arrive(c, fact, site);
  if (unchecked > c->part->bindings.size) ged_fetch(c, fact);
}

static void cut_root(ged_part_builder_t *c) {
  ged_scope_t *root = &c->survey.root;
  const ged_graph_t *graph = root->graph;
  uint32_t inputs = 0, feeds = 0, outputs = 0;
  ged_site_t *results = GED_NEW(c->survey.scratch, ged_site_t, graph->output_count);
  GED_EACH_NODE (&graph->root, node) {
    const ged_item_t *item = &root->items[node->id];
    if (node->op == GED_OP_INPUT)
      feed(c, ged_result(item, 0), (ged_site_t){GED__V1__SPACE__SPACE_INPUT, inputs++});
    for (uint32_t i = 0; node->op == GED_OP_GET_NEXT && i < node->output_count; i++)
      feed(c, ged_result(item, i), (ged_site_t){GED__V1__SPACE__SPACE_QUEUE, feeds++});
    if (node->op == GED_OP_OUTPUT)
      results[ged_attr_int(node, 0)] = (ged_site_t){GED__V1__SPACE__SPACE_OUTPUT, outputs++};
  }
  cut_scope(c, root, results);
  /* The last part has the assignments, and with the queues all that flow control asks about. */
  if (graph->queues.size) ged_part_builder(c)->graph->queues = graph->queues;
}

static bool needs_cut(const ged_graph_t *graph) {
  if (!graph->next && graph->dims->symbol_count == 0) return false;
  GED_EACH_NODE (&graph->root, node)
    if (node->subgraphs || ged_node_open(node)) return true;
  return false;
}

ged_status_t ged_cut(ged_partition_t *cut, bool static_parts) {
  ged_arena_t scratch = {.budget = cut->graph->env.budget};
  ged_part_builder_t c = {cut, {&scratch}, static_parts};
  cut->arena.budget = scratch.budget;
  ged_start_part(&c, "step");
  if (needs_cut(cut->graph)) {
    ged_inline_cases(cut->graph, &scratch);
    ged_survey(cut->graph, &scratch, &c.survey);
    cut_root(&c);
    if (!c.b.status) ged_share_slots(cut, &scratch);
  } else {
    c.part->graph = cut->graph;
  }
  ged_arena_clear(&scratch);
  return ged_builder_finish(&c.b);
}

void ged_cut_destroy(ged_partition_t *cut) {
  for (size_t i = 0; i < cut->parts.size; i++)
    if (cut->parts.data[i]->graph != cut->graph) ged_graph_destroy(cut->parts.data[i]->graph);
  ged_arena_clear(&cut->arena);
}
