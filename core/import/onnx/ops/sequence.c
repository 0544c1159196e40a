/* Sequences and optionals. They exist only while importing: their operators emit no work. */
#include <inttypes.h>

#include "core/import/onnx/node.h"

static void append(import_node_t *n, onnx_item_t *item, ged_value_t *value) {
  GED_PUSH(n->importer->scratch, item->sequence, value);
  item->length++;
}

static ged_value_t *give(import_node_t *n, onnx_item_t item) {
  onnx_set_item(n, 0, item);
  return NULL;
}

static onnx_item_t listed_item(import_node_t *n, size_t index) {
  onnx_item_t item = onnx_item(n, index);
  if (item.stack)
    import_unsupported(n, "only a run can tell the length of \"%s\"",
                       n->vertex->inputs[index]->name);
  return item;
}

static onnx_item_t sequence_input(import_node_t *n) {
  onnx_item_t item = listed_item(n, 0);
  if (item.sequence) return item;
  import_fail(n, "input 0 must be a sequence");
  return onnx_empty_sequence(n);
}

/* The position in an input, from 0 to `last`, which is also the default. */
static size_t position(import_node_t *n, size_t input, size_t length, int64_t last) {
  int64_t index = import_known_int(n, onnx_optional_tensor(n, input), last);
  if (index < -(int64_t)length || index > last)
    import_fail(n, "position %" PRId64 " is out of range for a sequence of %zu", index, length);
  return import_ok(n) ? (size_t)(index < 0 ? index + (int64_t)length : index) : 0;
}

/* A copy of a sequence, with `inserted` before the element `at`, or without that element. */
static onnx_item_t edited(import_node_t *n, onnx_item_t old, size_t at, ged_value_t *inserted) {
  onnx_item_t item = onnx_empty_sequence(n);
  if (!import_unroll(n, (int64_t)old.length / 64)) return item;
  for (size_t i = 0; i <= old.length; i++) {
    if (i == at && inserted) append(n, &item, inserted);
    if (i < old.length && (i != at || inserted)) append(n, &item, old.sequence->data[i]);
  }
  return item;
}

static ged_value_t *lower_empty(import_node_t *n) {
  onnx_ignore(n, "dtype");
  return give(n, onnx_empty_sequence(n));
}

static ged_value_t *lower_construct(import_node_t *n) {
  onnx_item_t item = onnx_empty_sequence(n);
  for (size_t i = 0; i < n->input_count; i++) append(n, &item, onnx_tensor(n, i));
  return give(n, item);
}

static ged_value_t *lower_insert(import_node_t *n) {
  onnx_item_t item = sequence_input(n);
  ged_value_t *value = onnx_tensor(n, 1);
  size_t at = position(n, 2, item.length, (int64_t)item.length);
  if (at != item.length || at != item.sequence->size) return give(n, edited(n, item, at, value));
  append(n, &item, value); /* In place, so that a loop of appends is linear. */
  return give(n, item);
}

static ged_value_t *lower_erase(import_node_t *n) {
  onnx_item_t item = sequence_input(n);
  return give(n, edited(n, item, position(n, 1, item.length, (int64_t)item.length - 1), NULL));
}

static ged_value_t *lower_at(import_node_t *n) {
  ged_value_t *stack = onnx_item(n, 0).stack;
  if (stack) return emit_gather(n, stack, emit_as_scalar(n, onnx_tensor(n, 1)), 0);
  onnx_item_t item = sequence_input(n);
  size_t at = position(n, 1, item.length, (int64_t)item.length - 1);
  return import_ok(n) ? item.sequence->data[at] : NULL;
}

static ged_value_t *lower_length(import_node_t *n) {
  const ged_value_t *stack = onnx_item(n, 0).stack;
  if (stack) return emit_dim_value(n, extent(stack, 0), GED_I64);
  return ged_emit_scalar(n->b, GED_I64, (double)sequence_input(n).length);
}

static ged_value_t *lower_split(import_node_t *n) {
  ged_value_t *x = n->in[0];
  int axis = import_axis(n, onnx_int(n, "axis", 0), rank_of(x));
  import_dims_t sizes = import_dims(n, n->in[1], IMPORT_UNSIGNED);
  bool drop_axis = !onnx_flag(n, "keepdims", true) && !sizes.given, listed = rank_of(n->in[1]) > 0;
  ged_dim_t size = extent(x, axis), chunk = sizes.given && !listed ? sizes.data[0] : 1, start = 0;
  if (!import_check_dim(n, "split", chunk, 1, GED_DIM_LIMIT)) return NULL;
  ged_dim_t length = listed ? (ged_dim_t)sizes.count : dim_ceil_div(n, size, chunk);
  if (!import_check_fixed(n, "the sequence's length", length)) return NULL;
  onnx_item_t item = onnx_empty_sequence(n);
  while (item.length < (size_t)length && import_unroll(n, 1)) {
    ged_dim_t left = dim_sub(n, size, start);
    ged_dim_t count = listed ? sizes.data[item.length] : dim_min(n, chunk, left);
    if (!import_check_dim(n, "a part of split", count, 0, left)) return NULL;
    append(n, &item,
           drop_axis ? emit_pick(n, x, axis, start) : emit_slice(n, x, axis, start, 1, count));
    start = dim_add(n, start, count);
  }
  if (need_equal(n, start, size)) return give(n, item);
  return import_fail(n, "split %s does not add up to extent %s", import_dims_text(n, sizes),
                     DIM_TEXT(n, size));
}

static ged_value_t *concat_stack(import_node_t *n, ged_value_t *stack) {
  if (!need_at_most(n, 1, extent(stack, 0), "the sequence is empty"))
    return import_fail(n, "the sequence is empty");
  bool merges = !onnx_flag(n, "new_axis", false);
  int axis = import_axis(n, onnx_int(n, "axis", 0), rank_of(stack) - merges);
  ged_value_t *moved = emit_move_axis(n, stack, 0, axis);
  if (!merges || !import_ok(n)) return moved;
  ged_type_t shape = moved->type;
  shape.dims[axis] = dim_span(n, moved, axis, axis + 2);
  shape.rank--;
  for (int i = axis + 1; i < shape.rank; i++) shape.dims[i] = shape.dims[i + 1];
  return reshape_as(n, moved, &shape);
}

static ged_value_t *lower_concat(import_node_t *n) {
  if (!onnx_require(n, "axis")) return NULL;
  if (onnx_item(n, 0).stack) return concat_stack(n, onnx_item(n, 0).stack);
  onnx_item_t item = sequence_input(n);
  if (item.length == 0) return import_fail(n, "the sequence is empty");
  if (!import_unroll(n, (int64_t)item.length)) return NULL;
  ged_value_t **parts = item.sequence->data;
  bool stack = onnx_flag(n, "new_axis", false);
  int axis = import_axis(n, onnx_int(n, "axis", 0), rank_of(*parts) + stack);
  return stack ? emit_stack(n, parts, item.length, axis) : emit_concat(n, parts, item.length, axis);
}

static ged_value_t *lower_map(import_node_t *n) {
  onnx_body_t *body = onnx_subgraph(n, "body");
  size_t length = sequence_input(n).length;
  if (!body || !import_check_count(n, "the body's input list", body->inputs.size, n->input_count) ||
      !import_check_count(n, "the body's output list", body->outputs.size, n->output_count))
    return NULL;
  onnx_item_t *results = GED_NEW(n->importer->scratch, onnx_item_t, n->output_count);
  for (size_t i = 0; i < n->output_count; i++) results[i] = onnx_empty_sequence(n);
  for (size_t at = 0; at < length; at++) {
    for (size_t i = 0; i < n->input_count; i++) {
      onnx_item_t item = listed_item(n, i);
      if (item.sequence && !import_check_count(n, "a sequence", item.length, length)) return NULL;
      body->inputs.data[i]->item = item.sequence ? (onnx_item_t){item.sequence->data[at]} : item;
    }
    if (!onnx_lower_nested(n, body)) return NULL;
    for (size_t i = 0; i < n->output_count; i++)
      append(n, &results[i], onnx_body_tensor(n, body, i));
  }
  for (size_t i = 0; i < n->output_count; i++) onnx_set_item(n, i, results[i]);
  return NULL;
}

static ged_value_t *lower_identity(import_node_t *n) {
  return n->vertex->inputs[0] ? give(n, onnx_item(n, 0)) : onnx_tensor(n, 0);
}

/* An optional is its content, or an item that holds nothing. */
static ged_value_t *lower_optional(import_node_t *n) {
  onnx_ignore(n, "type");
  return give(n, onnx_item(n, 0));
}

static bool has_element(import_node_t *n) {
  onnx_item_t item = onnx_item(n, 0);
  return item.tensor || item.sequence;
}

static ged_value_t *lower_has_element(import_node_t *n) {
  return ged_emit_scalar(n->b, GED_BOOL, has_element(n));
}

static ged_value_t *lower_get_element(import_node_t *n) {
  return has_element(n) ? give(n, onnx_item(n, 0)) : import_fail(n, "the optional is empty");
}

const onnx_operator_t onnx_sequence_ops[] = {
    {"ConcatFromSequence", lower_concat, 11, 1, 1, ONNX_TAKES_ITEMS | ONNX_OPEN_SHAPES},
    {"Identity", lower_identity, 1, 1, 1, ONNX_TAKES_ITEMS | ONNX_OPEN_SHAPES},
    {"Optional", lower_optional, 15, 0, 1, ONNX_TAKES_ITEMS | ONNX_OPEN_SHAPES},
    {"OptionalGetElement", lower_get_element, 15, 1, 1, ONNX_TAKES_ITEMS | ONNX_OPEN_SHAPES},
    {"OptionalHasElement", lower_has_element, 15, 0, 1,
     ONNX_TAKES_ITEMS | ONNX_LAST_IS_TYPE | ONNX_OPEN_SHAPES},
    {"SequenceAt", lower_at, 11, 2, 2, ONNX_TAKES_ITEMS | ONNX_OPEN_SHAPES, ONNX_INPUT(1)},
    {"SequenceConstruct", lower_construct, 11, 1, ONNX_VARIADIC, ONNX_OPEN_SHAPES},
    {"SequenceEmpty", lower_empty, 11, 0, 0, ONNX_OPEN_SHAPES},
    {"SequenceErase", lower_erase, 11, 1, 2, ONNX_TAKES_ITEMS | ONNX_OPEN_SHAPES, ONNX_INPUT(1)},
    {"SequenceInsert", lower_insert, 11, 2, 3, ONNX_TAKES_ITEMS | ONNX_OPEN_SHAPES, ONNX_INPUT(2)},
    {"SequenceLength", lower_length, 11, 1, 1,
     ONNX_TAKES_ITEMS | ONNX_LAST_IS_TYPE | ONNX_OPEN_SHAPES},
    {"SequenceMap", lower_map, 17, 1, ONNX_VARIADIC, ONNX_TAKES_ITEMS | ONNX_OPEN_SHAPES},
    {"SplitToSequence", lower_split, 11, 1, 2, ONNX_OPEN_SHAPES, ONNX_INPUT(1)},
    {0},
};
