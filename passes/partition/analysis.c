/* Liveness runs through all scopes at once, by value, so that a loop's unused state goes too. */
#include "passes/partition/analysis.h"

enum { FOLDED_BYTES = 4096 };

void ged_each_size(const ged_node_t *node, void (*visit)(void *data, ged_dim_t dim), void *data) {
  for (uint32_t i = 0; i < node->output_count; i++)
    for (int axis = 0; axis < node->outputs[i].type.rank; axis++)
      visit(data, node->outputs[i].type.dims[axis]);
  for (int attr = 0; attr < ged_op_attr_count(node->op); attr++)
    for (int i = 0; i < node->attrs[attr].count; i++) visit(data, node->attrs[attr].ints[i]);
}

/* A symbol is bound where it first appears. */
static void claim(ged_survey_t *s, ged_dim_t dim, ged_item_t *item, ged_fact_t *fact) {
  ged_size_fact_t *size = ged_size_fact(s, dim);
  if (!size || size->binder || ged_dim_entry(s->dims, dim)->kind != GED_DIM_SYMBOL) return;
  size->binder = item;
  size->fact = fact;
}

static void claim_symbols(ged_survey_t *s, ged_item_t *item) {
  const ged_node_t *node = item->node;
  for (int i = 0; node->op == GED_OP_MEASURE && i < node->attrs[0].count; i++)
    claim(s, node->attrs[0].ints[i], item, NULL);
  for (uint32_t i = 0; i < node->output_count && ged_op_is(node->op, GED_BOUNDARY); i++)
    for (int axis = 0; axis < node->outputs[i].type.rank; axis++)
      claim(s, node->outputs[i].type.dims[axis], item, ged_result(item, i));
}

/* A view floats, so that it is never written out for another part; but not one that would bring
 * open sizes to a reader that has none. */
static void classify(ged_item_t *item) {
  const ged_node_t *node = item->node;
  bool source = node->op == GED_OP_CONST || node->op == GED_OP_WEIGHT;
  bool movable =
      !ged_op_is(node->op, GED_BOUNDARY | GED_RANDOM | GED_COLLECTIVE) && !ged_node_pinned(node);
  bool open = ged_node_open(node);
  item->folded = movable && node->output_count == 1 && node->outputs->data &&
                 ged_type_bytes(&node->outputs->type) <= FOLDED_BYTES;
  item->constant = source || (movable && !open);
  for (uint32_t i = 0; i < node->input_count; i++)
    item->constant &= ged_operand(item, i)->item->constant;
  item->constant |= item->folded;
  item->floats =
      item->constant || node->op == GED_OP_VARIABLE ||
      (movable && ged_ops[node->op].view && open != ged_type_known(&node->outputs->type));
}

/* An argument is passed on if it keeps its type, and no iteration changes it. */
static void pass_argument(const ged_scope_t *scope, size_t index) {
  ged_item_t *owner = scope->owner;
  ged_fact_t *input = ged_result(scope->inputs[index], 0), *given = ged_operand(owner, 1 + index);
  bool carried = index < ged_carried(owner);
  if (!ged_same_type(&input->value->type, &given->value->type)) return;
  if (carried && ged_input(scope->outputs[1 + index]->node, 0) != input->value) return;
  input->same = given;
  if (carried) ged_result(owner, index)->same = given;
}

static void list_nodes(ged_survey_t *s, ged_scope_t *scope) {
  const ged_graph_t *graph = scope->graph;
  scope->items = GED_NEW(s->scratch, ged_item_t, graph->node_ids);
  scope->facts = GED_NEW(s->scratch, ged_fact_t, graph->value_ids);
  scope->inputs = GED_NEW(s->scratch, ged_item_t *, graph->input_count);
  scope->outputs = GED_NEW(s->scratch, ged_item_t *, graph->output_count);
  uint32_t order = 0;
  GED_EACH_NODE (&graph->root, node) {
    ged_item_t *item = &scope->items[node->id];
    *item = (ged_item_t){node, scope, .order = order++};
    for (uint32_t i = 0; i < node->output_count; i++)
      *ged_result(item, i) = (ged_fact_t){&node->outputs[i], item};
    if (node->op == GED_OP_INPUT) scope->inputs[ged_attr_int(node, 0)] = item;
    if (node->op == GED_OP_OUTPUT) scope->outputs[ged_attr_int(node, 0)] = item;
  }
}

static void survey_scope(ged_survey_t *s, ged_scope_t *scope) {
  list_nodes(s, scope);
  for (size_t i = 0; scope->owner && i < scope->graph->input_count; i++) pass_argument(scope, i);
  GED_EACH_NODE (&scope->graph->root, node) {
    ged_item_t *item = &scope->items[node->id];
    classify(item);
    item->communicates = ged_op_is(node->op, GED_COLLECTIVE);
    while (node->subgraphs && node->subgraphs[item->subscope_count]) item->subscope_count++;
    if (node->subgraphs) item->subscopes = GED_NEW(s->scratch, ged_scope_t, item->subscope_count);
    for (uint32_t i = 0; i < item->subscope_count; i++) {
      item->subscopes[i] = (ged_scope_t){node->subgraphs[i], item};
      survey_scope(s, &item->subscopes[i]);
    }
    claim_symbols(s, item);
    if (scope->owner) scope->owner->communicates |= item->communicates;
  }
}

/* What has been found live, and has yet to be followed. */
typedef struct {
  ged_survey_t *survey;
  ged_items_t items;
  GED_VEC(ged_fact_t *) facts;
  GED_VEC(ged_dim_t) dims;
} marker_t;

static void mark_item(marker_t *m, ged_item_t *item) {
  if (!item->live) GED_PUSH(m->survey->scratch, &m->items, item);
  item->live = true;
}

static void mark_fact(marker_t *m, ged_fact_t *fact) {
  if (!fact->live) GED_PUSH(m->survey->scratch, &m->facts, fact);
  fact->live = true;
}

static void mark_input(marker_t *m, const ged_item_t *item, size_t index) {
  mark_fact(m, ged_raw_fact(item->scope, ged_input(item->node, index)));
}

static void mark_size(void *marker, ged_dim_t dim) {
  marker_t *m = marker;
  ged_size_fact_t *size = ged_size_fact(m->survey, dim);
  if (!size || size->live) return;
  size->live = true;
  GED_PUSH(m->survey->scratch, &m->dims, dim);
}

static void mark_effects(marker_t *m, const ged_scope_t *scope) {
  GED_EACH_NODE (&scope->graph->root, node)
    if (node->op == GED_OP_REQUIRE || node->op == GED_OP_ASSIGN ||
        scope->items[node->id].communicates || (node->op == GED_OP_OUTPUT && !scope->owner))
      mark_item(m, &scope->items[node->id]);
}

static void follow_item(marker_t *m, const ged_item_t *item) {
  const ged_node_t *node = item->node;
  if (item->folded) return;
  for (uint32_t i = 0; i < node->input_count + node->control_count; i++)
    if (!node->subgraphs || i >= node->input_count || (i == 0 && ged_chooses(item)))
      mark_input(m, item, i);
  for (uint32_t i = 0; i < item->subscope_count; i++) mark_effects(m, &item->subscopes[i]);
  if (node->op == GED_OP_WHILE) mark_item(m, item->subscopes->outputs[0]);
  if (node->op == GED_OP_REQUIRE || !ged_op_is(node->op, GED_BOUNDARY))
    ged_each_size(node, mark_size, m);
}

static void follow_argument(marker_t *m, const ged_fact_t *fact) {
  const ged_item_t *owner = fact->item->scope->owner;
  size_t index = (size_t)ged_attr_int(fact->item->node, 0);
  mark_input(m, owner, 1 + index);
  if (index < ged_carried(owner)) mark_fact(m, ged_result(owner, index));
}

static void follow_result(marker_t *m, const ged_fact_t *fact) {
  const ged_item_t *owner = fact->item;
  size_t index = (size_t)(fact->value - owner->node->outputs);
  bool loops = owner->node->op == GED_OP_WHILE;
  if (index < ged_carried(owner)) mark_input(m, owner, 1 + index);
  for (uint32_t i = 0; i < owner->subscope_count && !fact->same; i++)
    mark_item(m, owner->subscopes[i].outputs[loops + index]);
}

static void follow_fact(marker_t *m, ged_fact_t *fact) {
  const ged_node_t *node = fact->item->node;
  if (node->op == GED_OP_INPUT && fact->item->scope->owner) follow_argument(m, fact);
  if (node->subgraphs) follow_result(m, fact);
  if (fact->same) return;
  mark_item(m, fact->item);
  const ged_type_t *type = &fact->value->type;
  for (int axis = 0; axis < type->rank; axis++) {
    const ged_size_fact_t *size = ged_size_fact(m->survey, type->dims[axis]);
    if (size && size->fact != fact) mark_size(m, type->dims[axis]);
  }
}

static void follow_size(marker_t *m, ged_dim_t dim) {
  const ged_dim_entry_t *entry = ged_dim_entry(m->survey->dims, dim);
  const ged_size_fact_t *size = ged_size_fact(m->survey, dim);
  if (entry->kind != GED_DIM_SYMBOL) {
    mark_size(m, entry->left);
    mark_size(m, entry->right);
  } else if (size->fact) {
    size->fact->measured = true;
    mark_fact(m, size->fact);
  } else if (size->binder) {
    mark_item(m, size->binder);
  }
}

void ged_survey(ged_graph_t *graph, ged_arena_t *scratch, ged_survey_t *out) {
  *out = (ged_survey_t){
      scratch, graph->dims, GED_NEW(scratch, ged_size_fact_t, graph->dims->entries.size), {graph}};
  survey_scope(out, &out->root);
  marker_t m = {out};
  mark_effects(&m, &out->root);
  while (m.items.size + m.facts.size + m.dims.size) {
    if (m.items.size) follow_item(&m, m.items.data[--m.items.size]);
    if (m.facts.size) follow_fact(&m, m.facts.data[--m.facts.size]);
    if (m.dims.size) follow_size(&m, m.dims.data[--m.dims.size]);
  }
}
