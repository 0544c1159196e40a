/* Makes a While of the nodes from an Iteration to its LoopEnd.
 *
 * The body adds to each sum, and scatters into each stack, by the only node that reads it, so graph
 * partitioning keeps those in one place (passes/partition/in_place.c). The loop's counter starts
 * from a constant, so the plan's modelled time and the verifier can follow it. */
#include "core/ir/subgraph.h"
#include "passes/distribute/accumulation/accumulation.h"
#include "passes/distribute/accumulation/carried_sums.h"

/* Where a node that stands between the loop's start and end belongs. */
typedef enum { OUTSIDE, BEFORE, WITHIN, AFTER } place_t;

/* A value that the While carries. */
typedef struct {
  ged_value_t *result; /* What the While's result replaces: an exit's, or a value of the body. */
  ged_value_t *state;  /* The body's input. */
} carried_t;

typedef struct {
  ged_graph_t *graph;
  ged_arena_t *scratch;
  place_t *places;      /* By node id. */
  ged_value_t **copies; /* By value id: its counterpart in the body. */
  ged_node_t *iteration, *end;
  ged_builder_t outer, body;
  GED_VEC(ged_value_t *) arguments;
  GED_VEC(carried_t) carried;
  ged_sum_finder_t sums;
} roller_t;

static bool is_own_exit(const roller_t *r, const ged_node_t *node) {
  return ged_is_loop_exit(node) && ged_loop_of(node) == r->iteration;
}

static bool is_own_state(const roller_t *r, const ged_node_t *node) {
  return node->op == GED_OP_LOOP_STATE && ged_loop_of(node) == r->iteration;
}

static place_t first_place(const roller_t *r, const ged_node_t *node) {
  if (node->op == GED_OP_OUTPUT || node->op == GED_OP_ASSIGN) return AFTER;
  if (node->op == GED_OP_INPUT || node->op == GED_OP_GET_NEXT || node->op == GED_OP_VARIABLE ||
      node->op == GED_OP_WEIGHT || node->op == GED_OP_CONST)
    return BEFORE;
  for (uint32_t i = 0; i < node->input_count + node->control_count; i++) {
    const ged_node_t *producer = ged_input(node, i)->producer;
    if (r->places[producer->id] == AFTER || is_own_exit(r, producer)) return AFTER;
  }
  return WITHIN;
}

/* Deploying puts a value's collective just after it, and a gather just before its reader. So some
 * nodes lie among the loop's although they read its exits, or give its initial values. */
static void move_others_out(const roller_t *r) {
  for (ged_node_t *node = r->iteration; node != r->end; node = node->next)
    r->places[node->id] = first_place(r, node);
  for (const ged_node_t *node = r->end->previous; node != r->iteration; node = node->previous) {
    const ged_value_t *initial = ged_initial_value(node);
    if (initial && ged_loop_of(node) == r->iteration) r->places[initial->producer->id] = BEFORE;
    for (uint32_t i = 0; i < node->input_count + node->control_count; i++)
      if (r->places[node->id] == BEFORE) r->places[ged_input(node, i)->producer->id] = BEFORE;
  }
  ged_node_t *following = r->end->next;
  for (ged_node_t *node = r->iteration, *next; node != r->end; node = next) {
    next = node->next;
    if (r->places[node->id] != WITHIN)
      ged_node_move(node, node->block, r->places[node->id] == BEFORE ? r->iteration : following);
  }
}

static const char *name_of(const ged_value_t *value) {
  return value->name ? value->name : value->producer->origin.name;
}

static ged_value_t *add_argument(roller_t *r, const ged_value_t *like, ged_value_t *argument) {
  GED_PUSH(r->scratch, &r->arguments, argument);
  return ged_emit_input(&r->body, name_of(like), &like->type);
}

/* Zeros stand in for an `initial` of NULL. */
static ged_value_t *carry(roller_t *r, ged_value_t *result, ged_value_t *initial) {
  if (!initial) initial = ged_emit_zeros(&r->outer, &result->type);
  carried_t carried = {result, add_argument(r, result, initial)};
  GED_PUSH(r->scratch, &r->carried, carried);
  return carried.state;
}

static bool is_read_later(const roller_t *r, const ged_value_t *value) {
  GED_EACH_USE (value, use)
    if (use->node != r->end && r->places[use->node->id] != WITHIN) return true;
  return false;
}

/* A value that deploying made for the body, and used again after it, is the same in each iteration,
 * and is taken from the last. */
static void list_carried(roller_t *r) {
  ged_value_t *counter = r->iteration->outputs;
  r->copies[counter->id] = carry(r, counter, ged_emit_scalar(&r->outer, GED_I64, 0));
  for (ged_node_t *node = r->iteration->next; node != r->end; node = node->next) {
    if (!is_own_exit(r, node)) {
      for (uint32_t i = 0; i < node->output_count; i++)
        if (is_read_later(r, &node->outputs[i])) carry(r, &node->outputs[i], NULL);
    } else if (node->op == GED_OP_LOOP_RESULT) {
      const ged_value_t *state = ged_input(node, 0);
      r->copies[state->id] = carry(r, node->outputs, ged_initial_value(state->producer));
    } else {
      carry(r, node->outputs, ged_initial_value(node));
    }
  }
}

/* A value as the body has it. The body names variables itself, as a root graph does. */
static ged_value_t *bring(roller_t *r, ged_value_t *value) {
  ged_value_t **copy = &r->copies[value->id];
  if (*copy) return *copy;
  const ged_node_t *node = value->producer;
  if (node->op == GED_OP_VARIABLE)
    return *copy = ged_emit_variable(&r->body, node->origin.name, &value->type);
  if (node->op != GED_OP_CONST) return *copy = add_argument(r, value, value);
  ged_node_t *constant = ged_node_clone(r->body.graph, node);
  ged_node_move(constant, r->body.block, NULL);
  return *copy = constant->outputs;
}

static void copy_node(roller_t *r, const ged_node_t *node) {
  ged_node_t *copy = ged_node_clone(r->body.graph, node);
  for (uint32_t i = 0; i < node->input_count + node->control_count; i++) {
    ged_value_t *input = ged_input(node, i);
    if (i < node->input_count)
      ged_use_set(&copy->inputs[i], bring(r, input));
    else if (r->places[input->producer->id] == WITHIN)
      ged_node_add_control(r->body.graph, copy, r->copies[input->id]);
  }
  for (uint32_t i = 0; i < node->output_count; i++)
    r->copies[node->outputs[i].id] = &copy->outputs[i];
  ged_node_move(copy, r->body.block, NULL);
}

/* The first of the sums that a term is the total of, if they are of loops within this one and
 * nothing else reads them. */
static ged_node_t *inner_sum(const roller_t *r, const ged_value_t *term) {
  for (; term->use_count == 1 && term->producer->op == GED_OP_LOOP_SUM &&
         r->places[term->producer->id] == WITHIN;
       term = ged_input(term->producer, GED_LOOP_EARLIER))
    if (term->producer->input_count <= GED_LOOP_EARLIER) return term->producer;
  return NULL;
}

/* If a term is what a pipeline's loop sums, but for casts, has that start from `sum` and returns
 * its result. */
static ged_value_t *continue_in_pipeline(roller_t *r, ged_value_t *sum, ged_value_t *term) {
  ged_value_t *total = term;
  while (total->use_count == 1 && ged_is_float_cast(total->producer))
    total = ged_input(total->producer, 0);
  const ged_use_t *initial = ged_find_carried_sum(&r->sums, total);
  if (!initial || r->places[initial->node->id] != WITHIN ||
      !ged_same_type(&total->type, &sum->type))
    return NULL;
  ged_node_t *loop = r->copies[initial->node->outputs->id]->producer;
  ged_use_set(&loop->inputs[initial - initial->node->inputs], sum);
  for (; term != total; term = ged_input(term->producer, 0))
    ged_node_erase(r->copies[term->id]->producer);
  return r->copies[total->id];
}

/* Inner loops add straight to the outer one's sum, so that there is only one. */
static ged_value_t *add_term(roller_t *r, ged_value_t *sum, ged_value_t *term) {
  ged_value_t *total = continue_in_pipeline(r, sum, term);
  if (total) return total;
  const ged_node_t *first = inner_sum(r, term);
  if (!first) return ged_emit_binary(&r->body, GED_OP_ADD, sum, bring(r, term));
  ged_node_t *alone = r->copies[first->outputs->id]->producer;
  ged_builder_t b = ged_builder_before(r->body.graph, alone);
  ged_value_t *added =
      ged_emit_loop_sum(&b, ged_input(alone, 0), ged_input(alone, GED_LOOP_TERM), sum);
  if (!ged_builder_accept(&r->body, ged_builder_finish(&b))) return NULL;
  ged_replace_uses(alone->outputs, r->copies[first->outputs->id] = added);
  ged_node_erase(alone);
  return bring(r, term);
}

static ged_value_t *add_entry(roller_t *r, ged_value_t *stack, ged_value_t *entry) {
  ged_builder_t *b = &r->body;
  ged_type_t row = stack->type;
  row.dims[0] = 1;
  ged_value_t *inputs[] = {
      stack, ged_emit_reshape(b, bring(r, r->iteration->outputs), (ged_dim_t[]){1, 1}, 2),
      ged_emit_reshape(b, bring(r, entry), row.dims, (size_t)row.rank)};
  return ged_emit(b, GED_OP_SCATTER_ND, inputs, 3, &GED_INT(GED_SCATTER_ASSIGN));
}

static ged_value_t *next_value(roller_t *r, const carried_t *carried) {
  const ged_node_t *node = carried->result->producer;
  if (!is_own_exit(r, node)) return bring(r, carried->result);
  ged_value_t *given = ged_input(node, GED_LOOP_TERM);
  r->body.origin = ged_intern(r->body.graph, node->origin.name);
  if (node->op == GED_OP_LOOP_RESULT) return bring(r, given);
  return (node->op == GED_OP_LOOP_SUM ? add_term : add_entry)(r, carried->state, given);
}

static void write_body(roller_t *r) {
  ged_builder_t *b = &r->body;
  ged_value_t *following =
      ged_emit_binary(b, GED_OP_ADD, r->carried.data->state, ged_emit_scalar(b, GED_I64, 1));
  ged_value_t *count = ged_emit_scalar(b, GED_I64, (double)ged_attr_int(r->iteration, 0));
  ged_value_t *goes_on = ged_emit_binary(b, GED_OP_LESS, following, count);
  for (const ged_node_t *node = r->iteration->next; node != r->end; node = node->next)
    if (!is_own_exit(r, node) && !is_own_state(r, node)) copy_node(r, node);
  ged_emit_output(b, b->origin, goes_on);
  ged_emit_output(b, b->origin, following);
  for (size_t i = 1; i < r->carried.size && !b->status; i++)
    ged_emit_output(b, name_of(r->carried.data[i].result), next_value(r, &r->carried.data[i]));
}

/* Gives the While, which stands where the loop did. */
static ged_status_t roll(roller_t *r, ged_node_t *iteration, ged_node_t **out) {
  r->iteration = r->end = iteration;
  while (r->end->op != GED_OP_LOOP_END || ged_loop_of(r->end) != iteration) r->end = r->end->next;
  move_others_out(r);
  r->outer = ged_builder_before(r->graph, iteration);
  r->body = ged_builder(ged_subgraph_create(r->graph));
  r->body.origin = ged_intern(r->body.graph, iteration->origin.name);
  list_carried(r);
  if (!r->outer.status && !r->body.status) write_body(r);
  ged_builder_accept(&r->outer, ged_builder_finish(&r->body));
  ged_node_t *loop = *out =
      ged_emit_while(&r->outer, ged_emit_scalar(&r->outer, GED_BOOL, 1), r->arguments.data,
                     r->arguments.size, r->carried.size, r->body.graph);
  if (!loop) return ged_builder_finish(&r->outer);
  for (size_t i = 0; i < r->carried.size; i++)
    ged_replace_uses(r->carried.data[i].result, &loop->outputs[i]);
  for (ged_node_t *node = r->end, *previous; node != loop; node = previous) {
    previous = node->previous;
    ged_node_erase(node);
  }
  return GED_OK;
}

ged_status_t ged_roll_loops(ged_graph_t *graph) {
  for (ged_node_t *node = graph->root.first; node; node = node->next) {
    if (node->op == GED_OP_ITERATION) {
      ged_arena_t scratch = {.budget = graph->env.budget};
      roller_t r = {graph, &scratch, GED_NEW(&scratch, place_t, graph->node_ids),
                    GED_NEW(&scratch, ged_value_t *, graph->value_ids), .sums.scratch = &scratch};
      const char *name = node->origin.name;
      ged_status_t status = roll(&r, node, &node);
      ged_arena_clear(&scratch);
      GED_TRY(ged_status_wrap(status, "node \"%s\"", name));
    }
    for (size_t i = 0; node->subgraphs && node->subgraphs[i]; i++)
      GED_TRY(ged_roll_loops(node->subgraphs[i]));
  }
  return ged_graph_poll(graph);
}
