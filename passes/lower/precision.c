/* The option precision_mode: has the float32 ops of a graph compute in a 16-bit type, or, for
 * force_fp32, its 16-bit ops in float32.
 *
 * An op is *retyped* in place: it reads casts of its inputs, and a cast gives its readers the old
 * type back. Two retyped ops need no cast between them. So inputs, outputs and variables keep their
 * types, and a weight is cast once, when the plan is loaded.
 *
 * Products lose little to 16-bit factors, since they sum in f32. Any other op is narrowed only if
 * none of its values is *sensitive*, that is likely to need the range or the digits of f32. Sums
 * and norms are never narrowed. */
#include "passes/lower/precision.h"

#include <math.h>

#include "core/ir/composites/composites.h"
#include "passes/rewrite.h"

typedef struct {
  bool from_sensitive; /* It is computed from positions, random numbers or extreme constants. */
  bool to_integer;     /* An integer is computed from it. */
  bool only_summed;    /* It leads only to sums and to variables. */
} facts_t;

typedef struct {
  ged_graph_t *graph;
  const ged_options_t *options;
  ged_dtype_t dtype;
  ged_arena_t *scratch;
  facts_t *facts;     /* By value id, for the values that were there at the start... */
  uint32_t value_ids; /* ...whose ids are below this. */
} retyper_t;

/* A product over one element is a multiplication, as of positions and rotary frequencies. */
static bool is_product(const ged_node_t *node) {
  switch (node->op) {
  case GED_OP_MATMUL: return ged_input(node, 0)->type.dims[node->outputs->type.rank - 1] != 1;
  case GED_OP_CONV:
  case GED_OP_CONV_TRANSPOSE:
  case GED_OP_CONV_FILTER_GRADIENT:
  case GED_OP_GROUPED_MATMUL:
  case GED_OP_GROUPED_MATMUL_GRADIENT:
  case GED_OP_ATTENTION:
  case GED_OP_ATTENTION_GRADIENT: return true;
  default: return false;
  }
}

static bool moves_elements(ged_opcode_t op) {
  return ged_ops[op].view || op == GED_OP_COPY || op == GED_OP_CONCAT || op == GED_OP_PAD ||
         op == GED_OP_GATHER || op == GED_OP_GATHER_ELEMENTS || op == GED_OP_GATHER_ND ||
         op == GED_OP_SELECT || op == GED_OP_MAX_POOL;
}

/* The ops whose results are from -1 to 1, whatever they are given. */
static bool is_bounded(ged_opcode_t op) {
  return op == GED_OP_SIN || op == GED_OP_COS || op == GED_OP_TANH || op == GED_OP_SIGMOID ||
         op == GED_OP_SOFTMAX;
}

/* The ops that the mixed modes narrow if what they read is narrow already. */
static bool follows_products(ged_opcode_t op) {
  return moves_elements(op) || op == GED_OP_ADD || op == GED_OP_SUB || op == GED_OP_MUL ||
         op == GED_OP_NEG || op == GED_OP_MAX || op == GED_OP_MIN || op == GED_OP_RELU ||
         op == GED_OP_TANH || op == GED_OP_SIGMOID || op == GED_OP_GELU || op == GED_OP_GELU_TANH ||
         op == GED_OP_SILU;
}

static bool is_sum(ged_opcode_t op) {
  return op == GED_OP_REDUCE_SUM || op == GED_OP_REDUCE_MEAN || op == GED_OP_COVARIANCE ||
         op == GED_OP_CUMSUM;
}

/* Whether what an op computes from a value is about as large and as exact as that value. */
static bool passes_on(const ged_node_t *node) {
  return !is_product(node) && !is_bounded(node->op) && !ged_op_is(node->op, GED_BOUNDARY) &&
         !ged_op_is(node->op, GED_PREDICATE) &&
         (ged_op_is(node->op, GED_ELEMENTWISE) || !ged_ops[node->op].decompose);
}

/* Whether a constant has a number that the type cannot hold, as a mask's -1e9 is for f16. Among
 * many numbers some are always tiny, so only a scalar counts as too small. */
static bool is_extreme(const ged_value_t *constant, ged_dtype_t dtype) {
  int64_t count = ged_type_elements(&constant->type);
  for (int64_t i = 0; i < count && constant->type.dtype == GED_F32; i++) {
    double number = ged_get_real(GED_F32, constant->data, i), stored;
    ged_set_real(dtype, &stored, 0, number);
    double error = fabs(ged_get_real(dtype, &stored, 0) - number);
    if (isfinite(number) && (isinf(error) || (count == 1 && error > fabs(number) / 256)))
      return true;
  }
  return false;
}

static facts_t facts_of(const retyper_t *r, const ged_value_t *value) {
  return value->id < r->value_ids ? r->facts[value->id] : (facts_t){0};
}

static bool is_from_sensitive(const retyper_t *r, const ged_node_t *node) {
  if (node->op == GED_OP_CONST) return is_extreme(node->outputs, r->dtype);
  if (ged_op_is(node->op, GED_RANDOM)) return true;
  ged_dtype_t first = node->input_count ? ged_input(node, 0)->type.dtype : GED_F32;
  if (node->op == GED_OP_CAST && ged_dtype_in(first, GED_INTEGERS))
    return ged_dtype_size(first) > 1;
  for (uint32_t i = 0; i < node->input_count && passes_on(node); i++)
    if (ged_input(node, i)->type.dtype == GED_F32 && facts_of(r, ged_input(node, i)).from_sensitive)
      return true;
  return false;
}

static void note_readers(const retyper_t *r, const ged_value_t *value) {
  facts_t *facts = &r->facts[value->id];
  facts->only_summed = true;
  GED_EACH_USE (value, use) {
    const ged_node_t *reader = use->node;
    facts_t next = {0};
    if (ged_use_is_control(use)) continue;
    if (passes_on(reader) && reader->outputs->type.dtype == GED_F32)
      next = facts_of(r, reader->outputs);
    facts->to_integer |=
        next.to_integer ||
        (reader->op == GED_OP_CAST && ged_dtype_in(reader->outputs->type.dtype, GED_INTEGERS));
    facts->only_summed &= next.only_summed || is_sum(reader->op) || reader->op == GED_OP_ASSIGN;
  }
}

static void find_facts(const retyper_t *r) {
  GED_EACH_NODE (&r->graph->root, node) {
    ged_mark_at_load(node);
    for (uint32_t i = 0; i < node->output_count; i++)
      r->facts[node->outputs[i].id].from_sensitive = is_from_sensitive(r, node);
  }
  GED_EACH_NODE_REVERSED (&r->graph->root, node)
    for (uint32_t i = 0; i < node->output_count; i++) note_readers(r, &node->outputs[i]);
}

/* Whether the mode gives a node's input the new type. Attention's mask and log-sums keep theirs. */
static bool changes(const retyper_t *r, const ged_node_t *node, uint32_t input) {
  ged_dtype_t dtype = ged_input(node, input)->type.dtype;
  if (r->dtype == GED_F32) return dtype != ged_widened_dtype(dtype);
  bool attends = ged_is_attention(node->op);
  return dtype == GED_F32 && (!attends || input <= GED_ATTENTION_V || input == GED_ATTENTION_DY ||
                              input == GED_ATTENTION_Y);
}

/* The result of a retyped op, if this value is only that cast back. Else NULL. */
static ged_value_t *retyped_source(const retyper_t *r, const ged_value_t *value) {
  bool is_cast_back = value->id >= r->value_ids && value->producer->op == GED_OP_CAST;
  return is_cast_back ? ged_input(value->producer, 0) : NULL;
}

static bool reads_narrow_values(const retyper_t *r, const ged_node_t *node) {
  bool any = false;
  for (uint32_t i = 0; i < node->input_count; i++) {
    const ged_value_t *input = ged_input(node, i);
    if (!changes(r, node, i) || input->producer->at_load) continue;
    if (!retyped_source(r, input)) return false;
    any = true;
  }
  return any;
}

static bool is_sensitive(const retyper_t *r, const ged_node_t *node) {
  for (uint32_t i = 0; i < node->input_count; i++)
    if (changes(r, node, i) && facts_of(r, ged_input(node, i)).from_sensitive) return true;
  facts_t result = facts_of(r, node->outputs);
  return result.to_integer || (result.only_summed && !moves_elements(node->op));
}

static bool is_kept(const retyper_t *r, const ged_node_t *node) {
  for (const ged_origin_t *origin = &node->origin; origin; origin = origin->next)
    if (ged_map_get(&r->options->precision.kept_nodes, origin->name)) return true;
  return false;
}

static bool is_chosen(const retyper_t *r, const ged_node_t *node) {
  ged_opcode_t op = node->op;
  ged_retype_t ops = r->options->precision.ops;
  if (ged_op_is(op, GED_BOUNDARY | GED_COLLECTIVE) || op == GED_OP_CAST || node->at_load ||
      is_kept(r, node))
    return false;
  if (r->dtype == GED_F32 || is_product(node)) return true;
  if (ops == GED_RETYPE_PRODUCTS || is_sensitive(r, node)) return false;
  if (ops == GED_RETYPE_MIXED || moves_elements(op))
    return follows_products(op) && reads_narrow_values(r, node);
  return (ged_op_is(op, GED_ELEMENTWISE) && !ged_op_is(op, GED_PREDICATE)) || op == GED_OP_SOFTMAX;
}

/* The types of a node's results once it is retyped. False if it has nothing to change, if its op
 * does not take the new type, or if the device would then leave it to the host. */
static bool infer_retyped(const retyper_t *r, const ged_node_t *node, ged_type_t *results) {
  ged_call_t old = ged_node_call(r->graph, node, r->scratch), call = old;
  const ged_type_t **types = GED_NEW(r->scratch, const ged_type_t *, node->input_count);
  bool any = false;
  for (uint32_t i = 0; i < node->input_count; i++) {
    ged_type_t *type = ged_arena_copy(r->scratch, old.inputs[i], sizeof *type);
    if (changes(r, node, i)) type->dtype = r->dtype, any = true;
    types[i] = type;
  }
  if (!any) return false;
  call.inputs = types;
  size_t pending = r->graph->dims->pending.size;
  ged_status_t refusal = ged_op_infer(&call, results);
  r->graph->dims->pending.size =
      pending; /* The shapes are as they were, and so is what they need. */
  bool fits = !refusal && (ged_target_computes(r->options->target, &call, results) ||
                           !ged_target_computes(r->options->target, &old, &node->outputs->type));
  ged_status_free(refusal);
  return fits;
}

/* No compile sees a weight's values, and one may be a mask of -1e9. So its finite numbers are
 * clamped to stay finite: an infinity would make NaN of a product with 0. */
static ged_value_t *saturate(ged_builder_t *b, ged_value_t *x, ged_dtype_t dtype) {
  double most = dtype == GED_F16 ? 0x1.ffcp15 : 0x1.fep127;
  ged_value_t *clamped = ged_emit_binary(b, GED_OP_MIN, x, ged_emit_scalar(b, GED_F32, most));
  clamped = ged_emit_binary(b, GED_OP_MAX, clamped, ged_emit_scalar(b, GED_F32, -most));
  ged_value_t *is_infinite = ged_emit_binary(b, GED_OP_EQUAL, ged_emit_unary(b, GED_OP_ABS, x),
                                             ged_emit_scalar(b, GED_F32, INFINITY));
  return ged_emit_select(b, is_infinite, x, clamped);
}

/* A value in the new type. It is cast before any transpose or broadcast, so that a variable has one
 * narrow copy for both passes of a training step. */
static ged_value_t *convert(const retyper_t *r, ged_builder_t *b, const ged_node_t *reader,
                            ged_value_t *value) {
  enum { MAX_VIEWS = 4 };
  const ged_node_t *views[MAX_VIEWS];
  size_t count = 0;
  while (count < MAX_VIEWS && ged_ops[value->producer->op].view &&
         value->producer->op != GED_OP_SLICE && !ged_node_pinned(value->producer)) {
    views[count++] = value->producer;
    value = ged_input(value->producer, 0);
  }
  ged_value_t *source = retyped_source(r, value);
  bool is_weight = value->producer->at_load && value->producer->op != GED_OP_CONST;
  if (is_weight && r->dtype != GED_F32 && !is_product(reader)) value = saturate(b, value, r->dtype);
  value = source ? source : ged_emit_cast(b, value, r->dtype);
  while (count--) value = ged_emit(b, views[count]->op, &value, 1, views[count]->attrs);
  return value;
}

static ged_status_t retype(const retyper_t *r, ged_node_t *node, const ged_type_t *results) {
  ged_builder_t b = ged_builder_before(r->graph, node);
  for (uint32_t i = 0; i < node->input_count && !b.status; i++) {
    ged_value_t *input = changes(r, node, i) ? convert(r, &b, node, ged_input(node, i)) : NULL;
    if (input) ged_use_set(&node->inputs[i], input);
  }
  b.before = node->next;
  for (uint32_t i = 0; i < node->output_count; i++) {
    ged_value_t *result = &node->outputs[i];
    ged_dtype_t old = result->type.dtype;
    result->type.dtype = results[i].dtype;
    ged_value_t *back = ged_emit_cast(&b, result, old);
    if (!back || back == result) continue;
    result->type.dtype = old; /* Its readers may only be given a value of the type they know. */
    ged_replace_uses(result, back);
    result->type.dtype = results[i].dtype;
    ged_use_set(back->producer->inputs, result);
  }
  return ged_builder_finish(&b);
}

ged_status_t ged_pass_precision(ged_graph_t *graph, const ged_options_t *options,
                                ged_arena_t *scratch) {
  if (options->precision.ops == GED_RETYPE_NONE) return GED_OK;
  GED_TRY(ged_pass_fold_scales(graph, scratch)); /* It folds only while filters are f32. */
  GED_TRY(ged_pass_dead_code(graph, scratch));
  retyper_t r = {graph,
                 options,
                 options->precision.dtype,
                 scratch,
                 GED_NEW(scratch, facts_t, graph->value_ids),
                 graph->value_ids};
  find_facts(&r);
  GED_EACH_NODE (&graph->root, node) {
    ged_type_t results[GED_MAX_RESULTS];
    if (is_chosen(&r, node) && infer_retyped(&r, node, results))
      GED_TRY(ged_status_wrap(retype(&r, node, results), "node \"%s\"", node->origin.name));
  }
  return ged_pass_dead_code(graph, scratch);
}
