/* How a tensor that is split over ranks passes through each op. */
#include "core/ir/composites/composites.h"
#include "core/ir/ops/rules.h"

static bool is_result(const ged_operand_axes_t *x) { return x->operand >= x->call->input_count; }

static int64_t attr(const ged_operand_axes_t *x, int index, int at) {
  return x->call->attrs[index].ints[at];
}

static void in_order(ged_operand_axes_t *x) {
  for (int axis = 0; axis < x->type->rank; axis++) x->labels[axis] = axis;
}

static void broadcasting(ged_operand_axes_t *x) {
  const ged_type_t *type = x->type;
  for (int axis = 0; axis < type->rank; axis++)
    if (type->dims[axis] != 1) x->labels[axis] = x->result->rank - type->rank + axis;
}

static void transposing(ged_operand_axes_t *x) {
  in_order(x);
  for (int axis = 0; is_result(x) && axis < x->result->rank; axis++)
    x->labels[axis] = (int)attr(x, 0, axis);
}

static void slicing(ged_operand_axes_t *x) {
  for (int axis = 0; axis < x->result->rank; axis++) {
    ged_dim_t start = attr(x, GED_SLICE_STARTS, axis), step = attr(x, GED_SLICE_STEPS, axis);
    if (start == 0 && step == 1 && x->result->dims[axis] == x->call->inputs[0]->dims[axis])
      x->labels[axis] = axis;
    else if (start >= 0 && step > 0)
      x->labels[axis] = GED_WINDOW_LABEL + axis;
  }
}

static void padding(ged_operand_axes_t *x) {
  for (int axis = 0; axis < x->type->rank; axis++) {
    ged_dim_t before = attr(x, GED_PAD_BEFORE, axis), after = attr(x, GED_PAD_AFTER, axis);
    if (before >= 0) x->labels[axis] = before || after ? GED_WINDOW_LABEL + axis : axis;
  }
}

static void reducing(ged_operand_axes_t *x) {
  in_order(x);
  for (int i = 0; is_result(x) && i < x->call->attrs[0].count; i++)
    x->labels[attr(x, 0, i)] = GED_NO_LABEL;
}

static void beside_axis(ged_operand_axes_t *x) {
  in_order(x);
  x->labels[attr(x, 0, 0)] = GED_NO_LABEL;
}

/* The axes that the first input has before its last. */
static void by_rows(ged_operand_axes_t *x) {
  for (int axis = 0; axis < x->call->inputs[0]->rank - 1; axis++) x->labels[axis] = axis;
}

static void by_rows_and_classes(ged_operand_axes_t *x) {
  by_rows(x);
  if (x->operand == 0) x->labels[1] = GED_INDEXED_LABEL;
}

/* A norm's parameters and their gradients are vectors, which have no rows. */
static void by_normalized_rows(ged_operand_axes_t *x) {
  if (x->type->rank > 1) by_rows(x);
}

/* A rotation mixes the elements of the last axis, and its tables broadcast along the others. */
static void rotating(ged_operand_axes_t *x) {
  broadcasting(x);
  x->labels[x->type->rank - 1] = GED_NO_LABEL;
}

/* A batch norm's vectors lie along its channel axis. */
static void by_channels(ged_operand_axes_t *x) {
  int channels = (int)attr(x, GED_BATCH_NORM_AXIS, 0);
  x->labels[x->type->rank > 1 ? channels : 0] = channels;
}

/* With its statistics given, a batch norm is elementwise. */
static void by_channels_and_places(ged_operand_axes_t *x) {
  (x->type->rank > 1 ? in_order : by_channels)(x);
}

/* Attention's batch and heads. */
static void by_heads(ged_operand_axes_t *x) {
  for (int axis = 0; axis < 2 && x->type->rank > 2; axis++)
    if (x->type->dims[axis] != 1) x->labels[axis] = axis ? GED_HEADS_LABEL : 0;
}

static void updating(ged_operand_axes_t *x) {
  if (!ged_is_absent(x->type)) broadcasting(x);
}

static void multiplying(ged_operand_axes_t *x) {
  int inner = x->result->rank;
  broadcasting(x);
  if (!is_result(x)) x->labels[inner - 1 - (int)x->operand] = inner;
}

/* The grouped products' operands, in order. */
static void by_grouped_rows(ged_operand_axes_t *x) {
  enum { ROWS, INNER, COLUMNS, GROUPS = GED_INDEXED_LABEL };
  static const int product[][3] = {
      {ROWS, INNER}, {GROUPS, INNER, COLUMNS}, {ROWS}, {ROWS, COLUMNS}};
  static const int gradient[][3] = {
      {ROWS, INNER}, {ROWS, COLUMNS}, {ROWS}, {GROUPS, INNER, COLUMNS}};
  const int *labels = (x->call->op == GED_OP_GROUPED_MATMUL ? product : gradient)[x->operand];
  for (int axis = 0; axis < x->type->rank; axis++) x->labels[axis] = labels[axis];
}

static void sliding(ged_operand_axes_t *x) {
  ged_opcode_t op = x->call->op;
  bool sums_images = op == GED_OP_CONV_FILTER_GRADIENT;
  bool has_filter = op == GED_OP_CONV || op == GED_OP_CONV_TRANSPOSE;
  if (sums_images ? is_result(x) : has_filter && x->operand == 1) return;
  x->labels[0] = 0;
  if (!sums_images && !has_filter) x->labels[1] = 1;
  for (int axis = 2; axis < x->result->rank; axis++)
    if (ged_dim_known(attr(x, GED_WINDOW_BEFORE, axis - 2)))
      x->labels[axis] = GED_WINDOW_LABEL + axis;
}

static void gathering(ged_operand_axes_t *x) {
  int along = (int)attr(x, 0, 0), added = x->call->inputs[1]->rank - 1;
  in_order(x);
  for (int axis = 0; axis < x->type->rank && !is_result(x); axis++) {
    if (x->operand == 1) x->labels[axis] += along;
    if (x->operand == 0 && axis >= along)
      x->labels[axis] = axis == along ? GED_INDEXED_LABEL : axis + added;
  }
}

/* Along the indexed axis, the data and the indices are different dimensions. */
static void by_elements(ged_operand_axes_t *x) {
  bool scatters = x->call->input_count == 3;
  in_order(x);
  if (x->operand == 0 || (scatters && is_result(x)))
    x->labels[attr(x, scatters ? GED_SCATTER_AXIS : 0, 0)] =
        scatters ? GED_NO_LABEL : GED_INDEXED_LABEL;
}

/* Labels are the axes of what the tuples select. */
static void by_tuples(ged_operand_axes_t *x) {
  const ged_type_t *indices = x->call->inputs[1];
  bool scatters = x->call->input_count == 3;
  int batch = scatters ? 0 : (int)attr(x, 0, 0), tuples = indices->rank - 1;
  int indexed = batch + (int)indices->dims[tuples];
  in_order(x);
  if (x->operand == 1) x->labels[tuples] = GED_NO_LABEL;
  if (x->operand != 0 && !(scatters && is_result(x))) return;
  for (int axis = batch; axis < x->type->rank; axis++)
    x->labels[axis] = axis < indexed ? GED_NO_LABEL : axis - indexed + tuples;
  if (scatters && indexed == 1) x->labels[0] = GED_INDEXED_LABEL;
}

static void generating(ged_operand_axes_t *x) {
  if (is_result(x)) in_order(x);
}

/* A collective of one axis of the mesh leaves all but its own rows to another. */
static void beside_gathered_rows(ged_operand_axes_t *x) {
  in_order(x);
  x->labels[1] = GED_NO_LABEL;
}

static void beside_ranks(ged_operand_axes_t *x) {
  int first = x->call->inputs[0]->rank - x->type->rank; /* A ReduceScatter drops the ranks' axis. */
  for (int axis = !first; axis < x->type->rank; axis++) x->labels[axis] = first + axis;
}

const ged_sharding_rule_t ged_sharding_elementwise = {broadcasting};
const ged_sharding_rule_t ged_sharding_additive = {broadcasting, .linear = GED_LINEAR_IN_ALL};
const ged_sharding_rule_t ged_sharding_product = {broadcasting, .linear = GED_LINEAR_IN_EACH};
const ged_sharding_rule_t ged_sharding_quotient = {broadcasting, .linear = GED_LINEAR_IN_FIRST};
const ged_sharding_rule_t ged_sharding_expand = {broadcasting};
const ged_sharding_rule_t ged_sharding_reshape = {NULL, .linear = GED_LINEAR_IN_ALL};
const ged_sharding_rule_t ged_sharding_transpose = {transposing, .linear = GED_LINEAR_IN_ALL};
const ged_sharding_rule_t ged_sharding_slice = {slicing, .linear = GED_LINEAR_IN_ALL};
const ged_sharding_rule_t ged_sharding_pad = {padding};
const ged_sharding_rule_t ged_sharding_sum = {reducing, GED_COMBINE_SUM, GED_LINEAR_IN_ALL};
const ged_sharding_rule_t ged_sharding_mean = {reducing, GED_COMBINE_MEAN, GED_LINEAR_IN_ALL};
const ged_sharding_rule_t ged_sharding_reduction = {reducing, GED_COMBINE_AGAIN};
const ged_sharding_rule_t ged_sharding_covariance = {reducing, GED_COMBINE_COVARIANCE};
const ged_sharding_rule_t ged_sharding_lines = {beside_axis};
const ged_sharding_rule_t ged_sharding_loss = {by_rows_and_classes, GED_COMBINE_CLASSES};
const ged_sharding_rule_t ged_sharding_matmul = {multiplying, GED_COMBINE_SUM};
const ged_sharding_rule_t ged_sharding_grouped = {by_grouped_rows, GED_COMBINE_SUM};
const ged_sharding_rule_t ged_sharding_window = {sliding, GED_COMBINE_SUM};
const ged_sharding_rule_t ged_sharding_gather = {gathering, GED_COMBINE_LOOKUP};
const ged_sharding_rule_t ged_sharding_picks = {by_elements, GED_COMBINE_LOOKUP};
const ged_sharding_rule_t ged_sharding_elements = {by_elements, GED_COMBINE_SCATTER};
const ged_sharding_rule_t ged_sharding_tuples = {by_tuples, GED_COMBINE_SCATTER};
const ged_sharding_rule_t ged_sharding_random = {generating};
const ged_sharding_rule_t ged_sharding_all_gather = {beside_gathered_rows};
const ged_sharding_rule_t ged_sharding_exchange = {beside_ranks};

const ged_sharding_rule_t ged_sharding_row_norm = {by_normalized_rows};
const ged_sharding_rule_t ged_sharding_row_norm_gradient = {by_normalized_rows, GED_COMBINE_SUM};
const ged_sharding_rule_t ged_sharding_rotary = {rotating};
const ged_sharding_rule_t ged_sharding_batch_norm = {by_channels_and_places};
const ged_sharding_rule_t ged_sharding_channels = {by_channels};
const ged_sharding_rule_t ged_sharding_heads = {by_heads, GED_COMBINE_SUM};
const ged_sharding_rule_t ged_sharding_update = {updating};
