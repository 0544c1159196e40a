/* Removes control flow that is decided at compile time: a Case whose index folds to a constant is
 * replaced by the nodes of the branch that it takes. That spares a part boundary, and lets later
 * passes optimise across it. */
#include "core/ir/fold.h"
#include "passes/partition/analysis.h"

/* Leaves a Case only the branch that it takes, if that is known. */
static void choose_branch(ged_graph_t *graph, ged_node_t *node) {
  ged_value_t *index = ged_input(node, 0);
  const ged_value_t *blocker;
  ged_status_free(ged_fold_value(graph, index, &blocker)); /* The run will meet the same fault. */
  if (!index->data) return;
  int64_t wanted = ged_get_int(index->type.dtype, index->data, 0), taken = 0;
  while (taken != wanted && node->subgraphs[taken + 1]) taken++;
  node->subgraphs = ged_arena_copy(&graph->arena, (ged_graph_t *[]){node->subgraphs[taken], NULL},
                                   2 * sizeof(ged_graph_t *));
}

/* Where types differ, the boundary binds symbols, and so must stay. */
static bool can_inline(const ged_node_t *owner) {
  if (owner->subgraphs[1] || ged_node_pinned(owner)) return false;
  GED_EACH_NODE (&(*owner->subgraphs)->root, node) {
    if (node->op == GED_OP_INPUT &&
        !ged_same_type(&node->outputs->type,
                       &ged_input(owner, 1 + (size_t)ged_attr_int(node, 0))->type))
      return false;
    if (node->op == GED_OP_OUTPUT &&
        !ged_same_type(&ged_input(node, 0)->type, &owner->outputs[ged_attr_int(node, 0)].type))
      return false;
  }
  return true;
}

/* The branch's nodes go behind the owner, where the sweep meets them next. */
static void inline_branch(ged_graph_t *graph, ged_node_t *owner, ged_arena_t *scratch) {
  const ged_graph_t *branch = *owner->subgraphs;
  ged_value_t **copies = GED_NEW(scratch, ged_value_t *, branch->value_ids);
  ged_node_t *before = owner->next;
  GED_EACH_NODE (&branch->root, node) {
    if (node->op == GED_OP_INPUT) {
      copies[node->outputs->id] = ged_input(owner, 1 + (size_t)ged_attr_int(node, 0));
    } else if (node->op == GED_OP_OUTPUT) {
      ged_replace_uses(&owner->outputs[ged_attr_int(node, 0)], copies[ged_input(node, 0)->id]);
    } else {
      ged_node_t *copy = ged_node_clone(graph, node);
      for (uint32_t i = 0; i < node->input_count; i++)
        ged_use_set(&copy->inputs[i], copies[ged_input(node, i)->id]);
      for (uint32_t i = 0; i < node->control_count; i++)
        ged_node_add_control(graph, copy, copies[ged_input(node, node->input_count + i)->id]);
      for (uint32_t i = 0; i < node->output_count; i++)
        copies[node->outputs[i].id] = &copy->outputs[i];
      ged_node_move(copy, &graph->root, before);
    }
  }
}

void ged_inline_cases(ged_graph_t *graph, ged_arena_t *scratch) {
  for (ged_node_t *node = graph->root.first, *next; node; node = next) {
    if (node->op == GED_OP_CASE) choose_branch(graph, node);
    bool inlined = node->op == GED_OP_CASE && can_inline(node);
    if (inlined) inline_branch(graph, node, scratch);
    next = node->next;
    if (inlined) ged_node_erase(node);
    for (size_t i = 0; !inlined && node->subgraphs && node->subgraphs[i]; i++)
      ged_inline_cases(node->subgraphs[i], scratch);
  }
}
