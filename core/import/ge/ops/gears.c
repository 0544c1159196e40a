/* The operators that core/import/ge/gears.c makes, as the IR's ops of the same names. */
#include "core/ir/gears.h"

#include "core/import/ge/ops/ops.h"

enum { DATA, SELECTOR, VALUES, FIRST_ORDERED };

static ged_value_t *lower_gear_values(import_node_t *n) {
  int64_t width = onnx_int(n, "width", 0);
  if (!import_check_range(n, "the selector's length", width, 1, INT32_MAX)) return NULL;
  return ged_emit_gear_op(n->b, GED_OP_GEAR_VALUES, NULL, 0, &(ged_type_t){GED_I64, 1, {width}}, 1,
                          NULL);
}

/* The numbers of the inputs that follow the fixed ones. */
static ged_attr_t input_order(import_node_t *n) {
  size_t count = n->input_count - FIRST_ORDERED;
  int64_t *order = GED_NEW(n->importer->scratch, int64_t, count);
  for (size_t i = 0; i < count; i++) {
    const ged_value_t *input = onnx_tensor(n, FIRST_ORDERED + i);
    if (input && input->producer->op == GED_OP_INPUT)
      order[i] = ged_attr_int(input->producer, 0);
    else
      import_fail(n, "entry %zu of its order is no input", i);
  }
  return GED_INTS(order, count);
}

static const ged_type_t *gear_types(import_node_t *n, const ged_type_t *data) {
  import_ints_t shapes = onnx_ints(n, "shapes");
  size_t rank = (size_t)data->rank;
  ged_type_t *types = GED_NEW(n->importer->scratch, ged_type_t, n->output_count);
  if (shapes.given)
    import_check_count(n, "its list of shapes", shapes.count, n->output_count * rank);
  for (size_t gear = 0; gear < n->output_count && import_ok(n); gear++) {
    types[gear] = *data;
    if (shapes.given)
      ged_builder_accept(n->b,
                         ged_type_make(data->dtype, shapes.data + gear * rank, rank, &types[gear]));
  }
  return types;
}

static ged_value_t *lower_switch_n(import_node_t *n) {
  import_ints_t values = import_known_ints(n, n->in[VALUES]), combined = onnx_ints(n, "combined");
  const ged_attr_t attrs[] = {GED_INT(onnx_int(n, "type", 0)), input_order(n),
                              GED_INTS(values.data, values.count),
                              GED_INTS(combined.data, combined.count)};
  const ged_type_t *types = gear_types(n, &n->in[DATA]->type);
  ged_value_t *results =
      ged_emit_gear_op(n->b, GED_OP_SWITCH_N, n->in, 2, types, n->output_count, attrs);
  for (size_t gear = 0; results && gear < n->output_count; gear++)
    onnx_set(n, gear, &results[gear]);
  return NULL;
}

/* An extent in which the gears differ is a new symbol, until each gear is taken out. */
static ged_value_t *lower_merge(import_node_t *n) {
  ged_value_t **inputs = GED_NEW(n->importer->scratch, ged_value_t *, n->input_count);
  for (size_t gear = 0; gear < n->input_count; gear++) inputs[gear] = onnx_tensor(n, gear);
  if (!import_ok(n)) return NULL;
  ged_type_t type = (*inputs)->type;
  for (int axis = 0; axis < type.rank; axis++) {
    size_t same = 1;
    while (same < n->input_count && inputs[same]->type.dims[axis] == type.dims[axis]) same++;
    if (same < n->input_count)
      type.dims[axis] = ged_dim_fresh(
          dim_table(n), ged_arena_printf(n->importer->scratch, "%s[%d]", n->b->origin, axis), 0);
  }
  return ged_emit_gear_op(n->b, GED_OP_MERGE, inputs, n->input_count, &type, 1, NULL);
}

const onnx_operator_t ge_gear_ops[] = {
    {"GearValues", lower_gear_values, 0, 0, 0, GE_OPEN | ONNX_SELECTS_GEAR},
    {"Merge", lower_merge, 0, 1, ONNX_VARIADIC, GE_OPEN},
    {"SwitchN", lower_switch_n, 0, FIRST_ORDERED, ONNX_VARIADIC, GE_OPEN | ONNX_STARTS_GEARS,
     ONNX_INPUT(VALUES)},
    {0},
};
