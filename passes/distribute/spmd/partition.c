/* SPMD partitioning: writes one rank's graph, node by node. Most ops are emitted as they are, on
 * the rank's shares of their inputs. This file also handles the graph's inputs, outputs and
 * variables, and random numbers, which must not depend on the number of ranks. */
#include "passes/distribute/spmd/partitioner.h"

static const ged_sharding_t whole = {GED_WHOLE};

/* An attribute's list, with one more entry. */
static ged_attr_t appended(ged_partitioner_t *s, ged_attr_t list, ged_dim_t entry) {
  int64_t *ints = GED_NEW(s->scratch, int64_t, list.count + 1);
  for (int i = 0; i < list.count; i++) ints[i] = list.ints[i];
  ints[list.count] = entry;
  return GED_INTS(ints, list.count + 1);
}

static ged_value_t *as_vector(ged_builder_t *b, ged_value_t *x) {
  return x ? ged_emit_reshape(b, x, &(ged_dim_t){ged_type_elements(&x->type)}, 1) : NULL;
}

/* A rank draws the very numbers that its share has on one device. */
static ged_value_t *split_random(ged_partitioner_t *s, const ged_node_t *node,
                                 ged_value_t *const *inputs) {
  const ged_sharding_t *split = ged_sharding_of(s, node->outputs);
  ged_type_t type = ged_local_type(s, &node->outputs->type, split), row = type;
  row.dims[split->axis] = split->inner;
  ged_dim_t each = ged_dim_product(s->dims, row.dims + split->axis, row.rank - split->axis);
  ged_dim_t rows = ged_rows_count(s->dims, ged_own_share(s, split->extent));
  ged_value_t *first = ged_emit_binary(s->b, GED_OP_MUL, ged_share_start(s, split->extent),
                                       ged_emit_dim(s->b, each, GED_I64));
  ged_attr_t runs = {0}, periods = {0};
  if (node->op == GED_OP_RANDOM_PART) {
    runs = node->attrs[GED_RANDOM_RUN], periods = node->attrs[GED_RANDOM_PERIOD];
    ged_value_t *firsts[] = {as_vector(s->b, inputs[1]), as_vector(s->b, first)};
    first = ged_emit(s->b, GED_OP_CONCAT, firsts, 2, &GED_INT(0));
  }
  ged_attr_t attrs[] = {GED_INTS(type.dims, type.rank), node->attrs[GED_RANDOM_STREAM],
                        appended(s, runs, ged_dim_mul(s->dims, rows, each)),
                        appended(s, periods, ged_dim_mul(s->dims, split->extent, each))};
  return ged_emit(s->b, GED_OP_RANDOM_PART, (ged_value_t *[]){*inputs, first}, 2, attrs);
}

/* A slice's start or a pad's width along the split axis is whole periods, of which a rank has its
 * share. */
static ged_attr_t local_places(ged_partitioner_t *s, ged_attr_t places,
                               const ged_sharding_t *split) {
  int64_t *ints = ged_arena_copy(s->scratch, places.ints, (size_t)places.count * sizeof *ints);
  ints[split->axis] /= s->ranks;
  return GED_INTS(ints, places.count);
}

static ged_value_t *apply_as_is(ged_partitioner_t *s, const ged_node_t *node) {
  ged_value_t **inputs = GED_NEW(s->scratch, ged_value_t *, node->input_count);
  for (uint32_t i = 0; i < node->input_count; i++) inputs[i] = ged_resharded_input(s, node, i);
  const ged_sharding_t *sharding = ged_sharding_of(s, node->outputs);
  bool is_split = sharding->kind == GED_SPLIT;
  if (is_split && (node->op == GED_OP_RANDOM || node->op == GED_OP_RANDOM_PART))
    return split_random(s, node, inputs);
  ged_type_t type = ged_local_type(s, &node->outputs->type, sharding);
  ged_attr_t attrs[GED_MAX_ATTRS];
  for (int i = 0; i < ged_op_attr_count(node->op); i++) {
    bool is_places = node->op == GED_OP_PAD || (node->op == GED_OP_SLICE && i == GED_SLICE_STARTS);
    attrs[i] = strcmp(ged_ops[node->op].attrs[i].name, "shape") == 0
                   ? GED_INTS(type.dims, type.rank)
               : is_split && is_places ? local_places(s, node->attrs[i], sharding)
                                       : node->attrs[i];
  }
  return ged_emit(s->b, node->op, inputs, node->input_count, attrs);
}

static ged_value_t *widen_sum(ged_partitioner_t *s, const ged_node_t *node) {
  const ged_mesh_t *mesh = &s->propagation->mesh;
  unsigned axes = ged_collective_axes(mesh, node->op, node->attrs) |
                  ged_rank_group_axes(mesh, &s->propagation->group);
  ged_rank_group_t group = ged_mesh_group(mesh, axes);
  return ged_emit_collective(s->b, node->op, ged_resharded_input(s, node, 0), &group);
}

static void apply_op(ged_partitioner_t *s, const ged_node_t *node, ged_value_t **results) {
  ged_value_t *first = NULL;
  switch (s->propagation->nodes[node->id].kind) {
  case GED_WORK_AS_IS: first = apply_as_is(s, node); break;
  case GED_WORK_REDUCES: ged_partition_reduction(s, node, results); break;
  case GED_WORK_SLIDES: first = ged_partition_window(s, node); break;
  case GED_WORK_INDEXES: ged_partition_indexing(s, node, results); break;
  case GED_WORK_TAKES_HEAD: ged_partition_shared_head(s, node, results); break;
  case GED_WORK_WIDENS_SUM: first = widen_sum(s, node); break;
  }
  for (uint32_t i = 0; first && i < node->output_count; i++) results[i] = first + i;
}

ged_value_t *ged_emit_source_like(ged_builder_t *b, const ged_node_t *node,
                                  const ged_type_t *types) {
  ged_value_t *first = node->op == GED_OP_INPUT
                           ? ged_emit_input(b, node->origin.name, types)
                           : ged_emit_get_next(b, node->origin.name, types, node->output_count);
  for (uint32_t i = 0; first && i < node->output_count; i++) first[i].name = node->outputs[i].name;
  return first;
}

static void partition_source(ged_partitioner_t *s, const ged_node_t *node, ged_value_t **results) {
  bool takes_whole = s->propagation->whole_inputs;
  ged_type_t *types = GED_NEW(s->scratch, ged_type_t, node->output_count);
  for (uint32_t i = 0; i < node->output_count; i++)
    types[i] = ged_local_type(s, &node->outputs[i].type,
                              takes_whole ? &whole : ged_sharding_of(s, &node->outputs[i]));
  ged_value_t *first = s->mode == GED_FOR_A_BRANCH ? NULL : ged_emit_source_like(s->b, node, types);
  for (uint32_t i = 0; i < node->output_count; i++) {
    const ged_value_t *value = &node->outputs[i];
    results[i] = first ? first + i : ged_emit_input(s->b, node->origin.name, &types[i]);
    if (!takes_whole || ged_sharding_of(s, value)->kind != GED_SPLIT) continue;
    s->locals[value->id].whole = results[i];
    results[i] = ged_take_share(s, results[i], ged_sharding_of(s, value));
  }
}

static void assign(ged_partitioner_t *s, const ged_node_t *node) {
  ged_value_t *value = ged_resharded_input(s, node, 1);
  if (s->mode == GED_FOR_A_BRANCH)
    ged_emit_output(s->b, node->origin.name, value);
  else
    ged_emit_assign(s->b, ged_resharded_input(s, node, 0), value);
}

/* Control flow is not partitioned: every rank runs it, on whole values. */
static void copy_node(ged_partitioner_t *s, const ged_node_t *node, ged_value_t **results) {
  ged_value_t **inputs = GED_NEW(s->scratch, ged_value_t *, node->input_count);
  for (uint32_t i = 0; i < node->input_count; i++) inputs[i] = ged_resharded_input(s, node, i);
  if (s->b->status) return;
  ged_node_t *copy = ged_node_clone(s->b->graph, node);
  for (uint32_t i = 0; i < node->input_count; i++) ged_use_set(&copy->inputs[i], inputs[i]);
  for (uint32_t i = 0; i < node->output_count; i++) {
    results[i] = &copy->outputs[i];
    results[i]->type = ged_local_type(s, &results[i]->type, ged_sharding_of(s, &node->outputs[i]));
  }
  ged_node_move(copy, s->b->block, NULL);
}

static ged_value_t *declare_parameter(ged_partitioner_t *s, const ged_node_t *node) {
  ged_type_t type = ged_local_type(s, &node->outputs->type, ged_sharding_of(s, node->outputs));
  return (node->op == GED_OP_WEIGHT ? ged_emit_weight : ged_emit_variable)(s->b, node->origin.name,
                                                                           &type);
}

static void apply_boundary(ged_partitioner_t *s, const ged_node_t *node, ged_value_t **results) {
  const char *name = node->origin.name;
  switch (node->op) {
  case GED_OP_INPUT:
  case GED_OP_GET_NEXT: partition_source(s, node, results); break;
  case GED_OP_WEIGHT:
  case GED_OP_VARIABLE: *results = declare_parameter(s, node); break;
  case GED_OP_OUTPUT: ged_emit_output(s->b, name, ged_resharded_input(s, node, 0)); break;
  case GED_OP_ASSIGN: assign(s, node); break;
  default: copy_node(s, node, results);
  }
}

/* What was made for a node takes its label, and its control edges from within the same graph. */
static void keep_pins(ged_partitioner_t *s, const ged_node_t *node, ged_node_t *first) {
  for (ged_node_t *made = first; made; made = made->next) {
    if (ged_op_is(made->op, GED_BOUNDARY) && made->op != node->op) continue;
    made->stream_label = node->stream_label;
    for (uint32_t i = 0; i < node->control_count; i++) {
      ged_value_t *after = s->locals[ged_input(node, node->input_count + i)->id].own;
      if (after) ged_node_add_control(s->b->graph, made, after);
    }
  }
}

/* A sum that no op defers is made at once, so that it can travel while the ranks go on. Gives the
 * sharding to make it in, or NULL. */
static const ged_sharding_t *summed_now(const ged_partitioner_t *s, const ged_value_t *value) {
  if (ged_sharding_of(s, value)->kind != GED_PARTIAL_SUM || s->offset) return NULL;
  const ged_sharding_t *wanted = NULL;
  GED_EACH_USE (value, use) {
    if (ged_use_is_control(use)) continue;
    const ged_sharding_t *want =
        &s->propagation->nodes[use->node->id].input_shardings[use - use->node->inputs];
    if (want->kind == GED_PARTIAL_SUM) continue;
    if (!s->propagation->even_ranks || (wanted && !ged_same_sharding(want, wanted))) return &whole;
    wanted = want;
  }
  return wanted;
}

void ged_set_local_value(ged_partitioner_t *s, const ged_value_t *value, ged_value_t *own) {
  s->locals[value->id].own = own;
  if (own && !own->name) own->name = value->name;
  const ged_sharding_t *wanted = summed_now(s, value);
  if (wanted) ged_reshard(s, value, wanted);
}

static ged_status_t partition_node(ged_partitioner_t *s, const ged_node_t *node) {
  ged_value_t **results = GED_NEW(s->scratch, ged_value_t *, node->output_count);
  ged_node_t *last = s->b->block->last;
  s->b->origin = ged_intern(s->b->graph, node->origin.name);
  s->b->recomputed = node->recomputed;
  (ged_op_is(node->op, GED_BOUNDARY) ? apply_boundary : apply_op)(s, node, results);
  GED_TRY(ged_builder_finish(s->b));
  if (ged_node_pinned(node)) keep_pins(s, node, last ? last->next : s->b->block->first);
  if (node->output_count && node->origin.next)
    ged_node_add_origins(s->b->graph, (*results)->producer, node);
  for (uint32_t i = 0; i < node->output_count; i++)
    ged_set_local_value(s, &node->outputs[i], results[i]);
  s->b->recomputed = false;
  return ged_builder_finish(s->b);
}

ged_status_t ged_partition_node(ged_partitioner_t *s, const ged_node_t *node) {
  return ged_status_wrap(partition_node(s, node), "node \"%s\"", node->origin.name);
}

ged_status_t ged_partition_spmd(const ged_propagation_t *propagation, int64_t ranks, int64_t rank,
                                ged_spmd_mode_t mode, ged_graph_t *out) {
  ged_builder_t b = ged_builder(out);
  ged_arena_t scratch = {.budget = out->env.budget};
  ged_partitioner_t s = {
      propagation, &b,
      out->dims,   &scratch,
      ranks,       rank,
      mode,        GED_NEW(&scratch, ged_local_value_t, propagation->graph->value_ids)};
  if (mode >= GED_FOR_ANY_RANK) {
    b.origin = "rank";
    const ged_dim_t *symbol = ged_emit_measure(&b, ged_emit_rank(&b, &propagation->group), 0);
    if (symbol) s.rank = *symbol;
  }
  ged_status_t status = ged_builder_finish(&b);
  for (const ged_node_t *node = propagation->graph->root.first; node && !status; node = node->next)
    status = ged_partition_node(&s, node);
  ged_arena_clear(&scratch);
  return status;
}
