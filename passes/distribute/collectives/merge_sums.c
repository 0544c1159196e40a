/* Merges an all-reduce along some axes of the mesh with one along others that follows it. The norm
 * of each gradient is such a sum: over its shards, and then over its blocks. Apart, the second
 * would wait for the first, and so keep that out of any bucket. */
#include "passes/distribute/collectives/fusion.h"

static bool may_merge(const ged_node_t *node) {
  return node->op == GED_OP_ALL_REDUCE && !ged_node_pinned(node);
}

void ged_merge_sums(ged_graph_t *graph, const ged_mesh_t *mesh) {
  GED_EACH_NODE (&graph->root, node) {
    if (!may_merge(node)) continue;
    ged_value_t *x = ged_input(node, 0);
    while (x->use_count == 1 && x->producer->op == GED_OP_RESHAPE) x = ged_input(x->producer, 0);
    ged_node_t *first = x->producer;
    if (x->use_count != 1 || !may_merge(first)) continue;
    unsigned earlier = ged_collective_axes(mesh, first->op, first->attrs),
             later = ged_collective_axes(mesh, node->op, node->attrs);
    if (!earlier || !later || earlier & later) continue;
    ged_rank_group_t group = ged_mesh_group(mesh, earlier | later);
    node->attrs = ged_copy_attrs(graph, node->op, (ged_attr_t[]){ged_rank_group_attr(&group)});
    ged_replace_uses(x, ged_input(first, 0));
    ged_node_erase(first);
  }
}
