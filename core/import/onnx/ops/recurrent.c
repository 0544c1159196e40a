/* RNN, GRU and LSTM, unrolled over a sequence of known length. */
#include <strings.h>

#include "core/import/onnx/iterate.h"

enum { INPUT, WEIGHTS, RECURRENCE, BIASES, LENGTHS, FIRST_HIDDEN, FIRST_CELL, PEEPHOLES };
enum { MAX_ACTIVATIONS = 3 };

typedef struct {
  ged_value_t *hidden, *cell;
} state_t;

/* One direction of a layer. */
typedef struct {
  import_node_t *n;
  int64_t width;
  ged_value_t *recurrence;                 /* [width, gates * width]. */
  ged_value_t *recurrent_bias, *peepholes; /* Either may be NULL. */
  const ged_opcode_t *activations;
} layer_t;

typedef struct {
  int gates;
  size_t states;
  const char *activations[MAX_ACTIVATIONS];
  size_t activation_count;
  /* `x` is the step's input, already through the weights and their bias. */
  state_t (*step)(const layer_t *layer, ged_value_t *x, state_t state);
} cell_t;

/* Consecutive gates' parts of the last axis. Accepts a tensor that is left out. */
static ged_value_t *gates(const layer_t *l, ged_value_t *x, int first, int count) {
  return x ? emit_slice(l->n, x, rank_of(x) - 1, first * l->width, 1, count * l->width) : NULL;
}

static ged_value_t *recur(const layer_t *l, ged_value_t *hidden, int first, int count) {
  ged_value_t *y = emit_matmul(l->n, hidden, gates(l, l->recurrence, first, count));
  return l->recurrent_bias ? add(l->n, y, gates(l, l->recurrent_bias, first, count)) : y;
}

static ged_value_t *activate(const layer_t *l, int which, ged_value_t *x) {
  double bound = onnx_real(l->n, "clip", 0);
  if (onnx_has(l->n, "clip")) x = clip(l->n, x, -bound, bound);
  return unary(l->n, l->activations[which], x);
}

static state_t rnn_step(const layer_t *l, ged_value_t *x, state_t state) {
  return (state_t){activate(l, 0, add(l->n, recur(l, state.hidden, 0, 1), x))};
}

static state_t gru_step(const layer_t *l, ged_value_t *x, state_t state) {
  import_node_t *n = l->n;
  ged_value_t *hidden = state.hidden;
  ged_value_t *both = activate(l, 0, add(n, recur(l, hidden, 0, 2), gates(l, x, 0, 2)));
  ged_value_t *update = gates(l, both, 0, 1), *reset = gates(l, both, 1, 1);
  ged_value_t *memory = onnx_flag(n, "linear_before_reset", false)
                            ? mul(n, recur(l, hidden, 2, 1), reset)
                            : recur(l, mul(n, reset, hidden), 2, 1);
  ged_value_t *fresh = activate(l, 1, add(n, memory, gates(l, x, 2, 1)));
  return (state_t){add(n, fresh, mul(n, update, sub(n, hidden, fresh)))};
}

static ged_value_t *lstm_gate(const layer_t *l, ged_value_t *sums, int gate, ged_value_t *cell) {
  ged_value_t *x = gates(l, sums, gate, 1);
  if (l->peepholes) x = add(l->n, x, mul(l->n, gates(l, l->peepholes, gate, 1), cell));
  return activate(l, 0, x);
}

static state_t lstm_step(const layer_t *l, ged_value_t *x, state_t state) {
  enum { IN, OUT, FORGET, FRESH };
  import_node_t *n = l->n;
  ged_value_t *sums = add(n, recur(l, state.hidden, 0, 4), x);
  ged_value_t *in = lstm_gate(l, sums, IN, state.cell);
  ged_value_t *forget = onnx_flag(n, "input_forget", false)
                            ? sub(n, like(n, in, 1), in)
                            : lstm_gate(l, sums, FORGET, state.cell);
  ged_value_t *fresh = mul(n, in, activate(l, 1, gates(l, sums, FRESH, 1)));
  ged_value_t *cell = add(n, mul(n, forget, state.cell), fresh);
  ged_value_t *out = lstm_gate(l, sums, OUT, cell);
  return (state_t){mul(n, out, unary(n, l->activations[2], cell)), cell};
}

static ged_opcode_t activation(import_node_t *n, size_t index, const char *fallback) {
  static const ged_opcode_t ops[] = {GED_OP_SIGMOID, GED_OP_TANH, GED_OP_RELU, GED_OP_SOFTPLUS};
  const char *name = onnx_string_at(n, "activations", index, fallback);
  for (size_t i = 0; i < GED_COUNT(ops); i++)
    if (strcasecmp(name, ged_ops[ops[i]].name) == 0) return ops[i];
  import_unsupported(n, "activation \"%s\" is not supported", name);
  return GED_OP_TANH;
}

/* One direction's part of an input, or NULL if the input is left out. */
static ged_value_t *part(import_node_t *n, size_t input, int direction) {
  return n->in[input] ? emit_pick(n, n->in[input], 0, direction) : NULL;
}

/* `fresh` for the rows whose sequence has this step, and `otherwise` for the rest. */
static ged_value_t *while_running(import_node_t *n, ged_value_t *lengths, ged_value_t *step,
                                  ged_value_t *fresh, ged_value_t *otherwise) {
  return lengths && fresh ? where(n, less(n, step, lengths), fresh, otherwise) : fresh;
}

/* What the steps of a direction share. Its loop's fixed values are numbered as the inputs are. */
typedef struct {
  const cell_t *cell;
  ged_opcode_t activations[MAX_ACTIVATIONS];
} direction_t;

enum { HIDDEN, CELL };

static void take_step(import_node_t *n, onnx_loop_t *loop, ged_value_t *step) {
  const direction_t *d = loop->context;
  ged_value_t *const *fixed = loop->fixed, **state = loop->carried, *lengths = fixed[LENGTHS];
  layer_t l = {n,
               extent(fixed[RECURRENCE], 0),
               fixed[RECURRENCE],
               fixed[BIASES],
               fixed[PEEPHOLES],
               d->activations};
  state_t next = d->cell->step(&l, emit_gather(n, fixed[INPUT], step, 0),
                               (state_t){state[HIDDEN], state[CELL]});
  loop->collected = while_running(n, lengths, step, next.hidden, like(n, next.hidden, 0));
  state[HIDDEN] = while_running(n, lengths, step, next.hidden, state[HIDDEN]);
  state[CELL] = while_running(n, lengths, step, next.cell, state[CELL]);
}

/* Sets the direction's Y, last hidden state and last cell. */
static void run_direction(import_node_t *n, const cell_t *cell, int direction, bool backwards,
                          ged_value_t *results[3][2]) {
  direction_t d = {cell};
  for (size_t i = 0; i < cell->activation_count; i++)
    d.activations[i] =
        activation(n, (size_t)direction * cell->activation_count + i, cell->activations[i]);
  layer_t l = {n, extent(n->in[RECURRENCE], 2)};
  onnx_loop_t loop = {.backwards = backwards, .context = &d};
  ged_value_t *biases = part(n, BIASES, direction), **fixed = loop.fixed;
  ged_value_t *x = emit_matmul(n, n->in[INPUT], TRANSPOSE(n, part(n, WEIGHTS, direction), 1, 0));
  fixed[INPUT] = biases ? add(n, x, gates(&l, biases, 0, cell->gates)) : x;
  fixed[RECURRENCE] = TRANSPOSE(n, part(n, RECURRENCE, direction), 1, 0);
  fixed[BIASES] = gates(&l, biases, cell->gates, cell->gates);
  fixed[PEEPHOLES] = part(n, PEEPHOLES, direction);
  if (n->in[LENGTHS]) fixed[LENGTHS] = cast(n, emit_along(n, n->in[LENGTHS], 0, 2), GED_I64);
  ged_value_t *zeros = emit_full(n, &(ged_type_t){dtype_of(x), 2, {extent(x, 1), l.width}}, 0);
  for (size_t i = 0; i < cell->states; i++)
    loop.carried[i] = n->in[FIRST_HIDDEN + i] ? part(n, FIRST_HIDDEN + i, direction) : zeros;
  onnx_iterate(n, extent(x, 0), take_step, &loop);
  results[0][direction] = loop.collected;
  for (size_t i = 0; i < cell->states; i++)
    results[1 + i][direction] =
        while_running(n, fixed[LENGTHS], emit_dim_value(n, 0, GED_I64), loop.carried[i], zeros);
}

/* Gives an input the extents that it must have. */
static void check_shape(import_node_t *n, const char *what, size_t input, const ged_dim_t *dims,
                        size_t rank) {
  ged_value_t *x = n->in[input];
  ged_type_t type;
  if (!x || !import_make_type(n, dtype_of(x), dims, rank, &type)) return;
  if (!need_shape(n, &x->type, &type))
    import_fail(n, "%s is %s, and needs shape %s", what, TYPE_TEXT(n, x),
                import_dims_text(n, (import_dims_t){dims, rank}));
  n->in[input] = reshape_as(n, x, &type);
}

static bool check_shapes(import_node_t *n, const cell_t *cell, int directions) {
  ged_dim_t width = extent(n->in[RECURRENCE], 2), batch = extent(n->in[INPUT], 1);
  if (!import_check_rank(n, "R", n->in[RECURRENCE], 3, 3) ||
      !import_check_fixed(n, "the hidden size", width))
    return false;
  int64_t all = cell->gates * width;
  import_check_range(n, "hidden_size", onnx_int(n, "hidden_size", width), width, width);
  ged_dim_t features = extent(n->in[INPUT], 2);
  check_shape(
      n, "W", WEIGHTS,
      IMPORT_LIST(directions, all, ged_dim_known(features) ? features : extent(n->in[WEIGHTS], 2)));
  check_shape(n, "R", RECURRENCE, IMPORT_LIST(directions, all, width));
  check_shape(n, "B", BIASES, IMPORT_LIST(directions, 2 * all));
  check_shape(n, "sequence_lens", LENGTHS, IMPORT_LIST(batch));
  check_shape(n, "initial_h", FIRST_HIDDEN, IMPORT_LIST(directions, batch, width));
  check_shape(n, "initial_c", FIRST_CELL, IMPORT_LIST(directions, batch, width));
  check_shape(n, "P", PEEPHOLES, IMPORT_LIST(directions, 3 * width));
  return import_check_dim(n, "the sequence's length", extent(n->in[INPUT], 0), 1,
                          IMPORT_MAX_EXTENT);
}

static ged_value_t *lower_layer(import_node_t *n, const cell_t *cell) {
  enum { FORWARD, REVERSE, BIDIRECTIONAL };
  static const char *const ways[] = {"forward", "reverse", "bidirectional"};
  static const size_t batched[] = {INPUT, FIRST_HIDDEN, FIRST_CELL};
  int way = ONNX_CHOOSE(n, "direction", ways), directions = way == BIDIRECTIONAL ? 2 : 1;
  bool batch_first = onnx_flag(n, "layout", false);
  if (!import_check_rank(n, "X", n->in[INPUT], 3, 3)) return NULL;
  for (size_t i = 0; i < GED_COUNT(batched) && batch_first; i++)
    if (n->in[batched[i]]) n->in[batched[i]] = TRANSPOSE(n, n->in[batched[i]], 1, 0, 2);
  if (!check_shapes(n, cell, directions)) return NULL;
  ged_value_t *results[3][2];
  for (int i = 0; i < directions; i++) run_direction(n, cell, i, i == 1 || way == REVERSE, results);
  for (size_t i = 0; i <= cell->states; i++) {
    int axis = i == 0; /* Of the directions; the batch follows it. */
    ged_value_t *y = emit_stack(n, results[i], (size_t)directions, axis);
    onnx_set(n, i, batch_first ? emit_move_axis(n, y, axis + 1, 0) : y);
  }
  return NULL;
}

static ged_value_t *lower_rnn(import_node_t *n) {
  return lower_layer(n, &(cell_t){1, 1, {"Tanh"}, 1, rnn_step});
}

static ged_value_t *lower_gru(import_node_t *n) {
  return lower_layer(n, &(cell_t){3, 1, {"Sigmoid", "Tanh"}, 2, gru_step});
}

static ged_value_t *lower_lstm(import_node_t *n) {
  return lower_layer(n, &(cell_t){4, 2, {"Sigmoid", "Tanh", "Tanh"}, 3, lstm_step});
}

const onnx_operator_t onnx_recurrent_ops[] = {
    {"GRU", lower_gru, 7, 3, 6, ONNX_REAL | ONNX_OPEN_SHAPES},
    {"LSTM", lower_lstm, 7, 3, 8, ONNX_REAL | ONNX_OPEN_SHAPES},
    {"RNN", lower_rnn, 7, 3, 6, ONNX_REAL | ONNX_OPEN_SHAPES},
    {0},
};
