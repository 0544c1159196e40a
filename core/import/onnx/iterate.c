#include "core/import/onnx/iterate.h"

#include "core/ir/subgraph.h"

/* About how many nodes a step takes. */
enum { STEP_COST = 16 };

static void unroll(import_node_t *n, int64_t trips, onnx_iteration_fn *step, onnx_loop_t *loop) {
  if (!import_unroll(n, ged_dim_mul(NULL, trips, STEP_COST))) return;
  ged_value_t **collected = GED_NEW(n->importer->scratch, ged_value_t *, trips);
  for (int64_t i = 0; i < trips && import_ok(n); i++) {
    int64_t index = loop->backwards ? trips - 1 - i : i;
    step(n, loop, emit_dim_value(n, index, GED_I64));
    collected[index] = loop->collected;
  }
  if (loop->collected) loop->collected = emit_stack(n, collected, (size_t)trips, 0);
}

static ged_value_t *has_next(import_node_t *n, const onnx_loop_t *loop, ged_value_t *done,
                             ged_dim_t trips) {
  ged_value_t *short_of = less(n, done, emit_dim_value(n, trips, GED_I64));
  return loop->goes_on ? binary(n, GED_OP_AND, short_of, loop->goes_on) : short_of;
}

/* The body's first argument counts the steps done. Returns how many arguments it carries. */
static size_t build_body(import_node_t *n, ged_dim_t trips, onnx_iteration_fn *step,
                         onnx_loop_t *loop, ged_value_t *zero) {
  const char *name = n->b->origin;
  import_scope_t *scope = n->importer->scope;
  ged_value_t *done = import_scope_input(scope, n->b, zero, &zero->type);
  for (ged_value_t **value = loop->carried; value < loop->carried + ONNX_LOOP_VALUES; value++)
    if (*value) *value = import_scope_input(scope, n->b, *value, &(*value)->type);
  size_t carried = scope->arguments.size;
  for (int i = 0; i < ONNX_LOOP_VALUES; i++) loop->fixed[i] = import_bring(n, loop->fixed[i]);
  const onnx_loop_t given = *loop;
  step(n, loop,
       loop->backwards ? sub(n, emit_dim_value(n, dim_sub(n, trips, 1), GED_I64), done) : done);
  done = with(n, GED_OP_ADD, done, 1);
  ged_emit_output(n->b, name, has_next(n, loop, done, trips));
  ged_emit_output(n->b, name, done);
  for (int i = 0; i < ONNX_LOOP_VALUES; i++)
    if (given.carried[i])
      ged_emit_output(n->b, name, reshape_as(n, loop->carried[i], &given.carried[i]->type));
  if (loop->collected) ged_emit_output(n->b, name, loop->collected);
  return carried;
}

static void roll(import_node_t *n, ged_dim_t trips, onnx_iteration_fn *step, onnx_loop_t *loop) {
  ged_value_t *zero = emit_dim_value(n, 0, GED_I64), *starts = has_next(n, loop, zero, trips);
  if (!import_ok(n)) return;
  import_scope_t *body = import_scope_create(n->importer->scope);
  onnx_loop_t within = *loop;
  import_build_in(n, body);
  size_t carried = build_body(n, trips, step, &within, zero);
  import_build_in(n, body->outer);
  ged_node_t *node = ged_emit_while(n->b, starts, body->arguments.data, body->arguments.size,
                                    carried, body->graph);
  if (!node) return;
  ged_value_t *result = node->outputs + 1;
  for (int i = 0; i < ONNX_LOOP_VALUES; i++)
    if (loop->carried[i]) loop->carried[i] = result++;
  if (!within.collected) return;
  ged_type_t all = result->type;
  if (!loop->goes_on) all.dims[0] = trips;
  result = reshape_as(n, result, &all);
  loop->collected = loop->backwards ? emit_reverse(n, result, 0) : result;
}

void onnx_iterate(import_node_t *n, ged_dim_t trips, onnx_iteration_fn *step, onnx_loop_t *loop) {
  if (!import_ok(n)) return;
  (trips > 0 && !loop->goes_on ? unroll : roll)(n, trips, step, loop);
}
