#include "passes/partition/analysis.h"

#include "core/ir/subgraph.h"

enum { FOLDED_BYTES = 4096 };

void ged_each_size(const ged_node_t *node, void (*visit)(void *data, ged_dim_t dim), void *data) {
  for (uint32_t i = 0; i < node->output_count; i++)
    for (int axis = 0; axis < node->outputs[i].type.rank; axis++)
      visit(data, node->outputs[i].type.dims[axis]);
  for (int attr = 0; attr < ged_op_attr_count(node->op); attr++)
    for (int i = 0; i < node->attrs[attr].count; i++) visit(data, node->attrs[attr].ints[i]);
}

/* A symbol is bound where it first appears. */
static void claim(ged_graph_analysis_t *s, ged_dim_t dim, ged_node_info_t *node_info,
                  ged_value_info_t *value_info) {
  ged_size_info_t *size = ged_size_info(s, dim);
  if (!size || size->binder || ged_dim_entry(s->dims, dim)->kind != GED_DIM_SYMBOL) return;
  size->binder = node_info;
  size->value_info = value_info;
}

static void claim_symbols(ged_graph_analysis_t *s, ged_node_info_t *node_info) {
  const ged_node_t *node = node_info->node;
  for (int i = 0; node->op == GED_OP_MEASURE && i < node->attrs[0].count; i++)
    claim(s, node->attrs[0].ints[i], node_info, NULL);
  for (uint32_t i = 0; i < node->output_count && ged_op_is(node->op, GED_BOUNDARY); i++)
    for (int axis = 0; axis < node->outputs[i].type.rank; axis++)
      claim(s, node->outputs[i].type.dims[axis], node_info, ged_result(node_info, i));
}

/* A view is duplicated, so that it is never written out for another part; but not one that would
 * bring open sizes to a reader that has none. */
static void classify(ged_node_info_t *node_info) {
  const ged_node_t *node = node_info->node;
  bool source = node->op == GED_OP_CONST || node->op == GED_OP_WEIGHT;
  bool movable =
      !ged_op_is(node->op, GED_BOUNDARY | GED_RANDOM | GED_COLLECTIVE) && !ged_node_pinned(node);
  bool open = ged_node_is_open(node);
  node_info->folded = movable && node->output_count == 1 && node->outputs->data &&
                      ged_type_bytes(&node->outputs->type) <= FOLDED_BYTES;
  node_info->constant = source || (movable && !open);
  for (uint32_t i = 0; i < node->input_count; i++)
    node_info->constant &= ged_operand(node_info, i)->node_info->constant;
  node_info->constant |= node_info->folded;
  node_info->duplicated =
      node_info->constant || node->op == GED_OP_VARIABLE ||
      (movable && ged_ops[node->op].view && open != ged_type_known(&node->outputs->type));
}

/* An argument is passed on if it keeps its type, and no iteration changes it. */
static void pass_argument(const ged_scope_t *scope, size_t index) {
  ged_node_info_t *owner = scope->owner;
  ged_value_info_t *input = ged_result(scope->inputs[index], 0),
                   *given = ged_operand(owner, 1 + index);
  bool carried = index < ged_carried(owner);
  if (!ged_same_type(&input->value->type, &given->value->type)) return;
  if (carried && ged_input(scope->outputs[1 + index]->node, 0) != input->value) return;
  input->same = given;
  if (carried) ged_result(owner, index)->same = given;
}

static void list_nodes(ged_graph_analysis_t *s, ged_scope_t *scope) {
  const ged_graph_t *graph = scope->graph;
  scope->node_infos = GED_NEW(s->scratch, ged_node_info_t, graph->node_ids);
  scope->value_infos = GED_NEW(s->scratch, ged_value_info_t, graph->value_ids);
  scope->inputs = GED_NEW(s->scratch, ged_node_info_t *, graph->input_count);
  scope->outputs = GED_NEW(s->scratch, ged_node_info_t *, graph->output_count);
  uint32_t order = 0;
  GED_EACH_NODE (&graph->root, node) {
    ged_node_info_t *node_info = &scope->node_infos[node->id];
    *node_info = (ged_node_info_t){node, scope, .order = order++};
    for (uint32_t i = 0; i < node->output_count; i++)
      *ged_result(node_info, i) = (ged_value_info_t){&node->outputs[i], node_info};
    if (node->op == GED_OP_INPUT) scope->inputs[ged_attr_int(node, 0)] = node_info;
    if (node->op == GED_OP_OUTPUT) scope->outputs[ged_attr_int(node, 0)] = node_info;
  }
}

static void analyze_scope(ged_graph_analysis_t *s, ged_scope_t *scope) {
  list_nodes(s, scope);
  for (size_t i = 0; scope->owner && i < scope->graph->input_count; i++) pass_argument(scope, i);
  GED_EACH_NODE (&scope->graph->root, node) {
    ged_node_info_t *node_info = &scope->node_infos[node->id];
    classify(node_info);
    node_info->communicates = !node->subgraphs && ged_node_communicates(node);
    while (node->subgraphs && node->subgraphs[node_info->subscope_count])
      node_info->subscope_count++;
    if (node->subgraphs)
      node_info->subscopes = GED_NEW(s->scratch, ged_scope_t, node_info->subscope_count);
    for (uint32_t i = 0; i < node_info->subscope_count; i++) {
      node_info->subscopes[i] = (ged_scope_t){node->subgraphs[i], node_info};
      analyze_scope(s, &node_info->subscopes[i]);
    }
    if (node->op == GED_OP_WHILE) ged_find_in_place(node_info);
    claim_symbols(s, node_info);
    if (scope->owner) scope->owner->communicates |= node_info->communicates;
  }
}

/* What has been found live, and has yet to be followed. */
typedef struct {
  ged_graph_analysis_t *analysis;
  ged_node_infos_t node_infos;
  GED_VEC(ged_value_info_t *) value_infos;
  GED_VEC(ged_dim_t) dims;
} marker_t;

static void mark_node(marker_t *m, ged_node_info_t *node_info) {
  if (!node_info->live) GED_PUSH(m->analysis->scratch, &m->node_infos, node_info);
  node_info->live = true;
}

static void mark_value(marker_t *m, ged_value_info_t *value_info) {
  if (!value_info->live) GED_PUSH(m->analysis->scratch, &m->value_infos, value_info);
  value_info->live = true;
}

static void mark_input(marker_t *m, const ged_node_info_t *node_info, size_t index) {
  mark_value(m, ged_value_info(node_info->scope, ged_input(node_info->node, index)));
}

static void mark_size(void *marker, ged_dim_t dim) {
  marker_t *m = marker;
  ged_size_info_t *size = ged_size_info(m->analysis, dim);
  if (!size || size->live) return;
  size->live = true;
  GED_PUSH(m->analysis->scratch, &m->dims, dim);
}

static void mark_effects(marker_t *m, const ged_scope_t *scope) {
  GED_EACH_NODE (&scope->graph->root, node)
    if (node->op == GED_OP_REQUIRE || node->op == GED_OP_ASSIGN ||
        scope->node_infos[node->id].communicates || (node->op == GED_OP_OUTPUT && !scope->owner))
      mark_node(m, &scope->node_infos[node->id]);
}

static void follow_node(marker_t *m, const ged_node_info_t *node_info) {
  const ged_node_t *node = node_info->node;
  if (node_info->folded) return;
  for (uint32_t i = 0; i < node->input_count + node->control_count; i++)
    if (!node->subgraphs || i >= node->input_count || (i == 0 && ged_chooses(node_info)))
      mark_input(m, node_info, i);
  for (uint32_t i = 0; i < node_info->subscope_count; i++)
    mark_effects(m, &node_info->subscopes[i]);
  if (node->op == GED_OP_WHILE) mark_node(m, node_info->subscopes->outputs[0]);
  if (node->op == GED_OP_REQUIRE || !ged_op_is(node->op, GED_BOUNDARY))
    ged_each_size(node, mark_size, m);
}

static void follow_argument(marker_t *m, const ged_value_info_t *value_info) {
  const ged_node_info_t *owner = value_info->node_info->scope->owner;
  size_t index = (size_t)ged_attr_int(value_info->node_info->node, 0);
  mark_input(m, owner, 1 + index);
  if (index < ged_carried(owner)) mark_value(m, ged_result(owner, index));
}

static void follow_result(marker_t *m, const ged_value_info_t *value_info) {
  const ged_node_info_t *owner = value_info->node_info;
  size_t index = (size_t)(value_info->value - owner->node->outputs);
  bool loops = owner->node->op == GED_OP_WHILE;
  if (index < ged_carried(owner)) mark_input(m, owner, 1 + index);
  for (uint32_t i = 0; i < owner->subscope_count && !value_info->same; i++)
    mark_node(m, owner->subscopes[i].outputs[loops + index]);
}

static void follow_value(marker_t *m, ged_value_info_t *value_info) {
  const ged_node_t *node = value_info->node_info->node;
  if (node->op == GED_OP_INPUT && value_info->node_info->scope->owner)
    follow_argument(m, value_info);
  if (node->subgraphs) follow_result(m, value_info);
  if (value_info->same) return;
  mark_node(m, value_info->node_info);
  const ged_type_t *type = &value_info->value->type;
  for (int axis = 0; axis < type->rank; axis++) {
    const ged_size_info_t *size = ged_size_info(m->analysis, type->dims[axis]);
    if (size && size->value_info != value_info) mark_size(m, type->dims[axis]);
  }
}

static void follow_size(marker_t *m, ged_dim_t dim) {
  const ged_dim_entry_t *entry = ged_dim_entry(m->analysis->dims, dim);
  const ged_size_info_t *size = ged_size_info(m->analysis, dim);
  if (entry->kind != GED_DIM_SYMBOL) {
    mark_size(m, entry->left);
    mark_size(m, entry->right);
  } else if (size->value_info) {
    size->value_info->measured = true;
    mark_value(m, size->value_info);
  } else if (size->binder) {
    mark_node(m, size->binder);
  }
}

void ged_analyze_graph(ged_graph_t *graph, ged_arena_t *scratch, ged_graph_analysis_t *out) {
  *out = (ged_graph_analysis_t){
      scratch, graph->dims, GED_NEW(scratch, ged_size_info_t, graph->dims->entries.size), {graph}};
  analyze_scope(out, &out->root);
  marker_t m = {out};
  mark_effects(&m, &out->root);
  while (m.node_infos.size + m.value_infos.size + m.dims.size) {
    if (m.node_infos.size) follow_node(&m, m.node_infos.data[--m.node_infos.size]);
    if (m.value_infos.size) follow_value(&m, m.value_infos.data[--m.value_infos.size]);
    if (m.dims.size) follow_size(&m, m.dims.data[--m.dims.size]);
  }
}
