#include "core/ir/sizes.h"

#include "core/ir/fold.h"

ged_value_t *ged_emit_extents(ged_builder_t *b, const ged_dim_t *dims, size_t count) {
  bool known = true;
  for (size_t i = 0; i < count; i++) known &= ged_dim_known(dims[i]);
  if (known) return ged_emit_ints(b, dims, count);
  if (count <= GED_MAX_RANK) return ged_emit(b, GED_OP_EXTENTS, NULL, 0, &GED_INTS(dims, count));
  ged_value_t *parts[2] = {ged_emit_extents(b, dims, count / 2)};
  parts[1] = ged_emit_extents(b, dims + count / 2, count - count / 2);
  return ged_emit(b, GED_OP_CONCAT, parts, 2, &GED_INT(0));
}

ged_value_t *ged_emit_dim(ged_builder_t *b, ged_dim_t dim, ged_dtype_t dtype) {
  if (!ged_dim_known(dim))
    return ged_emit_cast(b, ged_emit_reshape(b, ged_emit_extents(b, &dim, 1), NULL, 0), dtype);
  if (dtype == GED_I64) return ged_emit_const(b, &(ged_type_t){GED_I64}, &dim);
  return ged_emit_scalar(b, dtype, (double)dim);
}

ged_value_t *ged_emit_iota(ged_builder_t *b, ged_dim_t count) {
  return ged_emit(b, GED_OP_IOTA, NULL, 0, &GED_INT(count));
}

void ged_emit_pending(ged_builder_t *b) {
  ged_graph_t *graph = b->graph;
  if (graph->dims->pending.size == 0) return; /* Graphs of known shapes never write the table. */
  for (size_t i = 0; i < graph->dims->pending.size; i++) {
    const ged_requirement_t *pending = &graph->dims->pending.data[i];
    int64_t key[] = {pending->relation, pending->left, pending->right};
    if (b->status || ged_map_find(&graph->requirements, key, sizeof key)) continue;
    ged_attr_t attrs[] = {GED_INTS(key, 1), GED_INTS(key + 1, 2)};
    ged_node_t *node = ged_emit_boundary(b, GED_OP_REQUIRE, NULL, attrs);
    if (node && pending->reason) node->reason = ged_intern(graph, pending->reason);
    *ged_map_slot(&graph->requirements, &graph->arena,
                  ged_arena_copy(&graph->arena, key, sizeof key), sizeof key) = node;
  }
  graph->dims->pending.size = 0;
}

bool ged_emit_requirement(ged_builder_t *b, ged_requirement_t needed) {
  bool possible = ged_dim_require(b->graph->dims, needed);
  ged_emit_pending(b);
  return possible;
}

bool ged_emit_require(ged_builder_t *b, ged_relation_t relation, ged_dim_t left, ged_dim_t right) {
  return ged_emit_requirement(b, (ged_requirement_t){relation, left, right});
}

static bool may_hold_sizes(const ged_type_t *type) {
  return ged_dtype_in(type->dtype, GED_INTEGERS | GED_BOOLS) &&
         ged_type_elements(type) <= GED_MAX_SIZES;
}

/* A value's elements, if they are known or followed. */
static const ged_dim_t *sizes_of(ged_graph_t *graph, ged_value_t *value) {
  if (value->sizes || !may_hold_sizes(&value->type)) return value->sizes;
  const ged_value_t *blocker;
  ged_status_free(ged_fold_value(graph, value, &blocker)); /* The run will meet the same fault. */
  if (!value->data) return NULL;
  int64_t count = ged_type_elements(&value->type);
  ged_dim_t *sizes = GED_NEW(&graph->arena, ged_dim_t, count);
  for (int64_t i = 0; i < count; i++) {
    int64_t element = ged_get_int(value->type.dtype, value->data, i);
    sizes[i] =
        element < 0 && value->type.dtype == GED_U64 ? GED_DIM_LIMIT : ged_dim_clamped(element);
  }
  return sizes;
}

static void require_range(ged_builder_t *b, const ged_value_t *value) {
  const ged_dim_table_t *dims = b->graph->dims;
  bool narrow = value->type.dtype == GED_I32;
  int64_t most = narrow ? INT32_MAX : GED_DIM_LIMIT, least = narrow ? INT32_MIN : -GED_DIM_LIMIT;
  const char *reason = narrow ? "arithmetic on sizes overflows i32: {0} is more than {1}"
                              : "arithmetic on sizes overflows: {0} is more than {1}";
  for (int64_t i = 0; i < ged_type_elements(&value->type); i++) {
    ged_dim_t size = value->sizes[i];
    if (ged_dim_least(dims, size) >= least && ged_dim_most(dims, size) <= most) continue;
    if (!ged_emit_requirement(b, (ged_requirement_t){GED_AT_MOST, size, most, reason}) ||
        !ged_emit_requirement(b, (ged_requirement_t){GED_AT_MOST, least, size, reason}))
      ged_builder_accept(b, ged_invalid("arithmetic on sizes overflows"));
  }
}

/* True only the first time for a value, and never if a run reads its sizes from the tensor. */
static bool needs_check(ged_graph_t *graph, const ged_value_t *value) {
  size_t bytes = sizeof(const ged_value_t *);
  if (!value->sizes || ged_map_find(&graph->requirements, &value, bytes)) return false;
  *ged_map_slot(&graph->requirements, &graph->arena, ged_arena_copy(&graph->arena, &value, bytes),
                bytes) = value->producer;
  GED_EACH_USE (value, use)
    if (use->node->op == GED_OP_MEASURE) return false;
  return true;
}

/* Sums and products of i64 are right whenever their last result fits, and a run checks that. */
static bool tolerates_wrapping(ged_opcode_t op) {
  return !ged_op_is(op, GED_ELEMENTWISE) || op == GED_OP_ADD || op == GED_OP_SUB ||
         op == GED_OP_MUL || op == GED_OP_NEG || op == GED_OP_COPY || op == GED_OP_SELECT;
}

void ged_emit_overflow_checks(ged_builder_t *b, const ged_value_t *value) {
  GED_VEC(const ged_value_t *) stack = {0};
  if (needs_check(b->graph, value)) GED_PUSH(&b->graph->arena, &stack, value);
  while (stack.size) {
    value = stack.data[--stack.size];
    if (value->type.dtype == GED_I32) require_range(b, value);
    for (uint32_t i = 0; i < value->producer->input_count; i++) {
      const ged_value_t *input = ged_input(value->producer, i);
      if (input->sizes && input->type.dtype == GED_I64 && !tolerates_wrapping(value->producer->op))
        require_range(b, input);
      if (needs_check(b->graph, input)) GED_PUSH(&b->graph->arena, &stack, input);
    }
  }
}

const ged_dim_t *ged_emit_measure(ged_builder_t *b, ged_value_t *x, int64_t least) {
  if (b->status) return NULL;
  if (!may_hold_sizes(&x->type)) {
    b->status = ged_error(GED_UNIMPLEMENTED,
                          "sizes cannot come from %s: only from up to %d integers, of known number",
                          ged_type_text(b->graph->dims, &x->type).text, GED_MAX_SIZES);
    return NULL;
  }
  const ged_dim_t *followed = sizes_of(b->graph, x);
  ged_emit_overflow_checks(b, x);
  if (followed) return b->status ? NULL : followed;
  int64_t count = ged_type_elements(&x->type);
  ged_dim_t *symbols = GED_NEW(&b->graph->arena, ged_dim_t, count);
  const char *name = x->name ? x->name : b->origin;
  for (int64_t i = 0; i < count; i++)
    symbols[i] = ged_dim_fresh(
        b->graph->dims,
        count > 1 ? ged_arena_printf(&b->graph->arena, "%s[%d]", name, (int)i) : name, least);
  if (count) ged_emit_boundary(b, GED_OP_MEASURE, &x, &GED_INTS(symbols, count));
  return x->sizes = symbols;
}

/* Where an element of a row-major result lies in an operand that has this layout. */
static int64_t locate(const ged_type_t *result, const ged_layout_t *layout, int64_t element) {
  int64_t at = layout->offset;
  for (int axis = result->rank; axis-- > 0; element /= result->dims[axis])
    at += element % result->dims[axis] * layout->strides[axis];
  return at;
}

/* Whether it is a signed integer that a run reads, and so clamps. */
static bool is_read(const ged_dim_table_t *t, ged_dim_t dim) {
  const ged_dim_entry_t *entry = ged_dim_entry(t, dim);
  return entry && entry->kind == GED_DIM_SYMBOL && entry->least < 0;
}

/* Whether arithmetic on it is exact: it was not clamped, and nothing overflowed. */
static bool is_exact(const ged_dim_table_t *t, ged_dim_t dim) {
  return ged_dim_known(dim) ? dim > -GED_DIM_LIMIT && dim < GED_DIM_LIMIT : !is_read(t, dim);
}

/* Div truncates, and a quotient of dimensions rounds down. GED_DIM_OVERFLOW if they might differ.
 */
static ged_dim_t quotient(ged_dim_table_t *t, ged_dim_t a, ged_dim_t b) {
  ged_dim_t exact;
  if (ged_dim_divides(t, a, b, &exact)) return exact;
  if (ged_dim_least(t, b) < 1) return GED_DIM_OVERFLOW;
  return ged_dim_sub(t, ged_dim_div(t, ged_dim_max(t, a, 0), b),
                     ged_dim_div(t, ged_dim_max(t, ged_dim_sub(t, 0, a), 0), b));
}

/* GED_DIM_OVERFLOW where it is not followed. */
static ged_dim_t compute(ged_dim_table_t *t, const ged_node_t *node, const ged_dim_t *x) {
  bool logical = node->outputs->type.dtype == GED_BOOL;
  if (node->op == GED_OP_SELECT && ged_dim_known(x[0])) return x[x[0] ? 1 : 2];
  if (node->op == GED_OP_MIN && !is_read(t, x[0]) && !is_read(t, x[1]))
    return ged_dim_min(t, x[0], x[1]);
  if (node->op == GED_OP_MAX && !is_read(t, x[0]) && !is_read(t, x[1]))
    return ged_dim_max(t, x[0], x[1]);
  if (node->op == GED_OP_CAST && node->outputs->type.dtype == GED_I64) return x[0];
  if (!is_exact(t, x[0]) || !is_exact(t, x[1]) || !is_exact(t, x[2])) return GED_DIM_OVERFLOW;
  switch (node->op) {
  case GED_OP_COPY: return x[0];
  case GED_OP_CAST: return logical ? ged_dim_sub(t, 1, ged_dim_equal(t, x[0], 0)) : x[0];
  case GED_OP_NEG: return ged_dim_sub(t, 0, x[0]);
  case GED_OP_ABS: return ged_dim_max(t, x[0], ged_dim_sub(t, 0, x[0]));
  case GED_OP_ADD: return ged_dim_add(t, x[0], x[1]);
  case GED_OP_SUB: return ged_dim_sub(t, x[0], x[1]);
  case GED_OP_MUL: return ged_dim_mul(t, x[0], x[1]);
  case GED_OP_DIV: return quotient(t, x[0], x[1]);
  case GED_OP_MOD:
    if (ged_dim_least(t, x[1]) < 1) return GED_DIM_OVERFLOW;
    return ged_dim_sub(t, x[0], ged_dim_mul(t, ged_dim_div(t, x[0], x[1]), x[1]));
  case GED_OP_EQUAL: return ged_dim_equal(t, x[0], x[1]);
  case GED_OP_LESS: return ged_dim_less(t, x[0], x[1]);
  case GED_OP_LESS_EQUAL: return ged_dim_sub(t, 1, ged_dim_less(t, x[1], x[0]));
  case GED_OP_NOT: return logical ? ged_dim_sub(t, 1, x[0]) : GED_DIM_OVERFLOW;
  case GED_OP_AND: return logical ? ged_dim_min(t, x[0], x[1]) : GED_DIM_OVERFLOW;
  case GED_OP_OR: return logical ? ged_dim_max(t, x[0], x[1]) : GED_DIM_OVERFLOW;
  case GED_OP_SELECT: return ged_dim_select(t, x[0], x[1], x[2]);
  default: return GED_DIM_OVERFLOW;
  }
}

static ged_dim_t follow_elementwise(ged_graph_t *graph, const ged_node_t *node,
                                    const ged_dim_t *const *inputs, int64_t element) {
  const ged_type_t *result = &node->outputs->type;
  ged_dim_t x[3] = {0};
  for (uint32_t i = 0; i < node->input_count; i++) {
    const ged_type_t *type = &ged_input(node, i)->type;
    ged_layout_t layout = ged_layout_row_major(NULL, type);
    layout = ged_layout_broadcast(type, &layout, result->rank);
    x[i] = inputs[i][locate(result, &layout, element)];
  }
  return compute(graph->dims, node, x);
}

static ged_dim_t follow_view(const ged_node_t *node, const ged_dim_t *input, int64_t element) {
  const ged_type_t *type = &ged_input(node, 0)->type;
  ged_layout_t dense = ged_layout_row_major(NULL, type), view;
  ged_ops[node->op].view(&(ged_call_t){node->op, &type, 1, node->attrs}, &node->outputs->type,
                         &dense, &view);
  return input[locate(&node->outputs->type, &view, element)];
}

/* Ops on vectors, as shapes are. */
static ged_dim_t follow_vector(ged_dim_table_t *t, const ged_node_t *node,
                               const ged_dim_t *const *inputs, int64_t element) {
  ged_dim_t length = ged_input(node, 0)->type.dims[0];
  if (node->op == GED_OP_CONCAT) {
    uint32_t part = 0;
    for (; element >= ged_input(node, part)->type.dims[0]; part++)
      element -= ged_input(node, part)->type.dims[0];
    return inputs[part][element];
  }
  if (node->op == GED_OP_GATHER && inputs[1][element] >= -length && inputs[1][element] < length)
    return inputs[0][(inputs[1][element] + length) % length];
  if (node->op == GED_OP_REDUCE_PROD && node->attrs[0].count)
    return ged_dim_product(t, inputs[0], (int)length);
  return GED_DIM_OVERFLOW;
}

static ged_dim_t follow(ged_graph_t *graph, const ged_node_t *node, const ged_dim_t *const *inputs,
                        int64_t element) {
  if (ged_ops[node->op].view) return follow_view(node, inputs[0], element);
  if (ged_op_is(node->op, GED_ELEMENTWISE)) return follow_elementwise(graph, node, inputs, element);
  if (ged_input(node, 0)->type.rank == 1) return follow_vector(graph->dims, node, inputs, element);
  return GED_DIM_OVERFLOW;
}

/* Arithmetic that would wrap at ordinary extents, as a hash does, is left to the kernels. For
 * other arithmetic, ged_emit_overflow_checks refuses the runs in which it wraps. */
static bool likely_wraps(const ged_dim_table_t *t, ged_dim_t dim, ged_dtype_t dtype) {
  int64_t guess = ged_dim_guess(t, dim);
  if (dtype == GED_I32) return guess < INT32_MIN || guess > INT32_MAX;
  return !ged_dim_known(dim) && guess != ged_dim_clamped(guess);
}

/* Types narrower than i32 are not followed. */
static bool can_follow(const ged_node_t *node) {
  const ged_type_t *type = &node->outputs->type;
  bool has_sizes = false;
  for (uint32_t i = 0; i < node->input_count; i++) has_sizes |= ged_input(node, i)->sizes != NULL;
  return has_sizes && !ged_ops[node->op].decompose && may_hold_sizes(type) &&
         !ged_node_is_open(node) &&
         (type->dtype == GED_I64 || type->dtype == GED_I32 || type->dtype == GED_BOOL);
}

static void keep_if_constant(ged_builder_t *b, ged_value_t *value) {
  ged_graph_t *graph = b->graph;
  int64_t count = ged_type_elements(&value->type);
  for (int64_t i = 0; i < count; i++)
    if (!ged_dim_known(value->sizes[i]) || !is_exact(graph->dims, value->sizes[i])) return;
  ged_emit_overflow_checks(b, value);
  void *data = ged_arena_alloc(&graph->arena, (size_t)ged_type_bytes(&value->type));
  for (int64_t i = 0; i < count; i++) ged_set_int(value->type.dtype, data, i, value->sizes[i]);
  value->data = data;
  value->sizes = NULL;
}

void ged_follow_sizes(ged_builder_t *b, ged_node_t *node) {
  ged_graph_t *graph = b->graph;
  if (node->op == GED_OP_EXTENTS) node->outputs->sizes = node->attrs[0].ints;
  if (!can_follow(node)) return;
  const ged_dim_t **inputs = GED_NEW(&graph->arena, const ged_dim_t *, node->input_count);
  for (uint32_t i = 0; i < node->input_count; i++) {
    inputs[i] = sizes_of(graph, ged_input(node, i));
    if (!inputs[i]) return;
  }
  int64_t count = ged_type_elements(&node->outputs->type);
  ged_dim_t *sizes = GED_NEW(&graph->arena, ged_dim_t, count);
  for (int64_t i = 0; i < count; i++) {
    sizes[i] = follow(graph, node, inputs, i);
    if (sizes[i] == GED_DIM_OVERFLOW ||
        likely_wraps(graph->dims, sizes[i], node->outputs->type.dtype))
      return;
  }
  node->outputs->sizes = sizes;
  keep_if_constant(b, node->outputs);
}
