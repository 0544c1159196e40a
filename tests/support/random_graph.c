/* Graphs by trial: a random op is kept if it is valid and its results stay small. Values are whole
 * numbers, so every order of summation gives the same bits; what is inexact only feeds outputs. */
#include <math.h>
#include <stdlib.h>

#include "core/ir/builder.h"
#include "core/ir/fold.h"
#include "core/ir/text/text.h"
#include "tests/support/harness.h"

enum { MAX_ELEMENTS = 40000, MAX_MAGNITUDE = 256 };

typedef struct {
  ged_builder_t b;
  uint64_t state;
  GED_VEC(ged_value_t *) pool;
  int sources;
} maker_t;

static int64_t pick(maker_t *m, int64_t count) {
  return count > 0 ? (int64_t)(next_random(&m->state) % (uint64_t)count) : 0;
}

#define PICK(m, array) (array)[pick(m, GED_COUNT(array))]

static int64_t extent(maker_t *m) {
  static const int64_t extents[] = {1, 1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 32, 40};
  return pick(m, 200) ? PICK(m, extents) : 0;
}

static ged_value_t *source(maker_t *m, const ged_type_t *type) {
  if (ged_type_elements(type) > MAX_ELEMENTS) return NULL;
  const char *name = ged_arena_printf(&m->b.graph->arena, "s%d", m->sources++);
  ged_value_t *value = (pick(m, 2) ? ged_emit_input : ged_emit_weight)(&m->b, name, type);
  if (value) fill_value(m->b.graph, value);
  return value;
}

static ged_value_t *recent(maker_t *m) {
  int64_t size = (int64_t)m->pool.size;
  return m->pool.data[size - 1 - pick(m, pick(m, 3) && size > 2 ? 2 : size)];
}

/* A value of the same type if there is one, or a new one that broadcasts to it. */
static ged_value_t *partner(maker_t *m, const ged_value_t *x) {
  for (int tries = (int)pick(m, 12); tries > 0; tries--) {
    ged_value_t *other = m->pool.data[pick(m, (int64_t)m->pool.size)];
    if (ged_same_type(&other->type, &x->type)) return other;
  }
  if (!pick(m, 4)) return ged_emit_scalar(&m->b, x->type.dtype, (double)pick(m, 4));
  ged_type_t type = x->type;
  int64_t kept = pick(m, 2) ? pick(m, type.rank) : -1;
  for (int axis = 0; axis < type.rank; axis++)
    if (kept >= 0 ? axis != kept : !pick(m, 4)) type.dims[axis] = 1;
  return source(m, &type);
}

static ged_value_t *make_elementwise(maker_t *m, ged_value_t *x) {
  static const ged_opcode_t unary[] = {GED_OP_NEG, GED_OP_RELU, GED_OP_ABS, GED_OP_IDENTITY};
  static const ged_opcode_t binary[] = {GED_OP_ADD, GED_OP_ADD, GED_OP_SUB, GED_OP_MUL, GED_OP_MAX};
  static const ged_dtype_t dtypes[] = {GED_F32, GED_F32, GED_F32, GED_F16, GED_I32, GED_F64};
  int64_t kind = pick(m, 10);
  if (kind == 0) return ged_emit_cast(&m->b, x, PICK(m, dtypes));
  if (kind < 3) return ged_emit_unary(&m->b, PICK(m, unary), x);
  ged_value_t *y = partner(m, x);
  if (kind == 3) return ged_emit_select(&m->b, ged_emit_binary(&m->b, GED_OP_LESS, x, y), y, x);
  bool swap = pick(m, 2);
  return ged_emit_binary(&m->b, PICK(m, binary), swap ? y : x, swap ? x : y);
}

static ged_value_t *make_reshape(maker_t *m, ged_value_t *x) {
  int64_t dims[5] = {1, 1, 1, 1, 1}, rank = 1 + pick(m, 4), left = ged_type_elements(&x->type);
  for (int64_t axis = rank - 1, from = x->type.rank - 1; axis > 0; axis--) {
    int64_t wanted = from >= 0 && pick(m, 3) ? x->type.dims[from--] : extent(m);
    if (wanted && left % wanted == 0) left /= dims[axis] = wanted;
  }
  dims[0] = left;
  return ged_emit_with(&m->b, GED_OP_RESHAPE, x, GED_INTS(dims, rank));
}

static ged_value_t *make_view(maker_t *m, ged_value_t *x) {
  ged_type_t type = x->type;
  int axis = (int)pick(m, type.rank);
  int64_t kind = pick(m, 7), perm[GED_MAX_RANK] = {0}, length = type.dims[axis];
  if (kind < 3 || type.rank == 0) return make_reshape(m, x);
  if (kind == 3) {
    static const int64_t steps[] = {1, 1, 2, -1};
    int64_t step = PICK(m, steps), skip = pick(m, length / 2);
    return ged_emit_slice(&m->b, x, axis, step < 0 ? length - 1 - skip : skip, step,
                          (length - skip + (step == 2)) / llabs(step));
  }
  if (kind == 4) {
    for (int i = 0; i < type.rank; i++) type.dims[i] += type.dims[i] == 1 ? pick(m, 3) : 0;
    return ged_emit_with(&m->b, GED_OP_EXPAND, x, GED_INTS(type.dims, type.rank));
  }
  for (int i = 0; i < type.rank; i++) {
    int64_t j = pick(m, i + 1);
    perm[i] = perm[j];
    perm[j] = i;
  }
  return ged_emit_with(&m->b, GED_OP_TRANSPOSE, x, GED_INTS(perm, type.rank));
}

static ged_value_t *make_matmul(maker_t *m, ged_value_t *x) {
  ged_type_t type = x->type;
  int row = type.rank - 2;
  if (row < 0) return NULL;
  int64_t perm[GED_MAX_RANK] = {0, 1, 2, 3, 4};
  perm[row] = row + 1;
  perm[row + 1] = row;
  bool shared = pick(m, 2), flipped = pick(m, 2);
  for (int axis = 0; axis < row; axis++)
    if (shared || !pick(m, 4)) type.dims[axis] = 1;
  type.dims[row + flipped] = x->type.dims[row + 1];
  type.dims[row + !flipped] = extent(m);
  ged_value_t *w = flipped && !pick(m, 4) ? x : source(m, &type);
  if (flipped) w = ged_emit_with(&m->b, GED_OP_TRANSPOSE, w, GED_INTS(perm, type.rank));
  return ged_emit_binary(&m->b, GED_OP_MATMUL, x, w);
}

static ged_value_t *make_window(maker_t *m, ged_value_t *x, ged_opcode_t op) {
  int spatial = x->type.rank - 2;
  if (spatial < 1 || spatial > 3 || x->type.dims[1] == 0) return NULL;
  int64_t lists[5][3], channels = x->type.dims[1];
  int64_t groups = pick(m, 2) ? 1 : pick(m, 2) && channels % 2 == 0 ? 2 : channels;
  int64_t features = groups == channels ? 1 + !pick(m, 4) : extent(m);
  ged_type_t filter = {x->type.dtype, x->type.rank, {groups * features, channels / groups}};
  if (op == GED_OP_CONV_TRANSPOSE) filter.dims[0] = channels, filter.dims[1] = features;
  bool pool = op == GED_OP_MAX_POOL || op == GED_OP_AVG_POOL;
  for (int i = 0; i < spatial; i++) {
    int64_t size = filter.dims[i + 2] = lists[GED_WINDOW_KERNEL][i] = 1 + pick(m, 3);
    lists[GED_WINDOW_STRIDES][i] = 1 + !pick(m, 3);
    lists[GED_WINDOW_DILATIONS][i] = 1 + !pick(m, 5);
    lists[GED_WINDOW_BEFORE][i] = pick(m, size + (!pool && !pick(m, 8)));
    lists[GED_WINDOW_AFTER][i] = pick(m, size) - (op == GED_OP_CONV_TRANSPOSE && !pick(m, 3));
  }
  ged_attr_t attrs[5];
  for (int i = 0; i < 5; i++) attrs[i] = GED_INTS(lists[i], spatial);
  if (!pool) attrs[GED_WINDOW_GROUPS] = GED_INTS(&groups, 1);
  ged_value_t *y =
      ged_emit(&m->b, op, (ged_value_t *[]){x, pool ? NULL : source(m, &filter)}, 2 - pool, attrs);
  if (!y || (op != GED_OP_CONV && op != GED_OP_MAX_POOL) || pick(m, 3)) return y;
  if (!pool) attrs[GED_WINDOW_FILTER] = GED_INTS(filter.dims, filter.rank);
  return ged_emit(&m->b, pool ? GED_OP_MAX_POOL_GRADIENT : GED_OP_CONV_FILTER_GRADIENT,
                  (ged_value_t *[]){source(m, &y->type), x}, 2, attrs);
}

/* Parts that nothing else reads can be written in place. */
static ged_value_t *make_concat(maker_t *m, ged_value_t *x, int64_t axis) {
  ged_value_t *parts[3];
  for (size_t i = 0; i < GED_COUNT(parts); i++)
    parts[i] = pick(m, 3) ? (pick(m, 3) ? make_elementwise : make_view)(m, x) : x;
  return ged_emit(&m->b, GED_OP_CONCAT, parts, 2 + (size_t)pick(m, 2), &GED_INT(axis));
}

static ged_value_t *make_moving(maker_t *m, ged_value_t *x) {
  int64_t axis = pick(m, x->type.rank), pads[2][GED_MAX_RANK];
  ged_builder_t *b = &m->b;
  ged_type_t indices = x->type;
  indices.dtype = GED_I64;
  switch (pick(m, 7)) {
  case 0:
  case 5: return make_concat(m, x, axis);
  case 1:
    for (int i = 0; i < 2 * GED_MAX_RANK; i++) pads[i % 2][i / 2] = pick(m, 2) * pick(m, 3);
    return ged_emit(
        b, GED_OP_PAD, (ged_value_t *[]){x, ged_emit_scalar(b, x->type.dtype, 1)}, 2,
        (ged_attr_t[]){GED_INTS(pads[0], x->type.rank), GED_INTS(pads[1], x->type.rank)});
  case 2:
    indices.rank = x->type.rank > 0 && x->type.rank < 5 && pick(m, 3);
    return ged_emit(b, GED_OP_GATHER, (ged_value_t *[]){x, source(m, &indices)}, 2, &GED_INT(axis));
  case 3:
    return ged_emit(b, GED_OP_SCATTER_ELEMENTS, (ged_value_t *[]){x, source(m, &indices), x}, 3,
                    (ged_attr_t[]){GED_INT(pick(m, 2)), GED_INT(axis)});
  case 4:
    return ged_emit(b, GED_OP_TOP_K, &x, 1,
                    (ged_attr_t[]){GED_INT(axis), GED_INT(1 + pick(m, 3)), GED_INT(pick(m, 2))});
  default: return ged_emit_with(b, GED_OP_CUMSUM, x, GED_INT(axis));
  }
}

static ged_value_t *make_reduction(maker_t *m, ged_value_t *x, ged_opcode_t op) {
  int64_t axes[GED_MAX_RANK], count = 0;
  for (int axis = 0; axis < x->type.rank; axis++)
    if (!pick(m, 3)) axes[count++] = axis;
  if (op != GED_OP_COVARIANCE) return ged_emit_with(&m->b, op, x, GED_INTS(axes, count));
  ged_value_t *first =
      ged_emit(&m->b, op, (ged_value_t *[]){x, partner(m, x)}, 2, &GED_INTS(axes, count));
  return first ? first + pick(m, 3) : NULL;
}

static ged_value_t *make_inexact(maker_t *m, ged_value_t *x) {
  if (x->type.rank == 0 || x->type.dtype != GED_F32) return NULL;
  ged_type_t row = {GED_F32, 1, {x->type.dims[x->type.rank - 1]}};
  if (!pick(m, 3)) return make_reduction(m, x, GED_OP_COVARIANCE);
  if (!pick(m, 3)) return make_window(m, x, GED_OP_AVG_POOL);
  if (pick(m, 2))
    return ged_emit(&m->b, GED_OP_LAYER_NORM,
                    (ged_value_t *[]){x, source(m, &row), source(m, &row)}, 3, &GED_REAL(1.0));
  ged_value_t *y = ged_emit_with(&m->b, GED_OP_SOFTMAX, x, GED_INT(pick(m, x->type.rank)));
  return ged_emit_binary(&m->b, GED_OP_ADD, y, x);
}

static ged_value_t *make_exact(maker_t *m, ged_value_t *x) {
  static const ged_opcode_t windows[] = {GED_OP_CONV, GED_OP_CONV, GED_OP_CONV,
                                         GED_OP_CONV_TRANSPOSE, GED_OP_MAX_POOL};
  int64_t kind = pick(m, 20);
  if (kind < 8) return make_elementwise(m, x);
  if (kind < 13) return make_view(m, x);
  if (kind < 15) return make_matmul(m, x);
  if (kind < 17) return make_window(m, x, PICK(m, windows));
  return kind < 19 ? make_moving(m, x)
                   : make_reduction(m, x, pick(m, 2) ? GED_OP_REDUCE_SUM : GED_OP_REDUCE_MAX);
}

static bool is_usable(maker_t *m, ged_value_t *value) {
  const ged_value_t *blocker;
  if (value && ged_type_elements(&value->type) > MAX_ELEMENTS) value = NULL;
  if (value) ged_builder_accept(&m->b, ged_fold_value(m->b.graph, value, &blocker));
  ged_status_t status = ged_builder_finish(&m->b);
  bool usable = value && !status;
  ged_status_free(status);
  for (int64_t i = 0; usable && i < ged_type_elements(&value->type); i++)
    usable = fabs(ged_get_real(value->type.dtype, value->data, i)) <= MAX_MAGNITUDE;
  return usable;
}

static void add_output(maker_t *m, ged_value_t *value) {
  ged_graph_t *graph = m->b.graph;
  ged_emit_output(&m->b, ged_arena_printf(&graph->arena, "y%u", graph->output_count), value);
}

char *random_graph(uint64_t seed, int size) {
  ged_graph_t *graph = parse_graph("");
  maker_t m = {ged_builder(graph), seed << 32};
  while (m.pool.size < (size_t)size) {
    ged_type_t type = {GED_F32, 2 + (int)pick(&m, 4)};
    for (int axis = 0; axis < type.rank; axis++) type.dims[axis] = extent(&m);
    bool fresh = m.pool.size == 0 || !pick(&m, 30), exact = fresh || pick(&m, 20);
    ged_value_t *value = fresh   ? source(&m, &type)
                         : exact ? make_exact(&m, recent(&m))
                                 : make_inexact(&m, recent(&m));
    if (!is_usable(&m, value)) continue;
    if (exact) GED_PUSH(&graph->arena, &m.pool, value);
    if (!exact || !pick(&m, 12)) add_output(&m, value);
  }
  for (size_t i = 0; i < m.pool.size; i++)
    if (!m.pool.data[i]->uses) add_output(&m, m.pool.data[i]);
  ASSERT_OK(ged_pass_dead_code(graph, NULL));
  char *text = ged_graph_text(graph, GED_TEXT_BRIEF);
  ged_graph_destroy(graph);
  return text;
}

uint64_t seed_count(void) {
  const char *count = getenv("GED_TEST_SEEDS");
  return count ? strtoull(count, NULL, 10) : 100;
}
