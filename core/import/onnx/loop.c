#include "core/import/onnx/loop.h"

#include "core/ir/subgraph.h"

/* In unrolled steps. A body is built again when extents change, and so are the loops within it. */
enum { SUBGRAPH_COST = 256 };

static onnx_item_t *body_input(const onnx_body_loop_t *loop, size_t index) {
  return &loop->body->inputs.data[index]->item;
}

static ged_value_t *truth(import_node_t *n, bool value) {
  return ged_emit_scalar(n->b, GED_BOOL, value);
}

/* Lowers the body, whose carried inputs are set. `trip` is an i64 scalar. */
static bool lower_iteration(import_node_t *n, const onnx_body_loop_t *loop, ged_value_t *trip) {
  if (loop->condition) {
    *body_input(loop, 0) = (onnx_item_t){trip};
    *body_input(loop, 1) = (onnx_item_t){reshape_as(n, truth(n, true), &loop->condition->type)};
  }
  for (size_t i = 0; i < loop->scanned_count; i++)
    *body_input(loop, loop->carried_count + i) =
        (onnx_item_t){emit_gather(n, import_bring(n, loop->scanned[i]), trip, 0)};
  return onnx_lower_nested(n, loop->body);
}

static ged_value_t *goes_on(import_node_t *n, const onnx_body_loop_t *loop) {
  return loop->condition ? onnx_body_tensor(n, loop->body, 0) : truth(n, true);
}

static ged_value_t *collected_now(import_node_t *n, const onnx_body_loop_t *loop, size_t index) {
  return onnx_body_tensor(n, loop->body, loop->first_output + loop->carried_count + index);
}

static bool unroll_iteration(import_node_t *n, const onnx_body_loop_t *loop, int64_t trip,
                             const onnx_item_t *carried, import_values_t *collected) {
  for (size_t i = 0; i < loop->carried_count; i++)
    *body_input(loop, loop->first_input + i) = carried[i];
  if (!lower_iteration(n, loop, emit_dim_value(n, trip, GED_I64))) return false;
  for (size_t i = 0; i < loop->collected_count; i++)
    GED_PUSH(n->importer->scratch, &collected[i], collected_now(n, loop, i));
  return import_ok(n);
}

static void finish_unrolled(import_node_t *n, onnx_body_loop_t *loop, const onnx_item_t *carried,
                            import_values_t *collected) {
  for (size_t i = 0; i < loop->carried_count; i++) onnx_set_item(n, i, carried[i]);
  /* A loop that never ran collects nothing, of a shape that only lowering its body can tell. */
  bool ran = loop->collected_count == 0 || collected->size;
  if (!ran) unroll_iteration(n, loop, 0, carried, collected);
  for (size_t i = 0; i < loop->collected_count && import_ok(n); i++) {
    ged_value_t *all = emit_stack(n, collected[i].data, collected[i].size, 0);
    ged_type_t none = *type_of(all);
    none.dims[0] = 0;
    loop->collected[i] = ran ? all : emit_full(n, &none, 0);
  }
}

/* False, with no error, if only a run can tell how many iterations there are. */
static bool unroll(import_node_t *n, onnx_body_loop_t *loop) {
  if (import_needs_run(n, loop->trips)) return false;
  ged_arena_t *scratch = n->importer->scratch;
  onnx_item_t *carried = GED_NEW(scratch, onnx_item_t, loop->carried_count);
  import_values_t *collected = GED_NEW(scratch, import_values_t, loop->collected_count);
  for (size_t i = 0; i < loop->carried_count; i++) carried[i] = onnx_item(n, loop->first_input + i);
  ged_value_t *condition = loop->condition;
  for (int64_t trip = 0, trips = import_known_int(n, loop->trips, INT64_MAX); trip < trips;
       trip++) {
    if (import_needs_run(n, condition)) return false;
    if (!import_known_int(n, condition, true) ||
        !unroll_iteration(n, loop, trip, carried, collected))
      break;
    for (size_t i = 0; i < loop->carried_count; i++)
      carried[i] = onnx_symbol_item(n->importer, loop->body->outputs.data[loop->first_output + i]);
    condition = goes_on(n, loop);
  }
  if (import_ok(n)) finish_unrolled(n, loop, carried, collected);
  return true;
}

/* A body as a subgraph. Its first carried value counts the iterations. */
typedef struct {
  ged_value_t **initial;    /* By carried value; NULL for a sequence. */
  onnx_symbol_t **appended; /* By carried value, what an iteration adds to a sequence. */
  size_t tensor_count;      /* The subgraph carries these, and collects for the sequences last. */
  import_axes_t *changing;  /* By carried value, the axes whose extents have been seen to change. */
  import_scope_t *scope;
  bool settled;     /* The subgraph assumes no extent that it changes. */
  bool never_stops; /* Its own condition always holds. */
} rolled_t;

static bool is_true(import_node_t *n, ged_value_t *condition) {
  return !condition || (import_try_fold(n, condition) && import_known_int(n, condition, false));
}

/* Whether to run the iteration `trip`, as a scalar. */
static ged_value_t *may_run(import_node_t *n, const onnx_body_loop_t *loop, ged_value_t *trip,
                            ged_value_t *condition) {
  ged_value_t *within = loop->trips ? less(n, trip, import_bring(n, loop->trips)) : NULL;
  if (within && is_true(n, condition)) return within;
  condition = cast(n, emit_as_scalar(n, condition), GED_BOOL);
  return within ? binary(n, GED_OP_AND, within, condition) : condition;
}

static ged_value_t *carried_input(import_node_t *n, const rolled_t *rolled, size_t index) {
  ged_value_t *initial = rolled->initial[index];
  ged_type_t type = initial->type;
  for (int axis = 0; axis < type.rank; axis++)
    if (rolled->changing[index] >> axis & 1)
      type.dims[axis] = ged_dim_fresh(dim_table(n), n->b->origin, 0);
  return import_scope_input(rolled->scope, n->b, initial, &type);
}

static void note_changes(rolled_t *rolled, size_t index, const ged_value_t *next) {
  const ged_value_t *initial = rolled->initial[index];
  for (int axis = 0; axis < rank_of(initial) && rank_of(next) == rank_of(initial); axis++) {
    if (extent(next, axis) == extent(initial, axis)) continue;
    rolled->settled &= rolled->changing[index] >> axis & 1;
    rolled->changing[index] |= 1U << axis;
  }
}

static void build_body(import_node_t *n, const onnx_body_loop_t *loop, rolled_t *rolled,
                       ged_value_t *zero) {
  ged_value_t *trip = import_scope_input(rolled->scope, n->b, zero, type_of(zero));
  for (size_t i = 0; i < loop->carried_count; i++)
    *body_input(loop, loop->first_input + i) =
        rolled->appended[i] ? onnx_empty_sequence(n) : (onnx_item_t){carried_input(n, rolled, i)};
  if (!lower_iteration(n, loop, trip)) return;
  ged_value_t *condition = goes_on(n, loop), *next_trip = with(n, GED_OP_ADD, trip, 1);
  rolled->never_stops = is_true(n, condition);
  ged_emit_output(n->b, "condition", may_run(n, loop, next_trip, condition));
  ged_emit_output(n->b, "iteration", next_trip);
  rolled->settled = true;
  for (size_t i = 0; i < loop->carried_count + loop->collected_count; i++) {
    if (i < loop->carried_count && rolled->appended[i]) continue;
    ged_value_t *result = onnx_emit_body_output(n, loop->body, loop->first_output + i);
    if (i < loop->carried_count) note_changes(rolled, i, result);
  }
  for (size_t i = 0; i < loop->carried_count; i++) {
    onnx_symbol_t *entry = rolled->appended[i];
    if (entry) ged_emit_output(n->b, entry->name, onnx_symbol_item(n->importer, entry).tensor);
  }
}

/* The number of iterations as an expression, if the count alone ends the loop and needs no data. */
static bool counted_trips(import_node_t *n, const onnx_body_loop_t *loop, const rolled_t *rolled,
                          ged_dim_t *out) {
  if (!rolled->never_stops || !is_true(n, loop->condition)) return false;
  if (!loop->trips) return import_fail(n, "it never ends");
  if (!loop->trips->sizes && import_needs_run(n, loop->trips)) return false;
  *out = dim_max(n, import_dim(n, loop->trips, IMPORT_SIGNED, 0), 0);
  return true;
}

static rolled_t start_rolling(import_node_t *n, const onnx_body_loop_t *loop) {
  ged_arena_t *scratch = n->importer->scratch;
  rolled_t rolled = {GED_NEW(scratch, ged_value_t *, loop->carried_count),
                     GED_NEW(scratch, onnx_symbol_t *, loop->carried_count),
                     .changing = GED_NEW(scratch, import_axes_t, loop->carried_count)};
  for (size_t i = 0; i < loop->carried_count && import_ok(n); i++) {
    size_t input = loop->first_input + i;
    if (!onnx_item(n, input).sequence) {
      rolled.initial[i] = onnx_tensor(n, input);
      rolled.tensor_count++;
    } else if (import_unroll(n, (int64_t)loop->body->order.size)) {
      rolled.appended[i] = onnx_appended(loop->body, input, loop->first_output + i);
      if (!rolled.appended[i])
        import_unsupported(n,
                           "only a run can tell how often it repeats, so all that its body may do "
                           "with the sequence \"%s\" is to append one value",
                           n->vertex->inputs[input]->name);
    }
  }
  return rolled;
}

/* What a While has collected, with the number of trips if that is not NULL. */
static ged_value_t *counted_as(import_node_t *n, ged_value_t *all, const ged_dim_t *trips) {
  ged_type_t shape = all->type;
  if (trips) shape.dims[0] = *trips;
  return reshape_as(n, all, &shape);
}

/* `result` is the While's first after its count. */
static void finish_rolled(import_node_t *n, onnx_body_loop_t *loop, const rolled_t *rolled,
                          ged_value_t *result, const ged_dim_t *trips) {
  for (size_t i = 0; i < loop->carried_count; i++)
    if (!rolled->appended[i]) onnx_set(n, i, result++);
  for (size_t i = 0; i < loop->collected_count; i++)
    loop->collected[i] = counted_as(n, result++, trips);
  for (size_t i = 0; i < loop->carried_count; i++) {
    if (!rolled->appended[i]) continue;
    onnx_item_t before = onnx_item(n, loop->first_input + i), after = onnx_empty_sequence(n);
    if (before.length) before.stack = emit_stack(n, before.sequence->data, before.length, 0);
    after.stack = counted_as(n, result++, trips);
    if (before.stack)
      after.stack = emit_concat(n, (ged_value_t *[]){before.stack, after.stack}, 2, 0);
    onnx_set_item(n, i, after);
  }
}

static void roll(import_node_t *n, onnx_body_loop_t *loop) {
  import_scope_t *outer = n->importer->scope;
  rolled_t rolled = start_rolling(n, loop);
  ged_value_t *zero = emit_dim_value(n, 0, GED_I64);
  while (!rolled.settled && import_unroll(n, SUBGRAPH_COST)) {
    import_build_in(n, rolled.scope = import_scope_create(outer));
    build_body(n, loop, &rolled, zero);
    import_build_in(n, outer);
  }
  if (!import_ok(n)) return;
  ged_dim_t trips = 0;
  bool counted = counted_trips(n, loop, &rolled, &trips);
  const import_values_t *arguments = &rolled.scope->arguments;
  ged_node_t *node = ged_emit_while(n->b, may_run(n, loop, zero, loop->condition), arguments->data,
                                    arguments->size, 1 + rolled.tensor_count, rolled.scope->graph);
  if (node) finish_rolled(n, loop, &rolled, node->outputs + 1, counted ? &trips : NULL);
}

static bool check_body(import_node_t *n, onnx_body_loop_t *loop) {
  size_t outputs = loop->body->outputs.size, least = loop->first_output + loop->carried_count;
  import_check_count(n, "the body's input list", loop->body->inputs.size,
                     loop->first_input + loop->carried_count + loop->scanned_count);
  if (outputs < least || outputs < loop->first_output + n->output_count)
    import_fail(n, "the body has only %zu outputs", outputs);
  if (!import_ok(n)) return false;
  loop->collected_count = outputs - least;
  loop->collected = GED_NEW(n->importer->scratch, ged_value_t *, loop->collected_count);
  return true;
}

bool onnx_lower_loop(import_node_t *n, onnx_body_loop_t *loop) {
  if (!import_ok(n) || !check_body(n, loop)) return false;
  bool unrolls_first = n->importer->lenient;
  for (size_t i = 0; i < loop->carried_count; i++)
    unrolls_first |= onnx_item(n, loop->first_input + i).sequence != NULL;
  if (unrolls_first && unroll(n, loop)) return import_ok(n);
  roll(n, loop);
  n->importer->may_retry |= import_ok(n);
  if (import_ok(n) || unrolls_first) return import_ok(n);
  ged_status_t reason = ged_builder_finish(n->b);
  if (unroll(n, loop))
    ged_status_free(reason);
  else
    ged_builder_accept(n->b, reason);
  return import_ok(n);
}
