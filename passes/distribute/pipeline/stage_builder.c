#include "passes/distribute/pipeline/stage_builder.h"

#include "core/ir/subgraph.h"

/* Some micro-batches of one size, which follow one another. */
typedef struct {
  int64_t count, rows, first_row;
} range_t;

void ged_stage_builder_check(ged_stage_builder_t *c, ged_builder_t *b) {
  ged_status_t status = ged_builder_finish(b);
  if (c->status)
    ged_status_free(status);
  else
    c->status = status;
}

static void open_stage_graph(ged_stage_builder_t *c, ged_stage_graph_t *stage_graph, int64_t stage,
                             ged_graph_t *graph, ged_partitioner_t s) {
  *stage_graph = (ged_stage_graph_t){ged_builder(graph), s, stage};
  stage_graph->spmd.b = &stage_graph->b;
  stage_graph->spmd.dims = graph->dims;
  if (!c->status) c->status = ged_arena_check(c->scratch);
}

/* Each stage has every input, queue and accumulation loop. The first stage ends last, and so
 * returns the results. All count steps, which also makes all of them loop. */
static bool belongs_to(const ged_stage_assignment_t *p, const ged_node_t *node, int64_t stage) {
  if (node->op == GED_OP_OUTPUT) return stage == 0;
  const ged_node_stage_t *node_stage =
      ged_node_stage(p, node->op == GED_OP_ASSIGN ? ged_input(node, 0)->producer : node);
  if (node->op == GED_OP_ASSIGN && !node_stage->owned) return true;
  if (node->op == GED_OP_INPUT || node->op == GED_OP_GET_NEXT || node->op == GED_OP_ITERATION ||
      node->op == GED_OP_LOOP_END)
    return true;
  return (!node_stage->duplicated || node->op == GED_OP_ASSIGN) &&
         node_stage->chunk % p->stages == stage;
}

/* Whether a node runs in that phase of the section at hand. */
static bool runs_in(const ged_stage_builder_t *c, const ged_node_t *node, ged_loop_phase_t phase) {
  const ged_node_stage_t *node_stage = ged_node_stage(c->assignment, node);
  return node_stage->section == c->section && node_stage->phase == phase;
}

static void write_outside(ged_stage_builder_t *c, ged_loop_phase_t phase) {
  const ged_stage_assignment_t *p = c->assignment;
  GED_EACH_NODE (&p->graph->root, node)
    for (int64_t stage = 0; stage < p->stages && runs_in(c, node, phase); stage++)
      if (belongs_to(p, node, stage)) ged_write_node(c, &c->stages[stage], node);
}

/* The values of the loop that are read after it, in the order in which they are made. */
static ged_values_t find_exits(const ged_stage_builder_t *c) {
  const ged_stage_assignment_t *p = c->assignment;
  bool *read_later = GED_NEW(c->scratch, bool, p->graph->value_ids);
  ged_values_t exits = {0};
  GED_EACH_NODE (&p->graph->root, node)
    for (uint32_t i = 0;
         i < node->input_count && !runs_in(c, node, GED_IN_LOOP) && !ged_node_stage(p, node)->base;
         i++)
      read_later[ged_view_base(p, ged_input(node, i))->id] = true;
  GED_EACH_NODE (&p->graph->root, node)
    for (uint32_t i = 0; i < node->output_count && runs_in(c, node, GED_IN_LOOP); i++)
      if (read_later[node->outputs[i].id]) GED_PUSH(c->scratch, &exits, &node->outputs[i]);
  return exits;
}

/* A micro-batch's term of a value's sum. 16-bit floats are summed in f32, and a statistic counts by
 * its part of the replica's rows. */
static ged_value_t *as_term(const ged_stage_builder_t *c, ged_stage_graph_t *pass,
                            const ged_value_t *value) {
  ged_builder_t *b = &pass->b;
  ged_value_t *own = pass->spmd.locals[value->id].own;
  ged_dtype_t dtype = ged_widened_dtype(own->type.dtype);
  own = ged_emit_cast(b, own, dtype);
  if (ged_sharding_of(&pass->spmd, value)->kind != GED_LOCAL_STATISTIC) return own;
  ged_dim_t share =
      ged_rows_count(NULL, ged_own_share(&c->stages->spmd, pass->spmd.propagation->batch));
  return ged_emit_binary(b, GED_OP_MUL, own,
                         ged_emit_scalar(b, dtype, (double)pass->spmd.rows / (double)share));
}

static ged_value_t *accumulate(ged_stage_builder_t *c, ged_stage_graph_t *pass,
                               const ged_value_t *value) {
  const char *name = pass->spmd.locals[value->id].own->name;
  ged_value_t *term = as_term(c, pass, value);
  if (!term) return NULL;
  ged_value_t *sum =
      ged_enter_pass(c, pass, GED_FLOW_SUM, name ? name : pass->b.origin, &term->type);
  return ged_emit_binary(&pass->b, GED_OP_ADD, term, sum);
}

/* A micro-batch's rows of a value, as [all before the rows, the rest]. */
static ged_value_t *as_matrix(ged_stage_graph_t *pass, const ged_value_t *value) {
  const ged_sharding_t *split = ged_sharding_of(&pass->spmd, value);
  ged_value_t *own = pass->spmd.locals[value->id].own;
  int64_t before = ged_type_span(&own->type, 0, split->axis) * split->outer;
  return ged_emit_reshape(&pass->b, own,
                          (ged_dim_t[]){before, ged_type_elements(&own->type) / before}, 2);
}

/* Puts a micro-batch's rows of a value in their place among those of all. */
static ged_value_t *collect(ged_stage_builder_t *c, ged_stage_graph_t *pass,
                            const ged_value_t *value, int64_t micro_batches) {
  ged_builder_t *b = &pass->b;
  ged_value_t *rows = as_matrix(pass, value);
  if (!rows) return NULL;
  ged_type_t type = {rows->type.dtype, 3, {micro_batches, rows->type.dims[0], rows->type.dims[1]}};
  ged_value_t *inputs[] = {
      ged_enter_pass(c, pass, GED_FLOW_ROWS, b->origin, &type),
      ged_emit_reshape(b, *pass->in.of[GED_FLOW_MICRO_BATCH].data, &(ged_dim_t){1}, 1), rows};
  return ged_emit(b, GED_OP_SCATTER_ND, inputs, 3, &GED_INT(GED_SCATTER_ASSIGN));
}

static void update_totals(ged_stage_builder_t *c, ged_stage_graph_t *pass, const range_t *range) {
  for (ged_flow_t flow = GED_FLOW_SUM; flow <= GED_FLOW_ROWS; flow++)
    for (size_t i = 0; i < pass->exits.of[flow].size; i++) {
      const ged_value_t *value = pass->exits.of[flow].data[i];
      pass->b.origin = ged_intern(pass->b.graph, value->producer->origin.name);
      ged_value_t *total =
          flow == GED_FLOW_SUM ? accumulate(c, pass, value) : collect(c, pass, value, range->count);
      GED_PUSH(c->scratch, &pass->out.of[flow], total);
    }
  ged_stage_builder_check(c, &pass->b);
}

static void write_outputs(ged_stage_builder_t *c, ged_stage_graph_t *pass) {
  for (ged_flow_t flow = 0; flow < GED_FLOW_COUNT; flow++)
    for (size_t i = 0; i < pass->out.of[flow].size; i++) {
      ged_value_t *output = pass->out.of[flow].data[i];
      ged_emit_output(&pass->b, output->producer->origin.name, output);
    }
  ged_stage_builder_check(c, &pass->b);
}

static void open_pass(ged_stage_builder_t *c, ged_stage_graph_t *pass,
                      const ged_stage_graph_t *stage, ged_graph_t *graph, const range_t *range) {
  open_stage_graph(c, pass, stage->stage, graph, stage->spmd);
  pass->spmd.propagation = c->assignment->propagation;
  pass->spmd.rows = range->rows;
  pass->spmd.locals = c->pass_locals;
}

static void set_micro_batch(ged_stage_builder_t *c, ged_stage_graph_t *pass, ged_value_t *number,
                            const range_t *range) {
  ged_builder_t *b = &pass->b;
  ged_value_t *rows = ged_emit_scalar(b, GED_I64, (double)range->rows);
  ged_value_t *passed = ged_emit_binary(b, GED_OP_MUL, number, rows);
  pass->spmd.offset =
      ged_emit_binary(b, GED_OP_ADD, passed, ged_emit_scalar(b, GED_I64, (double)range->first_row));
  ged_stage_builder_check(c, b);
}

static ged_flow_t exit_flow(const ged_stage_builder_t *c, const ged_value_t *value) {
  bool split = c->assignment->propagation->values[value->id].kind == GED_SPLIT;
  return split ? GED_FLOW_ROWS : GED_FLOW_SUM;
}

static void list_exits(ged_stage_builder_t *c, const ged_values_t *exits) {
  for (size_t i = 0; i < exits->size; i++) {
    ged_value_t *value = exits->data[i];
    GED_PUSH(c->scratch, &ged_pass_of(c, value->producer)->exits.of[exit_flow(c, value)], value);
  }
}

/* Writes a pass's nodes. The earlier passes have theirs, and get the outputs that it needs. */
static void fill_pass(ged_stage_builder_t *c, ged_stage_graph_t *pass) {
  const ged_node_list_t *nodes = &c->pass_nodes[pass - c->passes];
  memset(c->pass_locals, 0, c->assignment->graph->value_ids * sizeof *c->pass_locals);
  for (size_t i = 0; i < nodes->size && !c->status; i++) {
    const ged_node_t *node = nodes->data[i];
    ged_write_node(c, pass, node);
    for (uint32_t j = 0; j < node->output_count; j++)
      c->made[node->outputs[j].id] = c->pass_locals[node->outputs[j].id].own;
  }
}

static void write_passes(ged_stage_builder_t *c, const ged_values_t *exits, const range_t *range) {
  for (int64_t i = 0; i < c->pass_count && !c->status; i++) {
    ged_stage_graph_t *pass = &c->passes[i];
    const ged_stage_graph_t *stage =
        &c->stages[ged_min(i, c->pass_count - 1 - i) % c->assignment->stages];
    open_pass(c, pass, stage, ged_subgraph_create(stage->b.graph), range);
    pass->b.origin = ged_intern(pass->b.graph, "micro-batch");
    set_micro_batch(
        c, pass,
        ged_enter_pass(c, pass, GED_FLOW_MICRO_BATCH, pass->b.origin, &(ged_type_t){GED_I64}),
        range);
  }
  list_exits(c, exits);
  for (int64_t i = 0; i < c->pass_count && !c->status; i++) {
    fill_pass(c, &c->passes[i]);
    if (!c->status) update_totals(c, &c->passes[i], range);
  }
  for (int64_t i = 0; i < c->pass_count && !c->status; i++) write_outputs(c, &c->passes[i]);
}

/* A sum holds the earlier loops' terms already, and rows are put behind theirs. */
void ged_add_to_total(ged_stage_builder_t *c, ged_builder_t *b, const ged_value_t *value,
                      ged_value_t *result) {
  ged_value_t **total = &c->totals[value->id];
  b->origin = ged_intern(b->graph, value->producer->origin.name);
  if (exit_flow(c, value) == GED_FLOW_ROWS && result) {
    const ged_dim_t *dims = result->type.dims;
    result = ged_emit_with(b, GED_OP_TRANSPOSE, result, GED_INTS(((int64_t[]){1, 0, 2}), 3));
    result = ged_emit_reshape(b, result, (ged_dim_t[]){dims[1], dims[0] * dims[2]}, 2);
    if (*total)
      result = ged_emit(b, GED_OP_CONCAT, (ged_value_t *[]){*total, result}, 2, &GED_INT(1));
  }
  *total = result;
}

static void write_exits(ged_stage_builder_t *c, ged_stage_graph_t *pass, ged_value_t *iteration) {
  ged_builder_t *b = &pass->b;
  for (ged_flow_t flow = GED_FLOW_SUM; flow <= GED_FLOW_ROWS; flow++)
    for (size_t i = 0; i < pass->exits.of[flow].size && !b->status; i++) {
      const ged_value_t *value = pass->exits.of[flow].data[i];
      ged_value_t *total = c->totals[value->id];
      b->origin = ged_intern(b->graph, value->producer->origin.name);
      ged_value_t *result = flow == GED_FLOW_SUM
                                ? ged_emit_loop_sum(b, iteration, as_term(c, pass, value), total)
                                : ged_emit_loop_stack(b, iteration, as_matrix(pass, value));
      ged_add_to_total(c, b, value, result);
    }
  ged_emit_loop_end(b, iteration);
  ged_stage_builder_check(c, b);
}

/* The loop of a single stage. What its pass needs from outside goes in ahead of it. */
static void write_accumulation(ged_stage_builder_t *c, const ged_values_t *exits,
                               const range_t *range) {
  ged_stage_graph_t *stage = c->stages, *pass = c->passes;
  open_pass(c, pass, stage, stage->b.graph, range);
  pass->b.origin = ged_intern(pass->b.graph, "micro-batches");
  ged_value_t *iteration = ged_emit_iteration(&pass->b, range->count);
  set_micro_batch(c, pass, iteration, range);
  if (c->status) return;
  list_exits(c, exits);
  stage->b.before = iteration->producer;
  fill_pass(c, pass);
  stage->b.before = NULL;
  if (!c->status) write_exits(c, pass, iteration);
}

static void write_pipeline(ged_stage_builder_t *c, const ged_values_t *exits,
                           const range_t *range) {
  write_passes(c, exits, range);
  for (int64_t stage = 0; stage < c->assignment->stages && !c->status; stage++)
    ged_write_loop(c, stage, range->count);
  c->loop_count++;
}

/* Where micro-batches do not divide a share, the first take one more row. A new loop starts
 * wherever the size changes on any replica, so that all replicas issue the same collectives. */
static void write_ranges(ged_stage_builder_t *c, const ged_values_t *exits, int64_t count) {
  const ged_partitioner_t *s = &c->stages->spmd;
  int64_t batch = c->assignment->section_rows.data[c->section],
          share = ged_rows_count(NULL, ged_own_share(s, batch));
  count = ged_min(count, batch / s->ranks);
  int64_t longer = batch / s->ranks % count,
          ends[] = {longer, longer + (batch % s->ranks != 0), count};
  for (int64_t i = 0, start = 0; i < (int64_t)GED_COUNT(ends); start = ends[i++]) {
    ged_rows_t first = ged_shared_rows(NULL, share, count, start);
    if (start < ends[i])
      (c->assignment->stages > 1 ? write_pipeline : write_accumulation)(
          c, exits, &(range_t){ends[i] - start, ged_rows_count(NULL, first), first.first});
  }
}

static void write_loops(ged_stage_builder_t *c, int64_t count) {
  ged_values_t exits = find_exits(c);
  c->pass_nodes = GED_NEW(c->scratch, ged_node_list_t, c->pass_count);
  GED_EACH_NODE (&c->assignment->graph->root, node)
    if (runs_in(c, node, GED_IN_LOOP))
      GED_PUSH(c->scratch, &c->pass_nodes[ged_pass_of(c, node) - c->passes], node);
  write_ranges(c, &exits, count);
  for (size_t i = 0; i < exits.size && !c->status; i++) {
    const ged_value_t *value = exits.data[i];
    ged_stage_graph_t *stage_graph = &c->stages[ged_stage_of(c->assignment, value->producer)];
    ged_type_t type = ged_local_type(&stage_graph->spmd, &value->type,
                                     ged_sharding_of(&stage_graph->spmd, value));
    stage_graph->b.origin = ged_intern(stage_graph->b.graph, value->producer->origin.name);
    ged_value_t *total = ged_emit_cast(&stage_graph->b, c->totals[value->id], type.dtype);
    ged_set_local_value(&stage_graph->spmd, value,
                        ged_emit_reshape(&stage_graph->b, total, type.dims, (size_t)type.rank));
    ged_stage_builder_check(c, &stage_graph->b);
  }
}

ged_status_t ged_write_stages(const ged_stage_assignment_t *assignment,
                              const ged_propagation_t *by_replica, int64_t replicas,
                              int64_t replica, int64_t micro_batches, ged_graph_t **graphs) {
  ged_graph_t *whole = assignment->graph;
  ged_arena_t scratch = {.budget = whole->env.budget};
  ged_stage_builder_t c = {assignment,
                           &scratch,
                           GED_NEW(&scratch, ged_stage_graph_t, assignment->stages),
                           .pass_count = 2 * assignment->chunks - 1,
                           .pass_locals = GED_NEW(&scratch, ged_local_value_t, whole->value_ids),
                           .made = GED_NEW(&scratch, ged_value_t *, whole->value_ids),
                           .totals = GED_NEW(&scratch, ged_value_t *, whole->value_ids)};
  c.passes = GED_NEW(&scratch, ged_stage_graph_t, c.pass_count);
  for (int64_t stage = 0; stage < assignment->stages && !c.status; stage++) {
    graphs[stage] = ged_graph_create(&whole->env);
    ged_graph_adopt(whole, graphs[stage]);
    open_stage_graph(
        &c, &c.stages[stage], stage, graphs[stage],
        (ged_partitioner_t){by_replica, .scratch = &scratch, replicas, replica, GED_FOR_ALIKE_RANKS,
                            .locals = GED_NEW(&scratch, ged_local_value_t, whole->value_ids)});
  }
  for (; c.section < assignment->section_rows.size; c.section++) {
    write_outside(&c, GED_BEFORE_LOOP);
    if (assignment->section_rows.data[c.section] && !c.status) write_loops(&c, micro_batches);
    write_outside(&c, GED_AFTER_LOOP);
  }
  ged_arena_clear(&scratch);
  return c.status;
}
