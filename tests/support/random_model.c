/* Seeded models of random blocks, for the tests of the device mesh. They have what the mesh's axes
 * look for, in sizes that often divide and sometimes do not, and between those, ops that get in the
 * way. Some blocks also return the products that their gradients would have. */
#include "core/ir/composites/composites.h"
#include "core/ir/text/text.h"
#include "tests/support/harness.h"

typedef struct {
  ged_builder_t b;
  uint64_t state;
  int64_t batch, length, width;
  ged_value_t *tokens, *key;
  int names;
} modeller_t;

#define SHAPE(...) (ged_dim_t[]){__VA_ARGS__}, GED_COUNT(((ged_dim_t[]){__VA_ARGS__}))
#define LIST(...) GED_INTS(((int64_t[]){__VA_ARGS__}), GED_COUNT(((int64_t[]){__VA_ARGS__})))
#define ONE_OF(m, ...) ((int64_t[]){__VA_ARGS__})[pick(m, GED_COUNT(((int64_t[]){__VA_ARGS__})))]

static int64_t pick(modeller_t *m, uint64_t count) {
  return (int64_t)(next_random(&m->state) % count);
}

static const char *new_name(modeller_t *m) {
  return ged_arena_printf(&m->b.graph->arena, "n%d", m->names++);
}

static void give(modeller_t *m, ged_value_t *x) { ged_emit_output(&m->b, new_name(m), x); }

static ged_value_t *binary(modeller_t *m, ged_opcode_t op, ged_value_t *x, ged_value_t *y) {
  return ged_emit_binary(&m->b, op, x, y);
}

/* Its elements are small, so that rounding does not grow from block to block. */
static ged_value_t *weight(modeller_t *m, const ged_dim_t *dims, size_t rank) {
  ged_type_t type = {GED_F32, (int)rank};
  memcpy(type.dims, dims, rank * sizeof *dims);
  return binary(m, GED_OP_MUL, ged_emit_weight(&m->b, new_name(m), &type),
                ged_emit_scalar(&m->b, GED_F32, 0.125));
}

static ged_value_t *transposed(modeller_t *m, ged_value_t *x) {
  return ged_emit_with(&m->b, GED_OP_TRANSPOSE, x, LIST(1, 0));
}

static ged_value_t *as_rows(modeller_t *m, ged_value_t *x) {
  return ged_emit_reshape(&m->b, x, SHAPE(m->batch * m->length, x->type.dims[x->type.rank - 1]));
}

static ged_value_t *as_tokens(modeller_t *m, ged_value_t *x) {
  return ged_emit_reshape(&m->b, x, SHAPE(m->batch, m->length, m->width));
}

static ged_value_t *linear(modeller_t *m, ged_value_t *x, int64_t columns) {
  int64_t inner = x->type.dims[1];
  ged_value_t *w = pick(m, 2) ? weight(m, SHAPE(inner, columns))
                              : transposed(m, weight(m, SHAPE(columns, inner)));
  ged_value_t *y = binary(m, GED_OP_MATMUL, x, w);
  if (pick(m, 4) == 0) give(m, binary(m, GED_OP_MATMUL, transposed(m, x), y));
  return pick(m, 2) ? y : binary(m, GED_OP_ADD, y, weight(m, SHAPE(columns)));
}

static ged_value_t *columns_of(modeller_t *m, ged_value_t *x, int64_t first, int64_t count) {
  return ged_emit_slice(&m->b, x, 1, first, 1, count);
}

static ged_value_t *dropout(modeller_t *m, ged_value_t *x) {
  ged_attr_t attrs[] = {GED_INTS(x->type.dims, x->type.rank), GED_INT(m->names++)};
  return binary(m, GED_OP_MUL, x, ged_emit(&m->b, GED_OP_RANDOM, &m->key, 1, attrs));
}

/* The product of the two halves of the columns. */
static ged_value_t *gate(modeller_t *m, ged_value_t *x) {
  int64_t half = x->type.dims[1] / 2;
  return binary(m, GED_OP_MUL, ged_emit_unary(&m->b, GED_OP_TANH, columns_of(m, x, 0, half)),
                columns_of(m, x, half, half));
}

static ged_value_t *feed_forward(modeller_t *m, ged_value_t *x) {
  int64_t inner = ONE_OF(m, 12, 12, 24, 8, 7);
  ged_value_t *rows = as_rows(m, x), *h = gate(m, linear(m, rows, 2 * inner));
  if (pick(m, 2)) h = dropout(m, h);
  if (pick(m, 4) == 0)
    h = ged_emit(&m->b, GED_OP_CONCAT, (ged_value_t *[]){h, linear(m, rows, inner)}, 2,
                 &GED_INT(1));
  if (pick(m, 4) == 0)
    h = ged_emit(&m->b, GED_OP_PAD, (ged_value_t *[]){h, ged_emit_scalar(&m->b, GED_F32, 1)}, 2,
                 (ged_attr_t[]){LIST(0, ONE_OF(m, inner, 0, 1)), LIST(0, inner)});
  return as_tokens(m, linear(m, h, m->width));
}

static ged_value_t *swap_heads(modeller_t *m, ged_value_t *x) {
  return ged_emit_with(&m->b, GED_OP_TRANSPOSE, x, LIST(0, 2, 1, 3));
}

static ged_value_t *join_heads(modeller_t *m, ged_value_t *x) {
  return ged_emit_reshape(&m->b, swap_heads(m, x),
                          SHAPE(m->batch * m->length, x->type.dims[1] * x->type.dims[3]));
}

static ged_value_t *attention(modeller_t *m, ged_value_t *x) {
  enum { HEADS = 12, SIZE = 2 };
  int64_t groups = ONE_OF(m, 12, 12, 6, 4, 2, 1), heads[] = {HEADS, groups, groups};
  ged_value_t *rows = as_rows(m, x), *inputs[GED_MAX_INPUTS] = {0};
  ged_value_t *fused = pick(m, 2) ? linear(m, rows, (HEADS + 2 * groups) * SIZE) : NULL;
  for (int64_t i = 0, first = 0; i < 3; first += heads[i++] * SIZE) {
    ged_value_t *own =
        fused ? columns_of(m, fused, first, heads[i] * SIZE) : linear(m, rows, heads[i] * SIZE);
    inputs[i] =
        swap_heads(m, ged_emit_reshape(&m->b, own, SHAPE(m->batch, m->length, heads[i], SIZE)));
  }
  bool drops = pick(m, 2);
  if (drops) {
    inputs[GED_ATTENTION_RANDOM_KEY] = m->key;
    inputs[GED_ATTENTION_PLACES] = ged_emit_attention_places(&m->b, *inputs);
  }
  if (pick(m, 3) == 0)
    inputs[GED_ATTENTION_MASK] = weight(m, SHAPE(1, ONE_OF(m, 1, HEADS), m->length, m->length));
  ged_attr_t attrs[] = {GED_REAL(0.5),
                        GED_REAL(0),
                        GED_INT(ONE_OF(m, -1, 3)),
                        GED_INT(ONE_OF(m, -1, 0)),
                        GED_REAL(drops ? 0.25 : 0),
                        GED_INT(m->names++),
                        GED_INT(drops ? m->batch * HEADS : 0)};
  ged_value_t *y = ged_emit_composite(&m->b, GED_OP_ATTENTION, inputs, attrs);
  ged_value_t *result = linear(m, join_heads(m, y), m->width);
  if (pick(m, 2)) return as_tokens(m, result);
  inputs[GED_ATTENTION_DY] = inputs[GED_ATTENTION_Y] = y;
  inputs[GED_ATTENTION_LOG_SUMS] = y + 1;
  ged_value_t *gradients = ged_emit_composite(&m->b, GED_OP_ATTENTION_GRADIENT, inputs, attrs);
  for (int i = 0; i < 3; i++)
    result = binary(m, GED_OP_ADD, result, linear(m, join_heads(m, gradients + i), m->width));
  return as_tokens(m, result);
}

/* A number for each token, from `least` up to `end`. */
static ged_value_t *numbers(modeller_t *m, int64_t least, int64_t end) {
  ged_value_t *x = ged_emit_reshape(&m->b, m->tokens, SHAPE(m->batch * m->length));
  x = binary(m, GED_OP_MUL, x, ged_emit_scalar(&m->b, GED_I64, (double)ONE_OF(m, 1, 5, 7)));
  x = binary(m, GED_OP_MOD, x, ged_emit_scalar(&m->b, GED_I64, (double)(end - least)));
  return binary(m, GED_OP_ADD, x, ged_emit_scalar(&m->b, GED_I64, (double)least));
}

/* Some rows are of no expert. */
static ged_value_t *mixture(modeller_t *m, ged_value_t *x) {
  enum { EXPERTS = 6, INNER = 12 };
  ged_value_t *rows = as_rows(m, x), *experts = numbers(m, -1, EXPERTS + 1);
  ged_value_t *first[] = {rows, weight(m, SHAPE(EXPERTS, m->width, 2L * INNER)), experts};
  ged_value_t *h = ged_emit_unary(&m->b, GED_OP_COS,
                                  gate(m, ged_emit(&m->b, GED_OP_GROUPED_MATMUL, first, 3, NULL)));
  if (pick(m, 3) == 0) give(m, h);
  if (pick(m, 4) == 0) experts = numbers(m, 0, EXPERTS);
  ged_value_t *second[] = {h, weight(m, SHAPE(EXPERTS, INNER, m->width)), experts};
  ged_value_t *y = ged_emit(&m->b, GED_OP_GROUPED_MATMUL, second, 3, NULL);
  if (pick(m, 2)) {
    ged_value_t *dw = ged_emit(&m->b, GED_OP_GROUPED_MATMUL_GRADIENT,
                               (ged_value_t *[]){h, rows, experts}, 3, &GED_INT(EXPERTS));
    give(m, binary(m, GED_OP_SUB, second[1], dw));
  }
  return as_tokens(m, y);
}

/* Mixes tokens or rows of the batch, as no split of them allows. */
static ged_value_t *obstacle(modeller_t *m, ged_value_t *x) {
  int64_t axis = pick(m, 3), extent = x->type.dims[axis];
  switch (pick(m, 4)) {
  case 0: return ged_emit_with(&m->b, GED_OP_SOFTMAX, x, GED_INT(axis));
  case 1: return ged_emit_slice(&m->b, x, (int)axis, extent - 1, -1, extent);
  case 2:
    return ged_emit_reduce(&m->b, pick(m, 2) ? GED_OP_REDUCE_MEAN : GED_OP_REDUCE_MAX, x,
                           1U << axis);
  default:
    return ged_emit(&m->b, GED_OP_GATHER,
                    (ged_value_t *[]){x, ged_emit_ints(&m->b, &(int64_t){-1}, 1)}, 2,
                    &GED_INT(axis));
  }
}

static ged_value_t *norm(modeller_t *m, ged_value_t *x) {
  ged_value_t *inputs[] = {x, weight(m, SHAPE(m->width))};
  return ged_emit_composite(&m->b, GED_OP_RMS_NORM, inputs,
                            (ged_attr_t[]){GED_REAL(0.1), GED_INT(GED_F32)});
}

static void add_loss(modeller_t *m, ged_value_t *x, ged_value_t *table) {
  int64_t words = table->type.dims[0];
  ged_value_t *rows = as_rows(m, x), *labels = numbers(m, 0, words);
  ged_value_t *logits =
      pick(m, 2) ? binary(m, GED_OP_MATMUL, rows, transposed(m, table)) : linear(m, rows, words);
  ged_value_t *losses = ged_emit(&m->b, GED_OP_CROSS_ENTROPY, (ged_value_t *[]){logits, labels}, 2,
                                 &GED_INT(ONE_OF(m, 0, -100)));
  give(m, ged_emit_reduce(&m->b, GED_OP_REDUCE_MEAN, losses, 1));
  give(m, losses + 1);
  ged_value_t *places =
      ged_emit_reshape(&m->b, numbers(m, -words, words), SHAPE(m->batch * m->length, 1));
  give(m,
       ged_emit(&m->b, GED_OP_GATHER_ELEMENTS, (ged_value_t *[]){logits, places}, 2, &GED_INT(1)));
  give(m, ged_emit(&m->b, GED_OP_SCATTER_ND, (ged_value_t *[]){table, places, rows}, 3,
                   &GED_INT(GED_SCATTER_ADD)));
}

char *random_model(uint64_t seed) {
  static ged_value_t *(*const blocks[])(modeller_t *, ged_value_t *) = {
      attention, attention, feed_forward, feed_forward, mixture, mixture, obstacle, dropout};
  ged_graph_t *graph = parse_graph("");
  modeller_t modeller = {ged_builder(graph), seed << 32}, *m = &modeller;
  m->b.origin = "node";
  m->batch = ONE_OF(m, 6, 6, 12, 4, 5);
  m->length = ONE_OF(m, 12, 12, 6, 4, 5);
  m->width = ONE_OF(m, 4, 6, 5);
  m->tokens = ged_emit_input(&m->b, "tokens", &(ged_type_t){GED_I64, 2, {m->batch, m->length}});
  m->key = ged_emit_ints(&m->b, (int64_t[]){3, 4}, 2);
  ged_value_t *table = weight(m, SHAPE(ONE_OF(m, 12, 12, 7), m->width));
  ged_value_t *x =
      ged_emit(&m->b, GED_OP_GATHER, (ged_value_t *[]){table, m->tokens}, 2, &GED_INT(0));
  for (int64_t left = 2 + pick(m, 3); left > 0; left--) {
    ged_value_t *input = pick(m, 2) ? norm(m, x) : x;
    x = binary(m, GED_OP_ADD, x, blocks[pick(m, GED_COUNT(blocks))](m, input));
  }
  add_loss(m, x, table);
  ASSERT_OK(ged_builder_finish(&m->b));
  char *text = ged_graph_text(graph, GED_TEXT_BRIEF);
  ged_graph_destroy(graph);
  return text;
}
