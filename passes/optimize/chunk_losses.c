/* Computes a large loss region (loss_region.h) in chunks of rows, so that the logits and their
 * gradient are never whole in memory.
 *
 * Each chunk is a copy of the region's ops on matrices [rows of the chunk, width]. What the rest of
 * the graph reads is put together from the chunks: rows are concatenated, and sums over rows are
 * added up in f32. A later sweep computes the logits again. */
#include "core/ir/sizes.h"
#include "passes/optimize/loss_region.h"
#include "passes/passes.h"

/* Each chunk reads the weight and adds to its gradient, so it needs enough rows to pay for that. An
 * unknown number of rows gets few chunks, since even an empty one adds to the gradient. */
enum { LEAST_ROWS = 512, HIDDEN_PER_ROW = 4, MAX_CHUNKS = 64, OPEN_CHUNKS = 4 };
enum { LEAST_LOGITS = 1 << 22, MAX_REGIONS = 64, MAX_DEPTH = 512 };

typedef struct {
  ged_row_form_t form;
  ged_value_t *matrix; /* All rows of a value from outside the region. */
  ged_value_t *rows;   /* Those of chunk number `chunk`. */
  uint32_t chunk;
} memo_t;

typedef struct {
  const ged_loss_region_t *region;
  ged_builder_t b;
  ged_dim_table_t *dims;
  ged_arena_t *scratch;
  ged_map_t memos; /* By value. */
  ged_dim_t total_rows, start, count;
  uint32_t chunk; /* Counts from 1, through all sweeps. */
  int depth;
  GED_VEC(ged_value_t *) finished; /* What the chunk before this one gave. */
} chunker_t;

static ged_value_t *as_matrix(chunker_t *c, ged_value_t *x, ged_dim_t rows, ged_dim_t width) {
  return ged_emit_reshape(&c->b, x, (ged_dim_t[]){rows, width}, 2);
}

static ged_value_t *transposed(chunker_t *c, ged_value_t *x) {
  return ged_emit_with(&c->b, GED_OP_TRANSPOSE, x, GED_INTS(((int64_t[]){1, 0}), 2));
}

/* Moves axis `from` to place `to`. Either is the last, or nothing moves. */
static ged_value_t *move_axis(chunker_t *c, ged_value_t *x, int from, int to) {
  if (!x || from < 0 || to < 0 || from == to) return x;
  int64_t perm[GED_MAX_RANK];
  for (int axis = 0, source = 0; axis < x->type.rank; axis++) {
    source += source == from && axis != to;
    perm[axis] = axis == to ? from : source++;
  }
  return ged_emit_with(&c->b, GED_OP_TRANSPOSE, x, GED_INTS(perm, x->type.rank));
}

static ged_type_t with_width(ged_type_t type, ged_dim_t width) {
  type.dims[type.rank - 1] = width;
  return type;
}

static ged_value_t *reshaped(chunker_t *c, ged_value_t *x, ged_type_t type) {
  return ged_emit_reshape(&c->b, x, type.dims, (size_t)type.rank);
}

/* A whole value as [all of the product's rows, width], with zeros outside its window. */
static ged_value_t *to_matrix(chunker_t *c, ged_value_t *x, ged_row_form_t form) {
  if (!x) return NULL;
  ged_dim_t width = ged_row_width(&x->type, form.axis);
  ged_dtype_t dtype = x->type.dtype;
  x = move_axis(c, x, form.axis, x->type.rank - 1);
  if (form.window) {
    const ged_type_t *part = &form.window->outputs->type, *whole = &ged_input(form.window, 0)->type;
    ged_attr_t before = form.window->attrs[GED_SLICE_STARTS];
    ged_dim_t after[GED_MAX_RANK];
    for (int axis = 0; axis < part->rank; axis++)
      after[axis] = ged_dim_sub(c->dims, whole->dims[axis],
                                ged_dim_add(c->dims, before.ints[axis], part->dims[axis]));
    ged_value_t *inputs[] = {reshaped(c, x, with_width(*part, width)),
                             ged_emit_scalar(&c->b, dtype, 0)};
    x = ged_emit(&c->b, GED_OP_PAD, inputs, 2, (ged_attr_t[]){before, GED_INTS(after, part->rank)});
  }
  return as_matrix(c, x, c->total_rows, width);
}

/* The inverse of to_matrix. */
static ged_value_t *from_matrix(chunker_t *c, ged_value_t *x, ged_type_t type,
                                ged_row_form_t form) {
  ged_dim_t width = ged_row_width(&type, form.axis);
  if (form.window) {
    const ged_attr_t *bounds = form.window->attrs;
    ged_type_t part = with_width(form.window->outputs->type, width);
    x = reshaped(c, x, with_width(ged_input(form.window, 0)->type, width));
    x = ged_emit(&c->b, GED_OP_SLICE, &x, 1,
                 (ged_attr_t[]){bounds[GED_SLICE_STARTS], bounds[GED_SLICE_STEPS],
                                GED_INTS(part.dims, part.rank)});
  }
  if (form.axis < 0) return reshaped(c, x, type);
  for (int axis = form.axis; axis < type.rank - 1; axis++) type.dims[axis] = type.dims[axis + 1];
  return move_axis(c, reshaped(c, x, with_width(type, width)), type.rank - 1, form.axis);
}

static ged_value_t *chunk_of(chunker_t *c, ged_value_t *matrix) {
  return ged_emit_slice(&c->b, matrix, 0, c->start, 1, c->count);
}

static memo_t *memo_of(chunker_t *c, const ged_value_t *value, ged_row_form_t form) {
  void **slot = ged_map_slot(&c->memos, c->scratch, &value->id, sizeof value->id);
  if (!*slot) *slot = GED_NEW(c->scratch, memo_t, 1);
  memo_t *memo = *slot;
  if (memo->form.axis != form.axis || memo->form.window != form.window) *memo = (memo_t){form};
  return memo;
}

static ged_value_t *repeat(chunker_t *c, const ged_node_t *node, ged_row_form_t form);

/* The chunk of a value that the region computes. */
static ged_value_t *member_rows(chunker_t *c, const ged_value_t *value) {
  const ged_node_t *node = value->producer;
  ged_row_form_t form = ged_region_node(c->region, node).form;
  memo_t *memo = memo_of(c, node->outputs, form);
  if (memo->chunk != c->chunk) *memo = (memo_t){form, NULL, repeat(c, node, form), c->chunk};
  if (!memo->rows) return NULL;
  return as_matrix(c, memo->rows + (value - node->outputs), c->count,
                   ged_row_width(&value->type, form.axis));
}

static bool is_local(const chunker_t *c, const ged_node_t *node, uint32_t input) {
  ged_region_node_t info = ged_region_node(c->region, node);
  return info.role && ged_is_chunk_local(c->region, ged_input(node, input), info.sweep);
}

/* The chunk of a node's input, which has that form. */
static ged_value_t *input_rows(chunker_t *c, const ged_node_t *node, uint32_t input,
                               ged_row_form_t form) {
  ged_value_t *value = ged_input(node, input);
  if (is_local(c, node, input)) return member_rows(c, value);
  memo_t *memo = memo_of(c, value, form);
  if (memo->chunk == c->chunk) return memo->rows;
  ged_value_t *matrix = memo->matrix, *rows;
  if (c->depth < MAX_DEPTH && ged_is_repeatable(c->region, value, form.axis)) {
    rows = repeat(c, value->producer, form);
  } else {
    if (!matrix) matrix = to_matrix(c, value, form);
    rows = chunk_of(c, matrix);
  }
  *memo = (memo_t){form, matrix, rows, c->chunk};
  return rows;
}

/* The same for an operand that broadcasts to the node's result. It may stay a single row. */
static ged_value_t *operand_rows(chunker_t *c, const ged_node_t *node, uint32_t input,
                                 ged_row_form_t form) {
  ged_value_t *value = ged_input(node, input);
  ged_type_t full = node->outputs->type;
  int axis = ged_operand_axis(&value->type, &full, form.axis);
  ged_dim_t width = ged_row_width(&value->type, axis);
  if (is_local(c, node, input)) return member_rows(c, value);
  if (ged_is_one_row(&value->type, axis)) return as_matrix(c, value, 1, width);
  if (form.axis >= 0) full.dims[form.axis] = width;
  if (ged_type_count(c->dims, &full) == ged_type_count(c->dims, &value->type))
    return input_rows(c, node, input, (ged_row_form_t){axis, form.window});
  value = ged_emit_with(&c->b, GED_OP_EXPAND, value, GED_INTS(full.dims, full.rank));
  return chunk_of(c, to_matrix(c, value, form));
}

/* The copy waits for the chunk before, which keeps chunks from being in memory together, and keeps
 * the sums from being put off to the optimiser's update. */
static ged_value_t *repeat_logits(chunker_t *c, const ged_node_t *product) {
  ged_value_t *rows = ged_emit_unary(&c->b, GED_OP_COPY, chunk_of(c, ged_input(product, 0)));
  for (size_t i = 0; rows && i < c->finished.size; i++)
    ged_node_add_control(c->b.graph, rows->producer, c->finished.data[i]);
  return ged_emit_binary(&c->b, product->op, rows, ged_input(product, 1));
}

static ged_value_t *repeat_slice(chunker_t *c, const ged_node_t *node, ged_row_form_t form) {
  const ged_value_t *input = ged_input(node, 0);
  int axis = ged_region_node(c->region, input->producer).form.axis;
  ged_value_t *rows = member_rows(c, input);
  if (form.window == node) return rows;
  return ged_emit_slice(&c->b, rows, 1, node->attrs[GED_SLICE_STARTS].ints[axis], 1,
                        node->outputs->type.dims[axis]);
}

static ged_value_t *repeat_pad(chunker_t *c, const ged_node_t *node, ged_row_form_t form) {
  const ged_node_t *window = ged_region_node(c->region, ged_input(node, 0)->producer).form.window;
  ged_value_t *inputs[] = {member_rows(c, ged_input(node, 0)), ged_input(node, 1)};
  if (window == form.window) {
    ged_dim_t before[] = {0, node->attrs[GED_PAD_BEFORE].ints[form.axis]},
              after[] = {0, node->attrs[GED_PAD_AFTER].ints[form.axis]};
    return ged_emit(&c->b, GED_OP_PAD, inputs, 2,
                    (ged_attr_t[]){GED_INTS(before, 2), GED_INTS(after, 2)});
  }
  ged_type_t column = with_width(window->outputs->type, 1);
  ged_value_t *kept = ged_emit_with(&c->b, GED_OP_EXPAND, ged_emit_scalar(&c->b, GED_BOOL, 1),
                                    GED_INTS(column.dims, column.rank));
  kept = chunk_of(c, to_matrix(c, kept, (ged_row_form_t){-1, window}));
  return ged_emit_select(&c->b, kept, inputs[0], inputs[1]);
}

static ged_value_t *repeat_product(chunker_t *c, const ged_node_t *node) {
  if (ged_region_node(c->region, node).role == GED_ROW_PRODUCT)
    return ged_emit_binary(&c->b, node->op, member_rows(c, ged_input(node, 0)), ged_input(node, 1));
  ged_value_t *left = transposed(c, input_rows(c, node, 0, (ged_row_form_t){0}));
  return ged_emit_binary(&c->b, node->op, left, input_rows(c, node, 1, (ged_row_form_t){1}));
}

static ged_value_t *repeat_sum(chunker_t *c, const ged_node_t *node, ged_row_form_t form) {
  ged_value_t *rows = member_rows(c, ged_input(node, 0));
  rows = ged_emit_cast(&c->b, rows, ged_widened_dtype(node->outputs->type.dtype));
  bool keeps_columns = ged_row_width(&node->outputs->type, form.axis) != 1;
  return ged_emit_reduce(&c->b, GED_OP_REDUCE_SUM, rows, keeps_columns ? 1 : 3);
}

/* An op along the axis that one of its attributes names. */
static ged_value_t *repeat_lines(chunker_t *c, const ged_node_t *node, ged_row_form_t form) {
  ged_attr_t attrs[GED_MAX_ATTRS];
  memcpy(attrs, node->attrs, (size_t)ged_op_attr_count(node->op) * sizeof *attrs);
  ged_attr_t *along = &attrs[node->op == GED_OP_SCATTER_ELEMENTS ? GED_SCATTER_AXIS : 0];
  form.axis = (int)*along->ints;
  *along = GED_INT(1);
  ged_value_t *inputs[GED_MAX_INPUTS];
  for (uint32_t i = 0; i < node->input_count; i++) inputs[i] = input_rows(c, node, i, form);
  return ged_emit(&c->b, node->op, inputs, node->input_count, attrs);
}

static ged_value_t *repeat_op(chunker_t *c, const ged_node_t *node, ged_row_form_t form) {
  ged_value_t *inputs[GED_MAX_INPUTS];
  if (node == c->region->product) return repeat_logits(c, node);
  switch (node->op) {
  case GED_OP_TRANSPOSE:
  case GED_OP_RESHAPE:
    form.axis = ged_viewed_axis(c->region, node, form.axis);
    return input_rows(c, node, 0, form);
  case GED_OP_SLICE: return repeat_slice(c, node, form);
  case GED_OP_PAD: return repeat_pad(c, node, form);
  case GED_OP_MATMUL:
  case GED_OP_MIXED_MATMUL: return repeat_product(c, node);
  case GED_OP_CROSS_ENTROPY:
    inputs[0] = member_rows(c, ged_input(node, 0));
    inputs[1] = ged_emit_reshape(&c->b, input_rows(c, node, 1, form), &c->count, 1);
    return ged_emit(&c->b, node->op, inputs, 2, node->attrs);
  case GED_OP_IDENTITY:
  case GED_OP_EXPAND: {
    ged_dim_t shape[] = {c->count, ged_row_width(&node->outputs->type, form.axis)};
    return ged_emit_with(&c->b, GED_OP_EXPAND, operand_rows(c, node, 0, form), GED_INTS(shape, 2));
  }
  default:
    if (ged_region_node(c->region, node).role == GED_ROW_SUM) return repeat_sum(c, node, form);
    if (!ged_op_is(node->op, GED_ELEMENTWISE)) return repeat_lines(c, node, form);
    for (uint32_t i = 0; i < node->input_count; i++) inputs[i] = operand_rows(c, node, i, form);
    return ged_emit(&c->b, node->op, inputs, node->input_count, node->attrs);
  }
}

/* Computes a node for the chunk, and gives its first result. */
static ged_value_t *repeat(chunker_t *c, const ged_node_t *node, ged_row_form_t form) {
  const char *origin = c->b.origin;
  c->b.origin = node->origin.name;
  c->depth++;
  ged_value_t *result = repeat_op(c, node, form);
  c->depth--;
  c->b.origin = origin;
  return result;
}

/* A value of the region that is read whole, with its chunks or their sum so far. */
typedef struct {
  ged_value_t *value;
  ged_value_t *parts[MAX_CHUNKS];
} result_t;

static bool reads_whole(const chunker_t *c, const ged_use_t *use) {
  return ged_use_is_control(use) || !is_local(c, use->node, (uint32_t)(use - use->node->inputs));
}

static bool is_read_whole(const chunker_t *c, const ged_value_t *value) {
  GED_EACH_USE (value, use)
    if (reads_whole(c, use)) return true;
  return false;
}

static ged_value_t *add_chunk(chunker_t *c, result_t *result, int index) {
  const ged_node_t *node = result->value->producer;
  ged_region_node_t info = ged_region_node(c->region, node);
  c->b.origin = node->origin.name;
  if (info.role != GED_ROW_SUM) return result->parts[index] = member_rows(c, result->value);
  ged_value_t *part = ged_emit_cast(&c->b, repeat(c, node, info.form),
                                    ged_widened_dtype(result->value->type.dtype));
  return *result->parts = index ? ged_emit_binary(&c->b, GED_OP_ADD, part, *result->parts) : part;
}

static void join_chunks(chunker_t *c, const result_t *result, int count) {
  ged_value_t *old = result->value, *whole;
  ged_region_node_t info = ged_region_node(c->region, old->producer);
  c->b.origin = old->producer->origin.name;
  if (info.role == GED_ROW_SUM) {
    whole = reshaped(c, ged_emit_cast(&c->b, *result->parts, old->type.dtype), old->type);
  } else {
    whole = ged_emit(&c->b, GED_OP_CONCAT, result->parts, (size_t)count, &GED_INT(0));
    whole = from_matrix(c, whole, old->type, info.form);
  }
  for (ged_use_t *use = old->uses, *next; whole && use; use = next) {
    next = use->next;
    if (reads_whole(c, use)) ged_use_set(use, whole);
  }
  if (whole && !whole->name) whole->name = old->name;
}

static void emit_sweep(chunker_t *c, uint32_t sweep, int count, ged_dim_t rows) {
  GED_VEC(result_t) results = {0};
  for (size_t i = 0; i < c->region->span.size; i++) {
    ged_node_t *node = c->region->span.data[i];
    ged_region_node_t info = ged_region_node(c->region, node);
    for (uint32_t j = 0; info.role && info.sweep == sweep && j < node->output_count; j++)
      if (is_read_whole(c, &node->outputs[j]))
        GED_PUSH(c->scratch, &results, ((result_t){&node->outputs[j]}));
  }
  ged_dim_t end = 0;
  for (int index = 0; index < count && results.size; index++) {
    c->chunk++;
    c->start = end;
    end = index + 1 == count
              ? c->total_rows
              : ged_dim_min(c->dims, c->total_rows, ged_dim_mul(c->dims, rows, index + 1));
    c->count = ged_dim_sub(c->dims, end, c->start);
    ged_value_t **given = GED_NEW(c->scratch, ged_value_t *, results.size);
    for (size_t i = 0; i < results.size; i++) given[i] = add_chunk(c, &results.data[i], index);
    if (c->b.status) return;
    c->finished.data = given;
    c->finished.size = results.size;
  }
  for (size_t i = 0; i < results.size; i++) join_chunks(c, &results.data[i], count);
}

static void move_sweep(const ged_loss_region_t *region, uint32_t sweep, ged_node_t *before) {
  for (size_t i = 0; i < region->span.size; i++)
    if (ged_region_node(region, region->span.data[i]).sweep == sweep)
      ged_node_move(region->span.data[i], &region->graph->root, before);
}

int64_t ged_loss_chunk_rows(const ged_node_t *product) {
  return ged_max(LEAST_ROWS, ged_input(product, 1)->type.dims[0] / HIDDEN_PER_ROW);
}

static int count_chunks(const ged_graph_t *graph, const ged_node_t *product) {
  ged_dim_t rows = product->outputs->type.dims[0], classes = product->outputs->type.dims[1];
  int64_t least = ged_max(ged_loss_chunk_rows(product), LEAST_LOGITS / classes);
  if (ged_dim_known(rows)) return (int)ged_min((rows + least / 2) / least, MAX_CHUNKS);
  bool is_large =
      least < 2 * ged_loss_chunk_rows(product) && ged_dim_most(graph->dims, rows) > least;
  return is_large ? OPEN_CHUNKS : 1;
}

/* Ranks that divide the classes exchange their sums between the loss and its gradient, so chunks
 * would compute the logits twice. A rank's share of them is worth that only if it is very large. */
static bool is_worth_chunks(const ged_loss_region_t *region) {
  enum { MOST_WHOLE_LOGITS = 1 << 29 };
  bool communicates = false;
  for (size_t i = 0; i < region->span.size && region->last_sweep; i++)
    communicates |= region->span.data[i]->op == GED_OP_ALL_GATHER &&
                    ged_input(region->span.data[i], 0)->producer->op == GED_OP_CONCAT;
  return !communicates ||
         ged_type_guess(region->graph->dims, &region->product->outputs->type) > MOST_WHOLE_LOGITS;
}

static ged_status_t chunk_region(const ged_loss_region_t *region, ged_arena_t *scratch) {
  ged_graph_t *graph = region->graph;
  if (!is_worth_chunks(region)) return GED_OK;
  int count = count_chunks(graph, region->product);
  chunker_t c = {region, ged_builder(graph), graph->dims, scratch,
                 .total_rows = region->product->outputs->type.dims[0]};
  c.b.before = region->span.data[region->span.size - 1]->next;
  ged_dim_t rows = ged_dim_div(c.dims, ged_dim_add(c.dims, c.total_rows, count - 1), count);
  if (!ged_dim_known(rows)) rows = ged_dim_max(c.dims, rows, ged_loss_chunk_rows(region->product));
  for (uint32_t sweep = 0; sweep <= region->last_sweep; sweep++) {
    move_sweep(region, sweep, c.b.before);
    emit_sweep(&c, sweep, count, rows);
  }
  GED_TRY(ged_builder_finish(&c.b));
  return ged_pass_dead_code(graph, scratch);
}

static ged_status_t order_region(const ged_loss_region_t *region, ged_arena_t *scratch) {
  (void)scratch;
  ged_node_t *end = region->span.data[region->span.size - 1]->next;
  for (uint32_t sweep = 1; sweep <= region->last_sweep; sweep++) move_sweep(region, sweep, end);
  return GED_OK;
}

/* Finding a region may read all of the graph, so their number is bounded. */
static ged_status_t each_region(ged_graph_t *graph, ged_arena_t *scratch,
                                ged_status_t (*visit)(const ged_loss_region_t *, ged_arena_t *)) {
  GED_VEC(ged_node_t *) products = {0};
  GED_EACH_NODE (&graph->root, node) {
    ged_node_t *product = products.size < MAX_REGIONS ? ged_logits_product(node) : NULL;
    if (product && count_chunks(graph, product) > 1) GED_PUSH(scratch, &products, product);
  }
  for (size_t i = 0; i < products.size; i++) {
    ged_loss_region_t region;
    if (products.data[i]->block && ged_find_loss_region(graph, products.data[i], scratch, &region))
      GED_TRY(visit(&region, scratch));
  }
  return GED_OK;
}

ged_status_t ged_pass_order_losses(ged_graph_t *graph, ged_arena_t *scratch) {
  GED_EACH_NODE (&graph->root, node)
    for (size_t i = 0; node->subgraphs && node->subgraphs[i]; i++)
      GED_TRY(ged_pass_order_losses(node->subgraphs[i], scratch));
  return each_region(graph, scratch, order_region);
}

ged_status_t ged_pass_chunk_losses(ged_graph_t *graph, ged_arena_t *scratch) {
  return each_region(graph, scratch, chunk_region);
}
