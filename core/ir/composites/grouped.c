/* Shape rules, cost and decompositions of the grouped products (grouped.h).
 *
 * The decompositions turn groups of any sizes into batched products of fixed shapes. The rows are
 * copied into *blocks* of ceil(rows / groups), each for one group. Every
 * group has a first block, and those that overflow it need fewer than `groups` further blocks among
 * them. So whatever the routing is, no row is dropped, the products do twice the least arithmetic,
 * and one copy of the weights is gathered, for the further blocks. */
#include "core/ir/composites/grouped.h"

#include "core/ir/composites/formula.h"

enum { X = GED_GROUPED_X, W = GED_GROUPED_W, DY = GED_GROUPED_DY, GROUP = GED_GROUPED_GROUP };

static ged_status_t check_rows(const ged_call_t *call, ged_dim_t groups) {
  const ged_type_t *x = call->inputs[X], *group = call->inputs[GROUP];
  GED_TRY(ged_need_same_dtype(call, X, W));
  if (x->rank != 2 || (group->dtype != GED_I32 && group->dtype != GED_I64) ||
      !ged_need_type(call, group, &(ged_type_t){group->dtype, 1, {x->dims[0]}}))
    return ged_refuse_inputs(call, "x must be a matrix, with an i32 or i64 group for each row");
  if (groups < 1) return ged_refuse_inputs(call, "the number of groups must be known, and above 0");
  return GED_OK;
}

ged_status_t ged_infer_grouped_matmul(const ged_call_t *call, ged_type_t *results) {
  const ged_type_t *w = call->inputs[W];
  if (w->rank != 3) return ged_refuse_inputs(call, "w must hold one matrix for each group");
  GED_TRY(check_rows(call, w->dims[0]));
  if (!ged_need_equal(call, results->dims[1], w->dims[1]))
    return ged_refuse_inputs(call, "the inner extents differ");
  results->dims[1] = w->dims[2];
  return GED_OK;
}

ged_status_t ged_infer_grouped_matmul_gradient(const ged_call_t *call, ged_type_t *results) {
  const ged_type_t *x = call->inputs[X], *dy = call->inputs[DY];
  GED_TRY(check_rows(call, *call->attrs->ints));
  if (dy->rank != 2 || !ged_need_equal(call, x->dims[0], dy->dims[0]))
    return ged_refuse_inputs(call, "dy must be a matrix with the rows of x");
  *results = (ged_type_t){x->dtype, 3, {*call->attrs->ints, x->dims[1], dy->dims[1]}};
  return GED_OK;
}

double ged_flops_grouped_matmul(const ged_call_t *call, const ged_type_t *result) {
  return 2.0 * (double)ged_type_elements(call->inputs[X]) * (double)result->dims[result->rank - 1];
}

/* Where the rows lie in the blocks. Indices are i32, on which accelerators' vector units work. */
typedef struct {
  ged_dim_t groups, rows, block_rows;
  ged_dim_t places;    /* The rows of all blocks: the first ones, and then as many further ones. */
  ged_value_t *place;  /* By row. A row of no group has the one after the last. */
  ged_value_t *owners; /* The group of each further block. An unused one is wholly vacant. */
} blocks_t;

static ged_value_t *number(ged_builder_t *b, ged_dim_t value) {
  return ged_emit_dim(b, value, GED_I32);
}

static ged_value_t *matrix(ged_builder_t *b, ged_value_t *x, ged_dim_t rows, ged_dim_t columns) {
  return ged_emit_reshape(b, x, (ged_dim_t[]){rows, columns}, 2);
}

static ged_value_t *compare(ged_builder_t *b, ged_opcode_t op, ged_value_t *x, ged_value_t *y) {
  return ged_emit_cast(b, ged_emit_binary(b, op, x, y), GED_I32);
}

static ged_value_t *total(ged_builder_t *b, ged_value_t *x, int axis) {
  return ged_emit_reduce(b, GED_OP_REDUCE_SUM, x, 1U << axis);
}

/* A counting sort, on matrices with a row for each group. It counts by comparing, since not every
 * device divides integers. */
static blocks_t assign_blocks(ged_builder_t *b, const ged_node_t *node, ged_dim_t groups) {
  ged_dim_table_t *dims = b->graph->dims;
  blocks_t s = {groups, ged_input(node, X)->type.dims[0]};
  s.block_rows = ged_dim_div(dims, ged_dim_add(dims, s.rows, groups - 1), groups);
  s.places = ged_dim_mul(dims, 2 * groups, s.block_rows);
  ged_value_t *size = number(b, s.block_rows), *group = ged_input(node, GROUP);
  ged_value_t *column = matrix(b, ged_emit_iota(b, groups), groups, 1);
  ged_value_t *member = compare(b, GED_OP_EQUAL, ged_emit_cast(b, column, dtype_of(group)),
                                matrix(b, group, 1, s.rows));
  column = ged_emit_cast(b, column, GED_I32);
  ged_value_t *row = matrix(b, column, 1, groups);

  ged_value_t *limits = mul(b, with(b, GED_OP_ADD, row, 1), size);
  ged_value_t *further = total(b, compare(b, GED_OP_LESS, limits, total(b, member, 1)), 1);
  ged_value_t *ends = ged_emit_with(b, GED_OP_CUMSUM, further, GED_INT(0));
  ged_value_t *owners = total(b, compare(b, GED_OP_LESS_EQUAL, ends, row), 0);
  s.owners = ged_emit_reshape(b, with(b, GED_OP_MIN, owners, (double)groups - 1), &groups, 1);

  ged_value_t *rank = with(b, GED_OP_SUB, ged_emit_with(b, GED_OP_CUMSUM, member, GED_INT(1)), 1);
  ged_value_t *before_further = with(b, GED_OP_ADD, sub(b, ends, further), (double)groups - 1);
  ged_value_t *block =
      ged_emit_select(b, ged_emit_binary(b, GED_OP_LESS, rank, size), column, before_further);
  ged_value_t *last = number(b, s.places);
  ged_value_t *from_last = sub(b, add(b, mul(b, block, size), rank), last);
  s.place = ged_emit_reshape(b, add(b, total(b, mul(b, member, from_last), 0), last), &s.rows, 1);
  return s;
}

static ged_value_t *gather(ged_builder_t *b, ged_value_t *x, ged_value_t *indices) {
  return ged_emit(b, GED_OP_GATHER, (ged_value_t *[]){x, indices}, 2, &GED_INT(0));
}

/* The rows of some matrices, and then one of zeros. `parts` has room for one more. */
static ged_value_t *padded(ged_builder_t *b, ged_value_t **parts, size_t count) {
  if (!*parts) return NULL;
  ged_dim_t shape[] = {1, (*parts)->type.dims[1]};
  parts[count] = ged_emit_with(b, GED_OP_EXPAND, like(b, *parts, 0), GED_INTS(shape, 2));
  return ged_emit(b, GED_OP_CONCAT, parts, count + 1, &GED_INT(0));
}

/* By place: the row that lies there, or `vacant`. Only these numbers are scattered, and the rows
 * are gathered, which vector units do. */
static ged_value_t *find_sources(ged_builder_t *b, const blocks_t *s, ged_dim_t vacant) {
  ged_dim_t count = ged_dim_add(b->graph->dims, s->places, 1);
  ged_value_t *inputs[] = {ged_emit_with(b, GED_OP_EXPAND, number(b, vacant), GED_INT(count)),
                           matrix(b, s->place, s->rows, 1),
                           ged_emit_cast(b, ged_emit_iota(b, s->rows), GED_I32)};
  return ged_emit(b, GED_OP_SCATTER_ND, inputs, 3, &GED_INT(GED_SCATTER_ASSIGN));
}

enum { FIRST, FURTHER, KINDS };

/* The rows of x in the first blocks or in the further ones: [groups, block_rows, width]. */
static ged_value_t *fill_blocks(ged_builder_t *b, const blocks_t *s, int kind, ged_value_t *x,
                                ged_value_t *sources) {
  ged_dim_t half = ged_dim_mul(b->graph->dims, s->groups, s->block_rows);
  sources = ged_emit_slice(b, sources, 0, kind == FIRST ? 0 : half, 1, half);
  return gather(b, x, matrix(b, sources, s->groups, s->block_rows));
}

static ged_value_t *transposed(ged_builder_t *b, ged_value_t *x) {
  static const int64_t perm[] = {0, 2, 1};
  return ged_emit_with(b, GED_OP_TRANSPOSE, x, GED_INTS(perm, 3));
}

/* The further blocks' weights. Under a transpose they are gathered as they are stored. */
static ged_value_t *gather_weights(ged_builder_t *b, ged_value_t *w, ged_value_t *owners) {
  const ged_node_t *transpose = w->producer;
  if (transpose->op != GED_OP_TRANSPOSE || *transpose->attrs->ints != 0)
    return gather(b, w, owners);
  return ged_emit_with(b, GED_OP_TRANSPOSE, gather(b, ged_input(transpose, 0), owners),
                       *transpose->attrs);
}

/* A vacant place repeats row 0, and its product is not read. */
void ged_decompose_grouped_matmul(ged_builder_t *b, const ged_node_t *node, ged_value_t **results) {
  ged_value_t *w = ged_input(node, W), *y[KINDS + 1];
  blocks_t s = assign_blocks(b, node, w->type.dims[0]);
  ged_value_t *sources = find_sources(b, &s, 0);
  for (int kind = FIRST; kind < KINDS; kind++) {
    ged_value_t *x = fill_blocks(b, &s, kind, ged_input(node, X), sources);
    ged_value_t *weights = kind == FIRST ? w : gather_weights(b, w, s.owners);
    y[kind] = matrix(b, ged_emit_binary(b, GED_OP_MATMUL, x, weights),
                     ged_dim_mul(b->graph->dims, s.groups, s.block_rows), w->type.dims[2]);
  }
  *results = gather(b, padded(b, y, KINDS), s.place);
}

/* Vacant places hold zeros. The products keep their type, so each block's sum is rounded. Further
 * blocks are added to their groups by a scatter: a product with zeros and ones would spread NaN. */
void ged_decompose_grouped_matmul_gradient(ged_builder_t *b, const ged_node_t *node,
                                           ged_value_t **results) {
  blocks_t s = assign_blocks(b, node, *node->attrs->ints);
  ged_value_t *sources = find_sources(b, &s, s.rows), *dw[KINDS];
  ged_value_t *x = padded(b, (ged_value_t *[2]){ged_input(node, X)}, 1);
  ged_value_t *dy = padded(b, (ged_value_t *[2]){ged_input(node, DY)}, 1);
  ged_dim_t elements = ged_dim_product(b->graph->dims, node->outputs->type.dims + 1, 2);
  for (int kind = FIRST; kind < KINDS; kind++) {
    ged_value_t *rows = transposed(b, fill_blocks(b, &s, kind, x, sources));
    dw[kind] = ged_emit_binary(b, GED_OP_MATMUL, rows, fill_blocks(b, &s, kind, dy, sources));
    dw[kind] = matrix(b, dw[kind], s.groups, elements);
  }
  ged_value_t *inputs[] = {widen(b, dw[FIRST]), matrix(b, s.owners, s.groups, 1),
                           widen(b, dw[FURTHER])};
  *results = ged_emit(b, GED_OP_SCATTER_ND, inputs, 3, &GED_INT(GED_SCATTER_ADD));
}
