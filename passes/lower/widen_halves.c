/* For the host CPU: computes in f32 the f16 and bf16 ops that accumulate, such as products and
 * reductions, with casts around them. The host has no fast 16-bit kernels for those, and a running
 * sum in 16 bits would lose digits. A product of bf16 activations keeps its narrow inputs. */
#include "passes/passes.h"
#include "passes/rewrite.h"

/* A value as bf16, if it is that or was widened from it. */
static ged_value_t *as_bf16(ged_value_t *value) {
  ged_node_t *cast = ged_produced_by(value, GED_OP_CAST);
  if (cast && value->type.dtype == GED_F32) value = ged_input(cast, 0);
  return value->type.dtype == GED_BF16 ? value : NULL;
}

/* Some CPUs multiply bf16 twice as fast. A constant factor is better widened and packed at load. */
static ged_value_t *mix(ged_builder_t *b, ged_node_t *node) {
  ged_value_t *x = as_bf16(ged_input(node, 0)), *y = as_bf16(ged_input(node, 1));
  if (!x || !y || y->producer->at_load) return NULL;
  return ged_emit_cast(b, ged_emit_binary(b, GED_OP_MIXED_MATMUL, x, y), node->outputs->type.dtype);
}

/* A scatter that adds or multiplies keeps its running totals in its result. */
static bool accumulates(const ged_node_t *node) {
  if (node->op != GED_OP_SCATTER_ELEMENTS && node->op != GED_OP_SCATTER_ND)
    return ged_op_is(node->op, GED_ACCUMULATES);
  int64_t reduction = node->attrs[GED_SCATTER_REDUCTION].ints[0];
  return reduction == GED_SCATTER_ADD || reduction == GED_SCATTER_MUL;
}

static ged_value_t *widen(ged_builder_t *b, ged_node_t *node) {
  ged_value_t *mixed = node->op == GED_OP_MATMUL ? mix(b, node) : NULL;
  if (mixed) return mixed;
  ged_dtype_t dtype = node->outputs->type.dtype;
  if ((dtype != GED_F16 && dtype != GED_BF16) || !accumulates(node)) return NULL;
  ged_value_t *inputs[GED_MAX_INPUTS];
  for (uint32_t i = 0; i < node->input_count; i++) {
    ged_value_t *input = ged_input(node, i);
    inputs[i] = input->type.dtype == dtype ? ged_emit_cast(b, input, GED_F32) : input;
  }
  return ged_emit_cast(b, ged_emit(b, node->op, inputs, node->input_count, node->attrs), dtype);
}

ged_status_t ged_pass_widen_halves(ged_graph_t *graph, ged_arena_t *scratch) {
  (void)scratch;
  return ged_rewrite(graph, widen);
}
