/* Branches and loops. */
#include "core/import/onnx/loop.h"
#include "core/ir/subgraph.h"

static bool lower_branch(import_node_t *n, onnx_body_t *branch) {
  return import_ok(n) && import_check_count(n, "the branch's input list", branch->inputs.size, 0) &&
         import_check_count(n, "the branch's output list", branch->outputs.size, n->output_count) &&
         onnx_lower_nested(n, branch);
}

static void inline_branch(import_node_t *n, onnx_body_t *branch) {
  if (!lower_branch(n, branch)) return;
  for (size_t i = 0; i < n->output_count; i++)
    onnx_set_item(n, i, onnx_symbol_item(n->importer, branch->outputs.data[i]));
}

/* All branches take the same arguments. */
static void share_arguments(import_node_t *n, import_scope_t *scope, const import_scope_t *other) {
  for (size_t i = 0; i < other->arguments.size; i++)
    import_scope_capture(scope, n->b, other->arguments.data[i]);
}

/* Builds a branch in the current scope. A lenient import gets its fault back instead. */
static ged_status_t try_branch(import_node_t *n, onnx_body_t *branch) {
  if (!import_ok(n)) return GED_OK;
  lower_branch(n, branch);
  for (size_t i = 0; i < n->output_count && import_ok(n); i++) onnx_emit_body_output(n, branch, i);
  ged_emit_pending(n->b);
  if (ged_status_code(n->b->status) != GED_INVALID_ARGUMENT) return GED_OK;
  n->importer->may_retry = true;
  return n->importer->lenient ? ged_builder_finish(n->b) : GED_OK;
}

/* A branch need not fit inputs that are meant for the other, as in a decoder with and without a
 * cache. So its fault is left to the run that takes it. */
static void rule_out(import_node_t *n, ged_value_t *index, bool second, const char *name,
                     ged_status_t fault) {
  const char *reason = ged_arena_printf(n->importer->scratch, "its %s cannot run: %s", name,
                                        ged_status_message(fault));
  ged_dim_t takes_first = dim_equal(n, import_dim(n, index, IMPORT_SIGNED, 0), 0);
  if (!need_false(n, second ? dim_sub(n, 1, takes_first) : takes_first, reason))
    import_fail(n, "%s", reason);
}

static void emit_case(import_node_t *n, ged_value_t *index, import_scope_t *const *scopes,
                      size_t count) {
  const import_scope_t *last = scopes[count - 1];
  ged_graph_t *graphs[ONNX_MAX_ATTRIBUTES];
  for (size_t i = 0; i < count; i++) {
    share_arguments(n, scopes[i], last);
    graphs[i] = scopes[i]->graph;
  }
  ged_node_t *node =
      ged_emit_case(n->b, index, last->arguments.data, last->arguments.size, graphs, count);
  for (size_t i = 0; node && i < n->output_count; i++) onnx_set(n, i, &node->outputs[i]);
}

static void keep_branches(import_node_t *n, ged_value_t *index, const char *const *names,
                          size_t count) {
  import_scope_t *outer = n->importer->scope, *scopes[ONNX_MAX_ATTRIBUTES] = {0};
  ged_status_t fault = GED_OK; /* The first. */
  size_t faulty = 0, fault_count = 0;
  for (size_t taken = 0; taken < count; taken++) {
    import_build_in(n, scopes[taken] = import_scope_create(outer));
    if (taken) share_arguments(n, scopes[taken], scopes[taken - 1]);
    ged_status_t status = try_branch(n, onnx_subgraph(n, names[taken]));
    if (status && fault_count++ == 0)
      fault = status, faulty = taken;
    else
      ged_status_free(status);
    import_build_in(n, outer);
  }
  if (!fault) {
    emit_case(n, index, scopes, count);
  } else if (count != 2 || fault_count == 2) {
    import_fail(n, "%s", ged_status_message(fault));
  } else {
    rule_out(n, index, faulty, names[faulty], fault);
    inline_branch(n, onnx_subgraph(n, names[!faulty]));
  }
  ged_status_free(fault);
}

void onnx_lower_branches(import_node_t *n, ged_value_t *index, const char *const *names,
                         size_t count) {
  for (size_t i = 0; i < count; i++) onnx_subgraph(n, names[i]);
  if (import_needs_run(n, index)) {
    keep_branches(n, index, names, count);
    return;
  }
  uint64_t taken = (uint64_t)import_known_int(n, index, 0);
  inline_branch(n, onnx_subgraph(n, names[taken < count ? taken : count - 1]));
}

static ged_value_t *lower_if(import_node_t *n) {
  ged_value_t *index = cast(n, cast(n, emit_as_scalar(n, onnx_tensor(n, 0)), GED_BOOL), GED_I32);
  onnx_lower_branches(n, index, (const char *[]){"else_branch", "then_branch"}, 2);
  return NULL;
}

static ged_value_t *lower_loop(import_node_t *n) {
  onnx_body_loop_t loop = {onnx_subgraph(n, "body"), 2, 1,
                           n->input_count > 2 ? n->input_count - 2 : 0};
  ged_value_t *trips = onnx_optional_tensor(n, 0), *condition = onnx_optional_tensor(n, 1);
  if (trips) loop.trips = cast(n, emit_as_scalar(n, trips), GED_I64);
  loop.condition = condition ? condition : ged_emit_scalar(n->b, GED_BOOL, true);
  if (!onnx_lower_loop(n, &loop)) return NULL;
  for (size_t i = 0; i < loop.collected_count; i++)
    onnx_set(n, loop.carried_count + i, loop.collected[i]);
  return NULL;
}

static int64_t entry(import_ints_t list, size_t index) {
  return index < list.count ? list.data[index] : 0;
}

/* A scanned input with its steps along axis 0, in the order in which they are taken. */
static ged_value_t *scanned(import_node_t *n, size_t first, size_t index) {
  ged_value_t *x = onnx_tensor(n, first + index);
  int axis = import_axis(n, entry(onnx_ints(n, "scan_input_axes"), index), rank_of(x));
  x = emit_move_axis(n, x, axis, 0);
  return entry(onnx_ints(n, "scan_input_directions"), index) ? emit_reverse(n, x, 0) : x;
}

static ged_value_t *lower_scan(import_node_t *n) {
  int64_t count = onnx_int(n, "num_scan_inputs", 0);
  if (!import_check_range(n, "num_scan_inputs", count, 1, (int64_t)n->input_count)) return NULL;
  onnx_body_loop_t loop = {onnx_subgraph(n, "body"), 0, 0, n->input_count - (size_t)count};
  loop.scanned = GED_NEW(n->importer->scratch, ged_value_t *, count);
  loop.scanned_count = (size_t)count;
  for (size_t i = 0; i < loop.scanned_count; i++) {
    loop.scanned[i] = scanned(n, loop.carried_count, i);
    if (!need_equal(n, extent(loop.scanned[i], 0), extent(*loop.scanned, 0)))
      return import_fail(n, "the scanned inputs differ in length");
  }
  loop.trips = emit_dim_value(n, extent(*loop.scanned, 0), GED_I64);
  import_ints_t axes = onnx_ints(n, "scan_output_axes");
  import_ints_t backwards = onnx_ints(n, "scan_output_directions");
  if (!onnx_lower_loop(n, &loop)) return NULL;
  for (size_t i = 0; i < loop.collected_count; i++) {
    ged_value_t *all = loop.collected[i];
    if (entry(backwards, i)) all = emit_reverse(n, all, 0);
    int axis = import_axis(n, entry(axes, i), rank_of(all));
    onnx_set(n, loop.carried_count + i, emit_move_axis(n, all, 0, axis));
  }
  return NULL;
}

enum { FLAGS = ONNX_TAKES_ITEMS | ONNX_OPEN_SHAPES };

const onnx_operator_t onnx_control_ops[] = {
    {"If", lower_if, 1, 1, 1, FLAGS, ONNX_INPUT(0)},
    {"Loop", lower_loop, 1, 0, ONNX_VARIADIC, FLAGS, ONNX_INPUT(0) | ONNX_INPUT(1)},
    {"Scan", lower_scan, 9, 1, ONNX_VARIADIC, FLAGS},
    {0},
};
