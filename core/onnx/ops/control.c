/* Branches and loops. */
#include "core/onnx/loop.h"
#include "core/subgraph.h"

static bool lower_branch(onnx_node_t *n, onnx_body_t *branch) {
  return onnx_ok(n) && onnx_check_count(n, "the branch's input list", branch->inputs.size, 0) &&
         onnx_check_count(n, "the branch's output list", branch->outputs.size, n->output_count) &&
         onnx_lower_nested(n, branch);
}

static void inline_branch(onnx_node_t *n, onnx_body_t *branch) {
  if (!lower_branch(n, branch)) return;
  for (size_t i = 0; i < n->output_count; i++)
    onnx_set_item(n, i, onnx_symbol_item(n->importer, branch->outputs.data[i]));
}

/* Both branches take the same arguments. */
static void share_arguments(onnx_node_t *n, onnx_scope_t *scope, const onnx_scope_t *other) {
  for (size_t i = 0; i < other->arguments.size; i++)
    onnx_scope_capture(scope, n->b, other->arguments.data[i]);
}

/* Builds a branch in the current scope. A lenient import gets its fault back instead. */
static ged_status_t try_branch(onnx_node_t *n, onnx_body_t *branch) {
  if (!onnx_ok(n)) return GED_OK;
  lower_branch(n, branch);
  for (size_t i = 0; i < n->output_count && onnx_ok(n); i++) onnx_emit_body_output(n, branch, i);
  ged_emit_pending(n->b);
  if (ged_status_code(n->b->status) != GED_INVALID_ARGUMENT) return GED_OK;
  n->importer->may_retry = true;
  return n->importer->lenient ? ged_builder_finish(n->b) : GED_OK;
}

/* A branch need not fit inputs that are meant for the other, as in a decoder with and without a
 * cache. So its fault is left to the run that takes it. */
static void rule_out(onnx_node_t *n, ged_value_t *index, int branch, ged_status_t fault) {
  const char *reason = ged_arena_printf(n->importer->scratch, "its %s_branch cannot run: %s",
                                        branch ? "then" : "else", ged_status_message(fault));
  if (!need_false(n, dim_equal(n, onnx_dim(n, index, ONNX_UNSIGNED, 0), branch), reason))
    onnx_fail(n, "%s", reason);
}

static void emit_case(onnx_node_t *n, ged_value_t *index, onnx_scope_t *const *scopes) {
  share_arguments(n, scopes[0], scopes[1]);
  ged_node_t *node =
      ged_emit_case(n->b, index, scopes[0]->arguments.data, scopes[0]->arguments.size,
                    (ged_graph_t *[]){scopes[0]->graph, scopes[1]->graph}, 2);
  for (size_t i = 0; node && i < n->output_count; i++) onnx_set(n, i, &node->outputs[i]);
}

static void keep_branches(onnx_node_t *n, ged_value_t *condition, onnx_body_t *const *branches) {
  onnx_scope_t *outer = n->importer->scope, *scopes[2];
  ged_value_t *index = cast(n, cast(n, onnx_as_scalar(n, condition), GED_BOOL), GED_I32);
  ged_status_t faults[2];
  for (int taken = 0; taken < 2; taken++) {
    onnx_build_in(n, scopes[taken] = onnx_scope_create(outer));
    share_arguments(n, scopes[taken], *scopes);
    faults[taken] = try_branch(n, branches[taken]);
    onnx_build_in(n, outer);
  }
  int faulty = faults[0] == GED_OK;
  if (!faults[faulty]) {
    emit_case(n, index, scopes);
  } else if (faults[!faulty]) {
    onnx_fail(n, "%s", ged_status_message(faults[faulty]));
  } else {
    rule_out(n, index, faulty, faults[faulty]);
    inline_branch(n, branches[!faulty]);
  }
  ged_status_free(faults[0]);
  ged_status_free(faults[1]);
}

static ged_value_t *lower_if(onnx_node_t *n) {
  onnx_body_t *then = onnx_subgraph(n, "then_branch"), *otherwise = onnx_subgraph(n, "else_branch");
  ged_value_t *condition = onnx_tensor(n, 0);
  if (onnx_needs_run(n, condition))
    keep_branches(n, condition, (onnx_body_t *[]){otherwise, then});
  else
    inline_branch(n, onnx_known_int(n, condition, false) ? then : otherwise);
  return NULL;
}

static ged_value_t *lower_loop(onnx_node_t *n) {
  onnx_body_loop_t loop = {onnx_subgraph(n, "body"), 2, 1,
                           n->input_count > 2 ? n->input_count - 2 : 0};
  ged_value_t *trips = onnx_optional_tensor(n, 0), *condition = onnx_optional_tensor(n, 1);
  if (trips) loop.trips = cast(n, onnx_as_scalar(n, trips), GED_I64);
  loop.condition = condition ? condition : ged_emit_scalar(n->b, GED_BOOL, true);
  if (!onnx_lower_loop(n, &loop)) return NULL;
  for (size_t i = 0; i < loop.collected_count; i++)
    onnx_set(n, loop.carried_count + i, loop.collected[i]);
  return NULL;
}

static int64_t entry(onnx_ints_t list, size_t index) {
  return index < list.count ? list.data[index] : 0;
}

/* A scanned input with its steps along axis 0, in the order in which they are taken. */
static ged_value_t *scanned(onnx_node_t *n, size_t first, size_t index) {
  ged_value_t *x = onnx_tensor(n, first + index);
  int axis = onnx_axis(n, entry(onnx_ints(n, "scan_input_axes"), index), rank_of(x));
  x = onnx_move_axis(n, x, axis, 0);
  return entry(onnx_ints(n, "scan_input_directions"), index) ? onnx_reverse(n, x, 0) : x;
}

static ged_value_t *lower_scan(onnx_node_t *n) {
  int64_t count = onnx_int(n, "num_scan_inputs", 0);
  if (!onnx_check_range(n, "num_scan_inputs", count, 1, (int64_t)n->input_count)) return NULL;
  onnx_body_loop_t loop = {onnx_subgraph(n, "body"), 0, 0, n->input_count - (size_t)count};
  loop.scanned = GED_NEW(n->importer->scratch, ged_value_t *, count);
  loop.scanned_count = (size_t)count;
  for (size_t i = 0; i < loop.scanned_count; i++) {
    loop.scanned[i] = scanned(n, loop.carried_count, i);
    if (!need_equal(n, extent(loop.scanned[i], 0), extent(*loop.scanned, 0)))
      return onnx_fail(n, "the scanned inputs differ in length");
  }
  loop.trips = onnx_dim_value(n, extent(*loop.scanned, 0), GED_I64);
  onnx_ints_t axes = onnx_ints(n, "scan_output_axes");
  onnx_ints_t backwards = onnx_ints(n, "scan_output_directions");
  if (!onnx_lower_loop(n, &loop)) return NULL;
  for (size_t i = 0; i < loop.collected_count; i++) {
    ged_value_t *all = loop.collected[i];
    if (entry(backwards, i)) all = onnx_reverse(n, all, 0);
    int axis = onnx_axis(n, entry(axes, i), rank_of(all));
    onnx_set(n, loop.carried_count + i, onnx_move_axis(n, all, 0, axis));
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
