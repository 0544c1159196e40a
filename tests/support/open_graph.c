/* Hides a graph's sizes from the compiler. A size becomes a symbol, or an expression of symbols,
 * that has its value in the run; each symbol is the length of one more input. */
#include "core/ir/builder.h"
#include "tests/support/harness.h"

enum { MAX_HIDDEN = 64 };

typedef struct {
  ged_builder_t b;
  uint64_t state;
  ged_dim_t shared[MAX_HIDDEN]; /* By value, or 0. */
  ged_value_t **copies;         /* By value id. */
  hidden_sizes_t *sizes;
  ged_arena_t *sizes_arena;
} opener_t;

static ged_dim_t new_symbol(opener_t *o, int64_t value) {
  ged_graph_t *graph = o->b.graph;
  const char *name = ged_arena_printf(&graph->arena, "n%zu", o->sizes->size);
  ged_dim_t symbol = ged_dim_symbol(graph->dims, name);
  ged_emit_input(&o->b, name, &(ged_type_t){GED_U8, 1, {symbol}});
  GED_PUSH(o->sizes_arena, o->sizes, value);
  return symbol;
}

static ged_dim_t hide(opener_t *o, int64_t value, bool may_compute) {
  ged_dim_table_t *dims = o->b.graph->dims;
  uint64_t choice = next_random(&o->state) % 16;
  if (value < 0 || value >= MAX_HIDDEN || choice < (value < 2 ? 12 : 3)) return value;
  if (choice == 15) return new_symbol(o, value);
  if (may_compute && choice == 14 && value > 0)
    return ged_dim_add(dims, hide(o, value - 1, true), 1);
  if (may_compute && choice > 10 && value > 2 && value % 2 == 0)
    return ged_dim_mul(dims, hide(o, value / 2, true), hide(o, 2, true));
  if (!o->shared[value]) o->shared[value] = new_symbol(o, value);
  return o->shared[value];
}

static bool holds_sizes(ged_opcode_t op, int attr) {
  if (op == GED_OP_TOP_K) return attr == GED_TOP_K_K;
  if (op == GED_OP_CONV || op == GED_OP_MAX_POOL) return attr == GED_WINDOW_AFTER;
  return op == GED_OP_RESHAPE || op == GED_OP_SLICE || op == GED_OP_EXPAND || op == GED_OP_PAD;
}

/* A filter's shape, and the channels that it reads, must be known. */
static ged_value_t *as_known(opener_t *o, const ged_value_t *value) {
  return ged_emit_reshape(&o->b, o->copies[value->id], value->type.dims, (size_t)value->type.rank);
}

static ged_value_t *copy_op(opener_t *o, const ged_node_t *node) {
  ged_arena_t *arena = &o->b.graph->arena;
  ged_value_t **inputs = GED_NEW(arena, ged_value_t *, node->input_count);
  bool has_filter = node->op == GED_OP_CONV || node->op == GED_OP_CONV_TRANSPOSE ||
                    node->op == GED_OP_CONV_FILTER_GRADIENT;
  for (uint32_t i = 0; i < node->input_count; i++)
    inputs[i] =
        has_filter && i == 1 ? as_known(o, ged_input(node, i)) : o->copies[ged_input(node, i)->id];
  ged_attr_t attrs[GED_MAX_ATTRS];
  for (int attr = 0; attr < ged_op_attr_count(node->op); attr++) {
    attrs[attr] = node->attrs[attr];
    int64_t *ints = GED_NEW(arena, int64_t, attrs[attr].count);
    for (int i = 0; i < attrs[attr].count; i++)
      ints[i] =
          holds_sizes(node->op, attr) ? hide(o, attrs[attr].ints[i], true) : attrs[attr].ints[i];
    attrs[attr].ints = ints;
  }
  return ged_emit(&o->b, node->op, inputs, node->input_count, attrs);
}

static ged_value_t *copy_node(opener_t *o, const ged_node_t *node) {
  const ged_value_t *value = node->outputs;
  o->b.origin = ged_intern(o->b.graph, node->origin.name);
  switch (node->op) {
  case GED_OP_INPUT: return o->copies[value->id];
  case GED_OP_WEIGHT: return ged_emit_weight(&o->b, node->origin.name, &value->type);
  case GED_OP_CONST: return ged_emit_const(&o->b, &value->type, value->data);
  case GED_OP_OUTPUT:
    ged_emit_output(&o->b, node->origin.name, o->copies[ged_input(node, 0)->id]);
    return NULL;
  default: return copy_op(o, node);
  }
}

ged_graph_t *open_graph(ged_graph_t *known, uint64_t seed, hidden_sizes_t *out_sizes) {
  ged_graph_t *graph = parse_graph("");
  *out_sizes = (hidden_sizes_t){0};
  opener_t o = {ged_builder(graph), seed << 32, .sizes = out_sizes, .sizes_arena = &known->arena};
  o.copies = GED_NEW(&graph->arena, ged_value_t *, known->value_ids);
  GED_EACH_NODE (&known->root, node)
    if (node->op == GED_OP_INPUT)
      o.copies[node->outputs->id] = ged_emit_input(&o.b, node->origin.name, &node->outputs->type);
  GED_EACH_NODE (&known->root, node) {
    if (node->op != GED_OP_INPUT) continue;
    ged_type_t *type = &o.copies[node->outputs->id]->type;
    for (int axis = 0; axis < type->rank; axis++)
      type->dims[axis] = hide(&o, type->dims[axis], false);
  }
  GED_EACH_NODE (&known->root, node) {
    ged_value_t *first = copy_node(&o, node);
    ASSERT_OK(ged_builder_finish(&o.b));
    for (uint32_t i = 0; i < node->output_count; i++) o.copies[node->outputs[i].id] = first + i;
  }
  return graph;
}
