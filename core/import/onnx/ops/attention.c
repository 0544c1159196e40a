/* Attention and rotary position embeddings. */
#include <inttypes.h>
#include <math.h>

#include "core/import/onnx/node.h"

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS };

/* The stages of the scores, any one of which the node may give as its last output. */
enum { PRODUCT, CAPPED, MASKED, SOFTMAX, SCORES_OUTPUT = 3 };

/* [batch, heads, sequence, width], from that or from [batch, sequence, heads * width]. */
static ged_value_t *split_heads(import_node_t *n, const char *what, ged_value_t *x,
                                const char *attribute) {
  int64_t heads = onnx_int(n, attribute, 0);
  if (!import_check_rank(n, what, x, 3, 4) || rank_of(x) == 4) return x;
  ged_dim_t width;
  if (heads < 1 || heads > IMPORT_MAX_EXTENT || !need_multiple(n, extent(x, 2), heads, &width))
    return import_fail(n, "%s, %s, does not divide into %s = %" PRId64, what, TYPE_TEXT(n, x),
                       attribute, heads);
  x = RESHAPE(n, x, extent(x, 0), extent(x, 1), heads, width);
  return TRANSPOSE(n, x, 0, 2, 1, 3);
}

/* Undoes split_heads if the first input had three axes. */
static ged_value_t *join_heads(import_node_t *n, ged_value_t *y) {
  if (rank_of(n->in[0]) == 4) return y;
  y = TRANSPOSE(n, y, 0, 2, 1, 3);
  return RESHAPE(n, y, extent(y, 0), extent(y, 1), dim_span(n, y, 2, 4));
}

/* Keys or values after those of the past. They are also the output of the same number. */
static ged_value_t *present(import_node_t *n, const char *what, size_t index, size_t past) {
  ged_value_t *x = split_heads(n, what, n->in[index], "kv_num_heads");
  if (n->in[past]) x = emit_concat(n, (ged_value_t *[]){n->in[past], x}, 2, 2);
  onnx_set(n, index, x);
  return emit_widen(n, x);
}

/* The product of each head of x with the head of y that its group shares. */
static ged_value_t *grouped_product(import_node_t *n, ged_value_t *x, ged_value_t *y) {
  ged_dim_t batch = extent(x, 0), heads = extent(x, 1), rows = extent(x, 2), groups = extent(y, 1);
  ged_dim_t members;
  if (!need_multiple(n, heads, groups, &members))
    return import_fail(n, "%s query heads do not divide into %s groups", DIM_TEXT(n, heads),
                       DIM_TEXT(n, groups));
  x = RESHAPE(n, x, batch, groups, dim_mul(n, members, rows), extent(x, 3));
  return RESHAPE(n, emit_matmul(n, x, y), batch, heads, rows, extent(y, 3));
}

/* What the mask adds to the scores, or NULL. */
static ged_value_t *mask_bias(import_node_t *n, ged_value_t *scores) {
  ged_value_t *mask = emit_widen(n, n->in[MASK]);
  if (!mask) return NULL;
  int last = rank_of(mask) - 1;
  mask = dtype_of(mask) == GED_BOOL ? where(n, mask, like(n, scores, 0), like(n, scores, -INFINITY))
                                    : cast(n, mask, dtype_of(scores));
  if (n->opset >= 24 && last >= 0) {
    ged_dim_t missing = dim_max(n, dim_sub(n, extent(scores, 3), extent(mask, last)), 0);
    mask = emit_pad_axis(n, mask, last, 0, missing, -INFINITY);
  }
  return emit_fitting(n, "the mask", mask, scores);
}

static ged_value_t *either(import_node_t *n, ged_value_t *earlier, ged_value_t *condition) {
  return earlier ? binary(n, GED_OP_OR, earlier, condition) : condition;
}

/* How far a query sees to one side, or -1 if there is no limit. */
static int64_t reach(import_node_t *n, const char *attribute) {
  int64_t size = onnx_int(n, attribute, -1);
  return import_check_range(n, attribute, size, -1, INT64_MAX) ? smaller(size, IMPORT_MAX_EXTENT)
                                                               : -1;
}

/* Where a key is padding, in a query's future or outside its window; NULL if none can be. Queries
 * stand after the past keys, or end with the last key that is no padding. */
static ged_value_t *hidden_keys(import_node_t *n, ged_value_t *scores) {
  int64_t left = reach(n, "left_window_size"), right = reach(n, "right_window_size");
  if (onnx_flag(n, "is_causal", false)) right = 0;
  if (left < 0 && right < 0 && !n->in[KEY_COUNTS]) return NULL;
  ged_value_t *key = emit_iota(n, extent(scores, 3), 1, 2), *hidden = NULL;
  ged_value_t *first = emit_dim_value(n, n->in[PAST_KEY] ? extent(n->in[PAST_KEY], 2) : 0, GED_I64);
  if (n->in[KEY_COUNTS]) {
    ged_value_t *counts = emit_per_index(n, "nonpad_kv_seqlen", n->in[KEY_COUNTS], scores, 0);
    hidden = binary(n, GED_OP_LESS_EQUAL, counts, key);
    first = sub(n, counts, emit_dim_value(n, extent(scores, 2), GED_I64));
  }
  ged_value_t *query = add(n, emit_iota(n, extent(scores, 2), 0, 2), first);
  if (right >= 0)
    hidden = either(n, hidden, less(n, with(n, GED_OP_ADD, query, (double)right), key));
  if (left >= 0) hidden = either(n, hidden, less(n, key, with(n, GED_OP_SUB, query, (double)left)));
  return hidden;
}

/* All that is added to the scores, or NULL. */
static ged_value_t *bias(import_node_t *n, ged_value_t *scores) {
  ged_value_t *mask = mask_bias(n, scores), *hidden = hidden_keys(n, scores);
  if (!hidden) return mask;
  return where(n, hidden, like(n, scores, -INFINITY), mask ? mask : like(n, scores, 0));
}

static ged_value_t *apply_scale(import_node_t *n, ged_value_t *scores, ged_dim_t width) {
  if (onnx_has(n, "scale")) return scaled(n, scores, onnx_real(n, "scale", 1));
  if (ged_dim_known(width)) return scaled(n, scores, 1 / sqrt((double)width));
  return divide(n, scores, unary(n, GED_OP_SQRT, emit_dim_value(n, width, dtype_of(scores))));
}

static ged_value_t *lower_attention(import_node_t *n) {
  bool in_doubles = onnx_dtype(n, "softmax_precision", GED_F32) == GED_F64;
  int64_t shown = onnx_int(n, "qk_matmul_output_mode", PRODUCT);
  if (!n->in[PAST_KEY] != !n->in[PAST_VALUE])
    return import_fail(n, "past_key and past_value must be given together");
  if (n->in[PAST_KEY] && n->in[KEY_COUNTS])
    return import_fail(n, "nonpad_kv_seqlen cannot be given with past_key");
  ged_value_t *q = emit_widen(n, split_heads(n, "Q", n->in[QUERY], "q_num_heads"));
  ged_value_t *k = present(n, "K", KEY, PAST_KEY), *v = present(n, "V", VALUE, PAST_VALUE);
  if (!import_check_range(n, "qk_matmul_output_mode", shown, PRODUCT, SOFTMAX)) return NULL;
  double cap = onnx_real(n, "softcap", 0);

  ged_value_t *stages[SOFTMAX + 1], *scores = grouped_product(n, q, TRANSPOSE(n, k, 0, 1, 3, 2));
  stages[PRODUCT] = scores = apply_scale(n, scores, extent(q, 3));
  if (cap > 0) scores = scaled(n, unary(n, GED_OP_TANH, scaled(n, scores, 1 / cap)), cap);
  stages[CAPPED] = scores;
  ged_value_t *added = bias(n, scores);
  stages[MASKED] = scores = added ? add(n, scores, added) : scores;
  if (in_doubles) scores = cast(n, scores, GED_F64);
  scores = cast(n, ged_emit_with(n->b, GED_OP_SOFTMAX, scores, GED_INT(3)), dtype_of(q));
  /* A row that may attend to nothing gives zeros. */
  if (n->in[MASK] || n->in[KEY_COUNTS] || reach(n, "left_window_size") >= 0) {
    import_axes_t keys = 1U << larger(rank_of(added) - 1, 0);
    ged_value_t *best = emit_reduce(n, GED_OP_REDUCE_MAX, added, keys);
    scores = where(n, with(n, GED_OP_EQUAL, best, -INFINITY), like(n, scores, 0), scores);
  }
  stages[SOFTMAX] = scores;
  ged_dtype_t dtype = dtype_of(n->in[QUERY]);
  if (onnx_wants(n, SCORES_OUTPUT)) onnx_set(n, SCORES_OUTPUT, cast(n, stages[shown], dtype));
  return join_heads(n, cast(n, grouped_product(n, scores, cast(n, v, dtype_of(scores))), dtype));
}

/* Cosines or sines as [batch, 1, sequence, pairs]. */
static ged_value_t *angles(import_node_t *n, const char *what, ged_value_t *cache,
                           const ged_value_t *half) {
  if (n->in[3]) cache = emit_gather(n, cache, n->in[3], 0);
  if (!import_check_rank(n, what, cache, 3, 3)) return NULL;
  return emit_fitting(n, what, emit_unsqueeze(n, cache, 1), half);
}

static ged_value_t *lower_rotary_embedding(import_node_t *n) {
  ged_value_t *x = split_heads(n, "X", n->in[0], "num_heads");
  ged_dim_t width = extent(x, 3), pairs;
  ged_dim_t rotated = ged_dim_clamped(onnx_int(n, "rotary_embedding_dim", 0));
  if (rotated == 0) rotated = width;
  if (!import_check_dim(n, "rotary_embedding_dim", rotated, 0, width)) return NULL;
  if (!need_multiple(n, rotated, 2, &pairs))
    return import_fail(n, "an odd width of %s cannot rotate", DIM_TEXT(n, rotated));
  bool interleaved = onnx_flag(n, "interleaved", false);
  int64_t step = interleaved ? 2 : 1;
  ged_value_t *a = emit_slice(n, x, 3, 0, step, pairs);
  ged_value_t *b = emit_slice(n, x, 3, interleaved ? 1 : pairs, step, pairs);
  ged_value_t *cosine = angles(n, "cos_cache", n->in[1], a);
  ged_value_t *sine = angles(n, "sin_cache", n->in[2], a);
  ged_value_t *halves[] = {sub(n, mul(n, a, cosine), mul(n, b, sine)),
                           add(n, mul(n, a, sine), mul(n, b, cosine))};
  ged_value_t *y = interleaved ? emit_stack(n, halves, 2, 4) : emit_concat(n, halves, 2, 3);
  ged_value_t *parts[] = {RESHAPE(n, y, extent(x, 0), extent(x, 1), extent(x, 2), rotated),
                          emit_slice(n, x, 3, rotated, 1, dim_sub(n, width, rotated))};
  return join_heads(n, emit_concat(n, parts, rotated == width ? 1 : 2, 3));
}

const onnx_operator_t onnx_attention_ops[] = {
    {"Attention", lower_attention, 23, 3, 7, ONNX_FLOATS_ONLY | ONNX_OPEN_SHAPES},
    {"RotaryEmbedding", lower_rotary_embedding, 23, 3, 4, ONNX_REAL | ONNX_OPEN_SHAPES},
    {0},
};
