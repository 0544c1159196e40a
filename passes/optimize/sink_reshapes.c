/* Moves reshapes later in the graph, past elementwise ops: relu(reshape(matmul(a, b))) becomes
 * reshape(relu(matmul(a, b))). A fusion group has one shape throughout, so a reshape between a
 * matmul and its bias or activation would otherwise keep them in separate kernels. */
#include "passes/passes.h"
#include "passes/rewrite.h"

/* The type that `operand` needs in order to broadcast to `to` as it now does to `from`. That is
 * possible if it is whole, or if it only spans last axes which the two shapes share. */
static bool retarget(ged_dim_table_t *dims, const ged_type_t *operand, const ged_type_t *from,
                     const ged_type_t *to, ged_type_t *out) {
  if (ged_type_count(dims, operand) == ged_type_count(dims, from)) {
    *out = *to;
    return true;
  }
  int skipped = 0;
  while (skipped < operand->rank && operand->dims[skipped] == 1) skipped++;
  out->rank = operand->rank - skipped;
  size_t bytes = (size_t)out->rank * sizeof(ged_dim_t);
  memcpy(out->dims, operand->dims + skipped, bytes);
  return out->rank <= to->rank &&
         memcmp(from->dims + from->rank - out->rank, to->dims + to->rank - out->rank, bytes) == 0;
}

/* Whether a value is sure to be row-major, so that reshaping it costs no copy. */
static bool reshapes_freely(const ged_value_t *value) {
  const ged_node_t *producer = value->producer;
  return producer->at_load || !ged_ops[producer->op].view || producer->op == GED_OP_RESHAPE;
}

/* The shape, before any reshape, of an input that could fuse with the node: a leader's, or else
 * that of the newest elementwise op. */
static const ged_type_t *fusable_shape(const ged_node_t *node) {
  const ged_value_t *best = NULL;
  for (uint32_t i = 0; i < node->input_count; i++) {
    ged_value_t *x = ged_input(node, i);
    if (!ged_same_shape(&x->type, &node->outputs->type) || x->producer->at_load) continue;
    ged_node_t *reshape = ged_produced_by(x, GED_OP_RESHAPE);
    if (reshape) x = ged_input(reshape, 0);
    if (ged_op_is(x->producer->op, GED_TAKES_EPILOGUE)) return &x->type;
    if (ged_op_is(x->producer->op, GED_ELEMENTWISE) && (!best || x->id > best->id)) best = x;
  }
  return best ? &best->type : NULL;
}

static ged_value_t *sink(ged_builder_t *b, ged_node_t *node) {
  const ged_type_t *from = &node->outputs->type;
  if (!ged_op_is(node->op, GED_ELEMENTWISE)) return NULL;
  const ged_type_t *to = fusable_shape(node);
  if (!to || ged_same_shape(to, from) || ged_type_elements(to) <= 1) return NULL;
  ged_type_t types[GED_MAX_INPUTS];
  for (uint32_t i = 0; i < node->input_count; i++)
    if (!retarget(b->graph->dims, &ged_input(node, i)->type, from, to, &types[i]) ||
        !reshapes_freely(ged_input(node, i)))
      return NULL;
  ged_value_t *inputs[GED_MAX_INPUTS];
  for (uint32_t i = 0; i < node->input_count; i++) {
    ged_node_t *reshape = ged_produced_by(ged_input(node, i), GED_OP_RESHAPE);
    ged_value_t *x = ged_input(node, i);
    if (reshape && (reshapes_freely(ged_input(reshape, 0)) ||
                    ged_same_shape(&ged_input(reshape, 0)->type, &types[i])))
      x = ged_input(reshape, 0);
    inputs[i] = ged_emit_reshape(b, x, types[i].dims, (size_t)types[i].rank);
  }
  ged_value_t *result = ged_emit(b, node->op, inputs, node->input_count, node->attrs);
  if (result) {
    result->name = node->outputs->name;
    result->producer->origin = node->origin;
  }
  return ged_emit_reshape(b, result, from->dims, (size_t)from->rank);
}

/* Reshapes that meet as they sink are merged, so that the next op sees through them. */
static ged_value_t *sink_or_merge(ged_builder_t *b, ged_node_t *node) {
  return node->op == GED_OP_RESHAPE ? ged_simplify_reshape(b, node) : sink(b, node);
}

ged_status_t ged_pass_sink_reshapes(ged_graph_t *graph, ged_arena_t *scratch) {
  (void)scratch;
  return ged_rewrite(graph, sink_or_merge);
}
