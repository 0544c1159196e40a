/* Makes a node's inputs available in the pipeline stage that runs it. A duplicated value, such as a
 * constant or a mask, is computed again there. Outside the loop, a value of another stage gets a
 * send and a receive. Within the loop, it becomes an output and an input of every forward or
 * backward pass on its way, and loop_builder.c adds the sends between those. */
#include "core/ir/composites/composites.h"
#include "core/ir/sizes.h"
#include "passes/distribute/pipeline/stage_builder.h"

static const ged_sharding_t whole = {GED_WHOLE};

static const char *name_of(const ged_value_t *value) {
  return value->name ? value->name : value->producer->origin.name;
}

ged_stage_graph_t *ged_pass_of(const ged_stage_builder_t *c, const ged_node_t *node) {
  const ged_node_stage_t *node_stage = ged_node_stage(c->assignment, node);
  return &c->passes[node_stage->backward ? c->pass_count - 1 - node_stage->chunk
                                         : node_stage->chunk];
}

ged_value_t *ged_enter_pass(ged_stage_builder_t *c, ged_stage_graph_t *pass, ged_flow_t flow,
                            const char *name, const ged_type_t *type) {
  ged_value_t *input = ged_emit_input(&pass->b, name, type);
  GED_PUSH(c->scratch, &pass->in.of[flow], input);
  return input;
}

ged_value_t *ged_emit_exchange(ged_builder_t *b, int64_t to, ged_value_t *sent, int64_t from,
                               const ged_type_t *received) {
  static const ged_type_t nothing = {GED_F32, 1, {0}};
  const ged_type_t *type = received ? received : &nothing;
  ged_attr_t attrs[] = {GED_INT(sent ? to : 0), GED_INT(received ? from : 0), GED_INT(type->dtype),
                        GED_INTS(type->dims, type->rank)};
  if (!sent) sent = ged_emit_const(b, &nothing, "");
  return ged_emit(b, GED_OP_SEND_RECEIVE, &sent, 1, attrs);
}

/* Whether a graph can give a value in the wanted sharding. A pass cannot make one whole. */
static bool is_available(const ged_stage_graph_t *stage_graph, const ged_value_t *value,
                         const ged_sharding_t *want) {
  const ged_local_value_t *locals = &stage_graph->spmd.locals[value->id];
  if (ged_same_sharding(ged_sharding_of(&stage_graph->spmd, value), want)) return locals->own;
  bool is_whole = ged_sharding_of(&stage_graph->spmd, value)->kind == GED_WHOLE;
  return locals->whole || (locals->own && (is_whole || !stage_graph->spmd.offset));
}

static void set_available(ged_stage_graph_t *stage_graph, const ged_value_t *value,
                          const ged_sharding_t *sharding, ged_value_t *copy) {
  ged_local_value_t *locals = &stage_graph->spmd.locals[value->id];
  *(ged_same_sharding(ged_sharding_of(&stage_graph->spmd, value), sharding) ? &locals->own
                                                                            : &locals->whole) =
      copy;
}

static void transfer(ged_stage_builder_t *c, ged_stage_graph_t *to, const ged_value_t *value,
                     const ged_sharding_t *want) {
  ged_stage_graph_t *from = &c->stages[ged_stage_of(c->assignment, value->producer)];
  if (!ged_same_sharding(ged_sharding_of(&to->spmd, value), want)) want = &whole;
  if (!from->spmd.locals[value->id].own)
    c->status = ged_partition_node(&from->spmd, value->producer); /* A variable. */
  if (c->status) return;
  from->b.origin = ged_intern(from->b.graph, value->producer->origin.name);
  to->b.origin = ged_intern(to->b.graph, value->producer->origin.name);
  ged_value_t *sent = ged_reshard(&from->spmd, value, want);
  if (sent) {
    ged_emit_exchange(&from->b, to->stage - from->stage, sent, 0, NULL);
    set_available(to, value, want,
                  ged_emit_exchange(&to->b, 0, NULL, from->stage - to->stage, &sent->type));
  }
  ged_stage_builder_check(c, &from->b);
}

/* Whether an input of a Concat is one element that has yet to come from that stage. */
static bool is_scalar_from(const ged_stage_builder_t *c, const ged_stage_graph_t *to,
                           const ged_node_t *concat, uint32_t input, int64_t stage) {
  const ged_value_t *value = ged_view_base(c->assignment, ged_input(concat, input));
  return ged_type_elements(&ged_input(concat, input)->type) == 1 &&
         to->spmd.propagation->nodes[concat->id].input_shardings[input].kind == GED_WHOLE &&
         !ged_node_stage(c->assignment, value->producer)->duplicated &&
         ged_stage_of(c->assignment, value->producer) == stage && !is_available(to, value, &whole);
}

/* Sends the scalars that a Concat takes from one stage in one message, such as the squared norms of
 * that stage's gradients. */
static void transfer_scalars(ged_stage_builder_t *c, ged_stage_graph_t *to,
                             const ged_node_t *concat, ged_stage_graph_t *from) {
  GED_VEC(const ged_value_t *) values = {0};
  ged_values_t parts = {0};
  from->b.origin = ged_intern(from->b.graph, concat->origin.name);
  to->b.origin = ged_intern(to->b.graph, concat->origin.name);
  for (uint32_t i = 0; i < concat->input_count; i++) {
    if (!is_scalar_from(c, to, concat, i, from->stage)) continue;
    const ged_value_t *value = ged_view_base(c->assignment, ged_input(concat, i));
    ged_value_t *own = ged_reshard(&from->spmd, value, &whole);
    GED_PUSH(c->scratch, &values, value);
    GED_PUSH(c->scratch, &parts, ged_emit_reshape(&from->b, own, &(ged_dim_t){1}, 1));
  }
  if (!values.size) return;
  ged_value_t *sent = ged_emit(&from->b, GED_OP_CONCAT, parts.data, parts.size, &GED_INT(0));
  ged_emit_exchange(&from->b, to->stage - from->stage, sent, 0, NULL);
  ged_stage_builder_check(c, &from->b);
  if (c->status) return;
  ged_value_t *all = ged_emit_exchange(&to->b, 0, NULL, from->stage - to->stage, &sent->type);
  for (size_t i = 0; i < values.size; i++) {
    const ged_type_t *type = &values.data[i]->type;
    ged_value_t *part = ged_emit_slice(&to->b, all, 0, (int64_t)i, 1, 1);
    set_available(to, values.data[i], &whole,
                  ged_emit_reshape(&to->b, part, type->dims, (size_t)type->rank));
  }
  ged_stage_builder_check(c, &to->b);
}

static int64_t chunk_of(const ged_stage_builder_t *c, const ged_stage_graph_t *pass) {
  return ged_min(pass - c->passes, c->pass_count - 1 - (pass - c->passes));
}

/* The pass that hands on to this one what `origin` has made. */
static ged_stage_graph_t *supplier(const ged_stage_builder_t *c, ged_stage_graph_t *pass,
                                   const ged_stage_graph_t *origin) {
  ged_stage_graph_t *forward = &c->passes[chunk_of(c, pass)];
  return pass != forward && origin <= forward ? forward : pass - 1;
}

static const int64_t heads_and_tokens[] = {0, 2, 1, 3};

/* Whether the layout pass will have attention's [batch, heads, tokens, width] lie with each token's
 * heads side by side. Such a tensor travels transposed, and so needs no copy. */
static bool lies_by_tokens(const ged_value_t *x) {
  if (x->type.rank != GED_COUNT(heads_and_tokens)) return false;
  if (ged_ops[x->producer->op].layout == GED_LAYOUT_HEADS)
    x = ged_input(x->producer, GED_ATTENTION_V);
  else if (x->producer->op == GED_OP_ROTARY)
    x = ged_input(x->producer, 0);
  else
    return false;
  return x->producer->op == GED_OP_TRANSPOSE && x->type.rank == GED_COUNT(heads_and_tokens) &&
         memcmp(x->producer->attrs->ints, heads_and_tokens, sizeof heads_and_tokens) == 0;
}

/* Converts a value to the form in which it travels, or back. */
static ged_value_t *as_travelling(ged_stage_builder_t *c, ged_stage_graph_t *pass,
                                  const ged_value_t *value, ged_value_t *x) {
  if (!lies_by_tokens(value)) return x;
  pass->b.origin = ged_intern(pass->b.graph, value->producer->origin.name);
  x = ged_emit_with(&pass->b, GED_OP_TRANSPOSE, x, GED_INTS(heads_and_tokens, 4));
  ged_stage_builder_check(c, &pass->b);
  if (x) x->name = value->name;
  return x;
}

static void **find_travelling(ged_stage_builder_t *c, ged_stage_graph_t *pass,
                              const ged_value_t *value) {
  return ged_map_slot(&pass->travelling, c->scratch, &value->id, sizeof value->id);
}

/* A value of the loop as a pass has it, which is brought there through every pass on its way. */
static ged_value_t *carry_between_passes(ged_stage_builder_t *c, ged_stage_graph_t *reader,
                                         const ged_value_t *value) {
  ged_stage_graph_t *origin = ged_pass_of(c, value->producer);
  void **first = find_travelling(c, origin, value);
  if (!*first) *first = as_travelling(c, origin, value, c->made[value->id]);
  if (c->status) return NULL;
  const ged_type_t *type = &((const ged_value_t *)*first)->type;
  ged_values_t *results = NULL;
  for (ged_stage_graph_t *pass = reader;;) {
    void **own = find_travelling(c, pass, value);
    bool arrived = *own;
    ged_stage_graph_t *from = arrived ? pass : supplier(c, pass, origin);
    ged_flow_t flow = chunk_of(c, from) == chunk_of(c, pass)  ? GED_FLOW_KEPT
                      : chunk_of(c, from) < chunk_of(c, pass) ? GED_FLOW_ACTIVATION
                                                              : GED_FLOW_GRADIENT;
    if (!arrived) *own = ged_enter_pass(c, pass, flow, name_of(value), type);
    if (results) GED_PUSH(c->scratch, results, *own);
    if (arrived) return as_travelling(c, reader, value, *find_travelling(c, reader, value));
    results = &from->out.of[flow];
    pass = from;
  }
}

/* The micro-batch's rows of a port, which it counts in runs of `run`. */
static ged_value_t *take_rows(ged_stage_graph_t *pass, ged_value_t *share, int64_t run) {
  ged_builder_t *b = &pass->b;
  ged_value_t *first =
      ged_emit_binary(b, GED_OP_MUL, pass->spmd.offset, ged_emit_scalar(b, GED_I64, (double)run));
  ged_value_t *rows =
      ged_emit_binary(b, GED_OP_ADD, ged_emit_iota(b, pass->spmd.rows * run), first);
  return ged_emit(b, GED_OP_GATHER, (ged_value_t *[]){share, rows}, 2, &GED_INT(0));
}

static bool is_computed_at(const ged_stage_builder_t *c, const ged_stage_graph_t *stage_graph,
                           const ged_value_t *value, const ged_sharding_t *want) {
  const ged_node_stage_t *node_stage = ged_node_stage(c->assignment, value->producer);
  bool is_here =
      !node_stage->owned || ged_stage_of(c->assignment, value->producer) == stage_graph->stage;
  if (!stage_graph->spmd.offset) return node_stage->duplicated && is_here;
  if (node_stage->of_variables && c->assignment->passes_read_variables && is_here &&
      ged_sharding_of(&stage_graph->spmd, value)->kind == GED_WHOLE)
    return true;
  return node_stage->duplicated && !ged_op_is(value->producer->op, GED_BOUNDARY) &&
         want->kind != GED_WHOLE &&
         ged_same_sharding(ged_sharding_of(&stage_graph->spmd, value), want);
}

/* What is the same for all micro-batches is made once, before the loop. So is a sum over the batch
 * that needs only inputs, such as the count of labels by which a mean loss divides. */
static void import(ged_stage_builder_t *c, ged_stage_graph_t *pass, const ged_value_t *value,
                   const ged_sharding_t *want) {
  ged_stage_graph_t *stage = &c->stages[pass->stage];
  bool shared =
      want->kind == GED_SPLIT && ged_same_sharding(ged_sharding_of(&pass->spmd, value), want);
  const ged_sharding_t *outside = shared ? ged_sharding_of(&stage->spmd, value) : &whole;
  if (!is_available(stage, value, outside)) {
    if (is_computed_at(c, stage, value, outside))
      ged_write_node(c, stage, value->producer);
    else
      transfer(c, stage, value, outside);
  }
  ged_value_t *outer = c->status ? NULL : ged_reshard(&stage->spmd, value, outside);
  ged_stage_builder_check(c, &stage->b);
  if (c->status) return;
  ged_value_t *input = outer;
  if (pass->b.graph != stage->b.graph) {
    GED_PUSH(c->scratch, &pass->outer, outer);
    input = ged_enter_pass(c, pass, GED_FLOW_OUTER, name_of(value), &outer->type);
  }
  pass->b.origin = ged_intern(pass->b.graph, name_of(value));
  set_available(pass, value, shared ? want : &whole,
                shared ? take_rows(pass, input, want->inner) : input);
}

static void fetch(ged_stage_builder_t *c, ged_stage_graph_t *stage_graph, const ged_value_t *value,
                  const ged_sharding_t *want) {
  if (!stage_graph->spmd.offset)
    transfer(c, stage_graph, value, want);
  else if (ged_node_stage(c->assignment, value->producer)->phase == GED_IN_LOOP)
    stage_graph->spmd.locals[value->id].own = carry_between_passes(c, stage_graph, value);
  else
    import(c, stage_graph, value, want);
  ged_stage_builder_check(c, &stage_graph->b);
}

void ged_write_node(ged_stage_builder_t *c, ged_stage_graph_t *stage_graph,
                    const ged_node_t *node) {
  bool gathers = node->op == GED_OP_CONCAT && !stage_graph->spmd.offset;
  for (int64_t stage = 0; gathers && stage < c->assignment->stages && !c->status; stage++)
    if (stage != stage_graph->stage) transfer_scalars(c, stage_graph, node, &c->stages[stage]);
  size_t bottom = c->stack.size;
  GED_PUSH(c->scratch, &c->stack, node);
  while (c->stack.size > bottom && !c->status) {
    size_t height = c->stack.size;
    node = c->stack.data[height - 1];
    for (uint32_t i = 0; i < node->input_count && !c->status; i++) {
      const ged_value_t *value = ged_input(node, i);
      const ged_sharding_t *want =
          &stage_graph->spmd.propagation->nodes[node->id].input_shardings[i];
      if (is_available(stage_graph, value, want)) continue;
      if (is_computed_at(c, stage_graph, value, want))
        GED_PUSH(c->scratch, &c->stack, value->producer);
      else
        fetch(c, stage_graph, value, want);
    }
    if (c->stack.size > height || c->status) continue;
    if (node->output_count == 0 || !stage_graph->spmd.locals[node->outputs->id].own)
      c->status = ged_partition_node(&stage_graph->spmd, node);
    c->stack.size--;
  }
  c->stack.size = bottom;
}
