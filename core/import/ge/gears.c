/* Graphs that GE has copied for their gears. Both of its forms become the inline one of
 * core/ir/gears.h: a Case's branches are inlined between SwitchN and Merge.
 *
 * GE sizes an input for its largest gear, and names the gear in one more input, the selector. Here
 * the extents that vary are open, and the selector follows from them. */
#include <inttypes.h>

#include "core/import/ge/ops/ops.h"
#include "core/import/ge/translator.h"
#include "core/import/onnx/body.h"
#include "core/target/options.h"

/* What a SwitchN and a Case say of their gears. */
typedef struct {
  char *selector, *values;
  int64_t type;
  ge_inputs_t order;
} table_t;

struct ge_switch {
  Onnx__NodeProto *node;
  ge_inputs_t order;
};

typedef struct {
  const int64_t *dims;
  size_t rank;
} shape_t;

static shape_t stated_shape(Ge__Proto__TensorDescriptor *const *descriptors, size_t count,
                            size_t index) {
  const Ge__Proto__ShapeDef *shape = index < count ? descriptors[index]->shape : NULL;
  return shape ? (shape_t){shape->dim, shape->n_dim} : (shape_t){0};
}

static shape_t listed_shape(const Ge__Proto__TensorDescriptor *descriptor, const char *name) {
  const Ge__Proto__ListValue *list = ge_list(GE_ATTRIBUTE(descriptor, name));
  return list ? (shape_t){list->i, list->n_i} : (shape_t){0};
}

static ged_status_t count_gears(ge_op_t *op, size_t count) {
  ge_gears_t *gears = &op->scope->model->gears;
  if (op->scope->arguments) return ged_invalid("only the root graph may have gears");
  if (count < GED_MIN_GEARS || count > GED_MAX_GEARS)
    return ged_invalid("it must have %d to %d gears, and has %zu", GED_MIN_GEARS, GED_MAX_GEARS,
                       count);
  if (gears->count && gears->count != count)
    return ged_invalid("it has %zu gears, and another node has %zu", count, gears->count);
  gears->count = count;
  return GED_OK;
}

static ged_status_t take_selector(ge_op_t *op, char *name, table_t *table) {
  ge_model_t *model = op->scope->model;
  ge_input_t *input = ged_map_get(&model->inputs_by_name, name);
  if (!input || input->rank > 1 || input->gear_shapes)
    return ged_invalid("its selector, \"%s\", must be a Data of one axis", name);
  table->selector = ged_arena_printf(op->arena, "%s:values", name);
  if (input->is_selector) return GED_OK;
  input->is_selector = true;
  Onnx__NodeProto *values =
      ge_add_node(model, name, "ge.GearValues", (onnx_names_t){0}, GE_NAMES(op, table->selector));
  onnx_add_attribute(op->arena, values,
                     onnx_new_int(op->arena, "width", input->rank ? *input->dims : 1));
  Onnx__NodeProto *declared =
      ge_add_node(model, name, "Cast", GE_NAMES(op, table->selector), GE_NAMES(op, name));
  onnx_add_attribute(op->arena, declared, onnx_new_int(op->arena, "to", input->dtype));
  return GED_OK;
}

static ged_status_t read_type_and_order(ge_op_t *op, table_t *table) {
  const Ge__Proto__AttrDef *type = GE_ATTRIBUTE(op->def, "mbatch_dynamic_type");
  if (type) GED_TRY(ge_integer(type, "mbatch_dynamic_type", &table->type));
  const Ge__Proto__ListValue *names = ge_list(GE_ATTRIBUTE(op->def, "user_designate_shape_order"));
  for (size_t i = 0; names && i < names->n_s; i++) {
    ge_input_t *input = names->s[i].len ? ged_map_find(&op->scope->model->inputs_by_name,
                                                       names->s[i].data, names->s[i].len)
                                        : NULL;
    if (!input || input->is_selector)
      return ged_invalid("entry %zu of user_designate_shape_order is no input", i);
    GED_PUSH(op->arena, &table->order, input);
  }
  return GED_OK;
}

/* A gear states an input's whole shape, or only what the Data leaves open. */
static bool fill_shape(const ge_input_t *input, shape_t stated, int64_t *out) {
  size_t used = 0;
  for (size_t axis = 0; axis < input->rank; axis++) {
    bool takes = stated.rank == input->rank || input->dims[axis] < 0;
    if (takes && used == stated.rank) return false;
    out[axis] = takes ? stated.dims[used++] : input->dims[axis];
    if (out[axis] < 1) return false;
  }
  return used == stated.rank;
}

static ged_status_t give_shapes(ge_op_t *op, ge_input_t *input, const shape_t *stated) {
  size_t count = op->scope->model->gears.count, rank = input->rank;
  if (rank > GED_MAX_RANK) return ged_invalid("input \"%s\" has too many axes", input->name);
  int64_t *shapes = GED_NEW(op->arena, int64_t, count * rank + 1);
  for (size_t gear = 0; gear < count; gear++)
    if (!fill_shape(input, stated[gear], shapes + gear * rank))
      return ged_invalid("gear %zu states no shape that fits input \"%s\"", gear, input->name);
  if (input->gear_shapes && memcmp(input->gear_shapes, shapes, count * rank * sizeof *shapes) != 0)
    return ged_invalid("another node gives input \"%s\" other shapes", input->name);
  input->gear_shapes = shapes;
  return GED_OK;
}

/* Returns the gears, as those of the new SwitchN. `input` is NULL unless the data is one. */
static const ge_gear_t *emit_switch(ge_op_t *op, const table_t *table, char *data,
                                    const ge_input_t *input) {
  ge_model_t *model = op->scope->model;
  onnx_names_t inputs = GE_NAMES(op, data, table->selector, table->values), results = {0};
  for (size_t i = 0; i < table->order.size; i++)
    GED_PUSH(op->arena, &inputs, table->order.data[i]->name);
  ge_gear_t *gears = GED_NEW(op->arena, ge_gear_t, model->gears.count);
  for (size_t i = 0; i < model->gears.count; i++) {
    gears[i] = (ge_gear_t){i, ged_arena_printf(op->arena, "%s:gear%d", op->name, op->made++)};
    GED_PUSH(op->arena, &results, gears[i].pivot);
  }
  Onnx__NodeProto *node = ge_add_node(model, op->name, "ge.SwitchN", inputs, results);
  onnx_add_attribute(op->arena, node, onnx_new_int(op->arena, "type", table->type));
  if (input && input->rank)
    onnx_add_attribute(
        op->arena, node,
        onnx_new_ints(op->arena, "shapes", input->gear_shapes, model->gears.count * input->rank));
  GED_PUSH(op->arena, &model->gears.switches, ((struct ge_switch){node, table->order}));
  return gears;
}

/* NULL unless the tensor is an input that nothing has changed. */
static ge_input_t *input_of(const ge_op_t *op, const ge_tensor_t *tensor) {
  ge_input_t *input = ged_map_get(&op->scope->model->inputs_by_name, ge_read(tensor));
  return input && !input->is_selector ? input : NULL;
}

/* An input as one gear sees it. */
static ge_tensor_t in_gear(ge_op_t *op, const ge_input_t *input, const ge_gear_t *gear) {
  ge_ref_t ref = {gear->pivot, gear->pivot, input->ref->is_data, .in_gear = true};
  return (ge_tensor_t){gear->pivot, ged_arena_copy(op->arena, &ref, sizeof ref)};
}

static Onnx__NodeProto *emit_merge(ge_op_t *op, onnx_names_t inputs) {
  return ge_add_node(op->scope->model, op->name, "ge.Merge", inputs,
                     GE_NAMES(op, ged_arena_printf(op->arena, "%s:Merge%d", op->name, op->made++)));
}

static ged_status_t emit_pred_values(ge_op_t *op, table_t *table) {
  GED_VEC(int64_t) values = {0};
  for (size_t gear = 0; gear < op->def->n_output_desc; gear++) {
    const Ge__Proto__TensorDescriptor *output = op->def->output_desc[gear];
    shape_t row = listed_shape(output, "switch_pred_value");
    shape_t combined = listed_shape(output, "combined_dynamic_dims");
    if (!row.rank || !combined.rank)
      return ged_invalid("output %zu needs switch_pred_value and combined_dynamic_dims", gear);
    if (row.rank * gear != values.size ||
        combined.rank != listed_shape(*op->def->output_desc, "combined_dynamic_dims").rank)
      return ged_invalid("switch_pred_value or combined_dynamic_dims has another length in output "
                         "%zu than in the first",
                         gear);
    for (size_t i = 0; i < row.rank; i++) GED_PUSH(op->arena, &values, row.dims[i]);
  }
  Onnx__NodeProto *node = ge_emit(op, "Constant", (onnx_names_t){0});
  onnx_add_attribute(op->arena, node,
                     onnx_new_ints(op->arena, "value_ints", values.data, values.size));
  table->values = *node->output;
  return GED_OK;
}

bool ge_switches_gears(const Ge__Proto__OpDef *def) {
  return GE_ATTRIBUTE(def, "mbatch_dynamic_type") ||
         (def->n_output_desc && GE_ATTRIBUTE(*def->output_desc, "switch_pred_value"));
}

ged_status_t ge_translate_gear_switch(ge_op_t *op) {
  size_t count = op->def->n_output_desc;
  table_t table = {0};
  GED_TRY(count_gears(op, count));
  GED_TRY(take_selector(op, op->inputs.data[1].name, &table));
  GED_TRY(read_type_and_order(op, &table));
  GED_TRY(emit_pred_values(op, &table));
  shape_t *stated = GED_NEW(op->arena, shape_t, count);
  for (size_t gear = 0; gear < count; gear++) {
    stated[gear] = stated_shape(op->def->output_desc, count, gear);
    if (!stated[gear].rank)
      stated[gear] = listed_shape(op->def->output_desc[gear], "combined_dynamic_dims");
  }
  ge_input_t *input = input_of(op, op->inputs.data);
  if (input && !input->rank) input = NULL;
  if (input) GED_TRY(give_shapes(op, input, stated));
  const ge_gear_t *gears = emit_switch(op, &table, ge_read(op->inputs.data), input);
  for (size_t gear = 0; gear < count; gear++) {
    /* What is the same in every gear stays a constant or a variable. */
    ge_tensor_t output = input ? in_gear(op, input, &gears[gear]) : *op->inputs.data;
    output.alive = op->alive;
    GED_PUSH(op->arena, &op->outputs, output);
  }
  op->output_gears = gears;
  return GED_OK;
}

bool ge_merges_gears(const Ge__Proto__OpDef *def) {
  return strcmp(def->type, "Merge") == 0 && GE_ATTRIBUTE(def, "mbatch-inserted-node");
}

ged_status_t ge_translate_gear_merge(ge_op_t *op) {
  GED_TRY(ge_need_inputs(op, op->inputs.size));
  if (op->scope->arguments) return ged_invalid("only the root graph may have gears");
  char *merged = *emit_merge(op, ge_read_all(op->arena, &op->inputs, 0))->output;
  GED_PUSH(op->arena, &op->outputs, (ge_tensor_t){merged, .alive = op->alive});
  return GED_OK;
}

ged_status_t ge_translate_map_index(ge_op_t *op) {
  GED_TRY(ge_need_inputs(op, 2));
  Onnx__NodeProto *node = ge_emit_own(op, "ge.MapIndex", (onnx_names_t){0}, 1);
  ged_map_put(&op->scope->model->gears.map_indices, op->arena, *node->output, op);
  return GED_OK;
}

static const ge_op_t *map_index_of(const ge_op_t *op) {
  return ged_map_get(&op->scope->model->gears.map_indices, op->inputs.data->name);
}

bool ge_chooses_gears(const ge_op_t *op) {
  return GE_ATTRIBUTE(op->def, "_batch_num") && map_index_of(op);
}

/* The shape that each branch's Data states for each argument, by argument and then by gear. */
static shape_t *branch_shapes(const ge_op_t *op, size_t count) {
  shape_t *shapes = GED_NEW(op->arena, shape_t, op->inputs.size * count);
  for (size_t gear = 0; gear < count; gear++) {
    const Ge__Proto__GraphDef *branch =
        ged_map_get(&op->scope->model->graphs, op->def->subgraph_name[gear]);
    for (size_t i = 0; branch && i < branch->n_op; i++) {
      const Ge__Proto__OpDef *def = branch->op[i];
      const Ge__Proto__AttrDef *place = GE_ATTRIBUTE(def, "_parent_node_index");
      if (place && place->value_case == GE__PROTO__ATTR_DEF__VALUE_I &&
          (uint64_t)place->i < op->inputs.size)
        shapes[(size_t)place->i * count + gear] =
            stated_shape(def->output_desc, def->n_output_desc, 0);
    }
  }
  return shapes;
}

/* Gives each branch its arguments, through a SwitchN where they are inputs. */
static ged_status_t switch_arguments(ge_op_t *op, const table_t *table, ge_tensors_t *arguments,
                                     const ge_gear_t **out_gears) {
  size_t count = op->scope->model->gears.count;
  const shape_t *stated = branch_shapes(op, count);
  for (size_t i = 0; i < op->inputs.size; i++, stated += count) {
    ge_input_t *input = stated->rank ? input_of(op, &op->inputs.data[i]) : NULL;
    if (input) GED_TRY(give_shapes(op, input, stated));
    if (input) *out_gears = emit_switch(op, table, input->name, input);
    for (size_t gear = 0; gear < count; gear++)
      GED_PUSH(op->arena, &arguments[gear],
               input ? in_gear(op, input, &(*out_gears)[gear]) : op->inputs.data[i]);
  }
  return *out_gears ? GED_OK : ged_invalid("its branches state the shape of no input");
}

static ged_status_t read_case_table(ge_op_t *op, table_t *table) {
  const ge_op_t *index = map_index_of(op);
  const ge_inputs_t *inputs = &op->scope->model->inputs;
  int64_t count;
  GED_TRY(ge_integer(GE_ATTRIBUTE(op->def, "_batch_num"), "_batch_num", &count));
  if (count != (int64_t)op->def->n_subgraph_name)
    return ged_invalid("it has %zu branches, and its _batch_num is %" PRId64,
                       op->def->n_subgraph_name, count);
  GED_TRY(count_gears(op, (size_t)count));
  *table = (table_t){.values = index->inputs.data[1].name, .type = GED_GEARS_DIMS};
  GED_TRY(take_selector(op, index->inputs.data->name, table));
  GED_TRY(read_type_and_order(op, table));
  if (table->order.size) return GED_OK;
  for (size_t i = 0; i < inputs->size; i++)
    if (!inputs->data[i]->is_selector) GED_PUSH(op->arena, &table->order, inputs->data[i]);
  return GED_OK;
}

ged_status_t ge_translate_gear_case(ge_op_t *op) {
  ge_model_t *model = op->scope->model;
  table_t table;
  GED_TRY(read_case_table(op, &table));
  size_t count = model->gears.count;
  ge_tensors_t *arguments = GED_NEW(op->arena, ge_tensors_t, count),
               *results = GED_NEW(op->arena, ge_tensors_t, count);
  const ge_gear_t *gears = NULL;
  GED_TRY(switch_arguments(op, &table, arguments, &gears));
  for (size_t gear = 0; gear < count; gear++) {
    size_t first = ge_enter_gear(model, &gears[gear]);
    GED_TRY(ge_inline_subgraph(op, gear, ged_arena_printf(op->arena, "%zu", gear), &arguments[gear],
                               &model->nodes, &results[gear]));
    ge_leave_gear(model, first);
    if (results[gear].size != results->size)
      return ged_invalid("branch %zu has %zu results, and the first has %zu", gear,
                         results[gear].size, results->size);
  }
  for (size_t i = 0; i < results->size; i++) {
    onnx_names_t inputs = {0};
    for (size_t gear = 0; gear < count; gear++)
      GED_PUSH(op->arena, &inputs, ge_read(&results[gear].data[i]));
    GED_PUSH(op->arena, &op->outputs,
             (ge_tensor_t){*emit_merge(op, inputs)->output, .alive = op->alive});
  }
  return GED_OK;
}

size_t ge_enter_gear(ge_model_t *model, const ge_gear_t *gear) {
  model->gears.current = gear;
  return model->nodes.size;
}

void ge_leave_gear(ge_model_t *model, size_t first_node) {
  for (size_t i = first_node; model->gears.current && i < model->nodes.size; i++)
    if (!onnx_node_is(model->nodes.data[i], &ge_operators, "Merge"))
      onnx_add_attribute(model->arena, model->nodes.data[i],
                         onnx_new_string(model->arena, ONNX_AFTER, model->gears.current->pivot));
  model->gears.current = NULL;
}

char *ge_in_this_gear(ge_op_t *op, char *value, char *otherwise) {
  const ge_gears_t *gears = &op->scope->model->gears;
  if (!gears->current) return value;
  onnx_names_t inputs = {0};
  for (size_t gear = 0; gear < gears->count; gear++)
    GED_PUSH(op->arena, &inputs, gear == gears->current->index ? value : otherwise);
  return *emit_merge(op, inputs)->output;
}

/* Leaves open the axes on which an input's gears differ, and says whether there are any. */
static bool open_input(ge_model_t *model, ge_input_t *input) {
  bool varies = false;
  input->dims = ged_arena_copy(model->arena, input->gear_shapes, input->rank * sizeof(int64_t));
  for (size_t i = 0; i < model->gears.count * input->rank; i++) {
    if (input->gear_shapes[i] == input->gear_shapes[i % input->rank]) continue;
    input->dims[i % input->rank] = -1;
    varies = true;
  }
  return varies;
}

/* Gives a SwitchN the extents that each gear has for the open axes of the inputs in its order. */
static ged_status_t combine(ge_model_t *model, const struct ge_switch *gear_switch,
                            size_t varying) {
  GED_VEC(int64_t) extents = {0};
  size_t listed = 0;
  for (size_t gear = 0; gear < model->gears.count; gear++) {
    for (size_t i = 0; i < gear_switch->order.size; i++) {
      const ge_input_t *input = gear_switch->order.data[i];
      size_t before = extents.size;
      for (size_t axis = 0; input->gear_shapes && axis < input->rank; axis++)
        if (input->dims[axis] < 0)
          GED_PUSH(model->arena, &extents, input->gear_shapes[gear * input->rank + axis]);
      listed += gear == 0 && extents.size > before;
    }
  }
  if (listed != varying)
    return ged_invalid("node \"%s\": user_designate_shape_order must list each input that has "
                       "gears, once",
                       gear_switch->node->name);
  onnx_add_attribute(model->arena, gear_switch->node,
                     onnx_new_ints(model->arena, "combined", extents.data, extents.size));
  return ged_arena_check(model->arena);
}

ged_status_t ge_finish_gears(ge_model_t *model) {
  size_t varying = 0;
  for (size_t i = 0; i < model->inputs.size; i++)
    if (model->inputs.data[i]->gear_shapes) varying += open_input(model, model->inputs.data[i]);
  if (model->gears.count && !varying)
    return ged_invalid("its gears give no Data different shapes, so no run could tell them apart");
  for (size_t i = 0; i < model->gears.switches.size; i++)
    GED_TRY(combine(model, &model->gears.switches.data[i], varying));
  return GED_OK;
}
