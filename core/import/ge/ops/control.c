/* The operators that translating control flow makes. */
#include "core/import/ge/ops/ops.h"
#include "core/import/onnx/loop.h"
#include "core/ir/subgraph.h"

/* The most elements of a result of When that is computed at compile time, as axes must be. */
enum { MAX_FOLDED = 1024 };

static ged_value_t *lower_scalar(import_node_t *n) {
  return cast(n, emit_as_scalar(n, n->in[0]), onnx_dtype(n, "to", GED_BOOL));
}

/* Of some conditions; one that is left out holds. */
static ged_value_t *lower_first_alive(import_node_t *n) {
  ged_value_t *first = NULL;
  for (size_t i = n->input_count; i-- > 0;) {
    ged_value_t *alive = onnx_optional_tensor(n, i),
                *index = ged_emit_scalar(n->b, GED_I32, (double)i);
    first = alive && first ? where(n, alive, index, first) : index;
  }
  return first;
}

static ged_value_t *lower_case(import_node_t *n) {
  const Onnx__NodeProto *proto = n->vertex->proto;
  const char **branches = GED_NEW(n->importer->scratch, const char *, proto->n_attribute);
  size_t count = 0;
  for (size_t i = 0; i < proto->n_attribute; i++)
    if (proto->attribute[i]->g) branches[count++] = proto->attribute[i]->name;
  if (import_check_range(n, "the number of branches", (int64_t)count, 1, ONNX_MAX_ATTRIBUTES))
    onnx_lower_branches(n, emit_as_scalar(n, onnx_tensor(n, 0)), branches, count);
  return NULL;
}

/* What stands for a dead tensor: zeros, with the extents that are valid on either side. */
static ged_value_t *placeholder(import_node_t *n, ged_type_t type, const ged_graph_t *body) {
  for (int axis = 0; axis < type.rank; axis++) {
    const ged_dim_entry_t *open = ged_dim_entry(dim_table(n), type.dims[axis]);
    if (open && (open->kind != GED_DIM_SYMBOL || open->symbols > body->first_symbol))
      type.dims[axis] = 0;
  }
  return emit_full(n, &type, 0);
}

/* Lowers a When's body into `live`, and returns its results. All but constants are outputs. */
static ged_value_t **build_live_side(import_node_t *n, onnx_body_t *body, import_scope_t *live) {
  ged_value_t **results = GED_NEW(n->importer->scratch, ged_value_t *, n->output_count);
  import_build_in(n, live);
  onnx_lower_nested(n, body);
  for (size_t i = 0; i < n->output_count && import_ok(n); i++) {
    results[i] = onnx_body_tensor(n, body, i);
    if (elements(results[i]) <= MAX_FOLDED) import_try_fold(n, results[i]);
    if (results[i] && !results[i]->data) onnx_emit_body_output(n, body, i);
  }
  import_build_in(n, live->outer);
  return results;
}

/* Returns the first result of a Case that runs `live` if `index` is 1, and else gives zeros. */
static ged_value_t *emit_both_sides(import_node_t *n, ged_value_t *index, import_scope_t *live,
                                    ged_value_t *const *results) {
  import_scope_t *dead = import_scope_create(live->outer);
  import_build_in(n, dead);
  for (size_t i = 0; i < live->arguments.size; i++)
    import_scope_capture(dead, n->b, live->arguments.data[i]);
  for (size_t i = 0; i < n->output_count; i++)
    if (!results[i]->data)
      ged_emit_output(n->b, n->b->origin, placeholder(n, results[i]->type, live->graph));
  import_build_in(n, live->outer);
  ged_node_t *node = ged_emit_case(n->b, index, live->arguments.data, live->arguments.size,
                                   (ged_graph_t *[]){dead->graph, live->graph}, 2);
  return node ? node->outputs : NULL;
}

/* Runs its body only if its input is true. Otherwise the results are dead, and nothing that counts
 * reads their values. */
static ged_value_t *lower_when(import_node_t *n) {
  onnx_body_t *body = onnx_subgraph(n, "body");
  ged_value_t *index = cast(n, cast(n, emit_as_scalar(n, onnx_tensor(n, 0)), GED_BOOL), GED_I32);
  bool known = !import_needs_run(n, index);
  if (!import_ok(n) || !import_check_count(n, "the body's input list", body->inputs.size, 0) ||
      !import_check_count(n, "the body's output list", body->outputs.size, n->output_count))
    return NULL;
  if (known && import_known_int(n, index, 0)) {
    onnx_lower_branches(n, index, (const char *[]){"body"}, 1);
    return NULL;
  }
  import_scope_t *live = import_scope_create(n->importer->scope);
  ged_value_t **results = build_live_side(n, body, live), *next = NULL;
  if (import_ok(n) && !known && live->graph->output_count)
    next = emit_both_sides(n, index, live, results);
  for (size_t i = 0; i < n->output_count && import_ok(n); i++) {
    const ged_value_t *result = results[i];
    if (result->data)
      onnx_set(n, i, ged_emit_const(n->b, &result->type, result->data));
    else
      onnx_set(n, i, next ? next++ : placeholder(n, result->type, live->graph));
  }
  return NULL;
}

/* (x, whether it is alive): x, in a run that fails if it is dead. */
static ged_value_t *lower_alive(import_node_t *n) {
  const char *reason = "it is returned, but lies on the dead side of a Switch";
  ged_dim_t dead = dim_equal(n, import_dim(n, n->in[1], IMPORT_UNSIGNED, 1), 0);
  return need_false(n, dead, reason) ? n->in[0] : import_fail(n, "%s", reason);
}

const onnx_operator_t ge_control_ops[] = {
    {"Alive", lower_alive, 0, 2, 2, GE_OPEN, ONNX_INPUT(1)},
    {"Case", lower_case, 0, 1, 1, GE_OPEN | ONNX_TAKES_ITEMS, ONNX_INPUT(0)},
    {"FirstAlive", lower_first_alive, 0, 0, ONNX_VARIADIC, GE_OPEN},
    {"Scalar", lower_scalar, 0, 1, 1, GE_OPEN},
    {"When", lower_when, 0, 1, 1, GE_OPEN | ONNX_TAKES_ITEMS, ONNX_INPUT(0)},
    {0},
};
