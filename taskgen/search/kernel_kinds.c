/* Prices a profile's kernels (profile.h). Each kind keeps a copy of one node, cut off from its
 * graph. To price a share of the batch, the copy's operands get that share's shapes, so the cost
 * model sees the very kernel that a compile would give it. */
#include "passes/passes.h"
#include "taskgen/search/profiler.h"

typedef struct ged_kernel_kind {
  ged_node_t node;
  ged_value_t *operands;     /* Its inputs, and then its results. */
  ged_sharding_t *shardings; /* Of each. */
  uint32_t number;
  uint32_t fused; /* For an elementwise op, a bit for each operand that never reaches memory. */
  double whole_seconds;
} kind_t;

static const ged_value_t *operand_of(const ged_node_t *node, uint32_t index) {
  return index < node->input_count ? ged_input(node, index)
                                   : &node->outputs[index - node->input_count];
}

static const ged_sharding_t *sharding_of(const profiler_t *p, const ged_node_t *node,
                                         uint32_t index) {
  return index < node->input_count ? &p->shares.nodes[node->id].input_shardings[index]
                                   : &p->shares.values[operand_of(node, index)->id];
}

static uint32_t find_fused(const profiler_t *p, const ged_node_t *node) {
  uint32_t fused = 0;
  for (uint32_t i = 0; i <= node->input_count && ged_op_is(node->op, GED_ELEMENTWISE); i++)
    fused |= (uint32_t)!lifetime_of(p, operand_of(node, i))->stored << i;
  return fused;
}

static uint64_t hash_of(const profiler_t *p, const ged_node_t *node) {
  uint64_t hash = (uint64_t)find_fused(p, node) << 32 | node->op;
  for (uint32_t i = 0; i < node->input_count + node->output_count; i++) {
    const ged_type_t *type = &operand_of(node, i)->type;
    const ged_sharding_t *sharding = sharding_of(p, node, i);
    int split = sharding->kind == GED_SPLIT ? sharding->axis + 1 : 0;
    hash = ged_hash(hash + ((uint64_t)type->dtype << 16) + ((uint64_t)split << 32), type->dims,
                    (size_t)type->rank * sizeof *type->dims);
  }
  for (int i = 0; i < ged_op_attr_count(node->op) && !ged_op_is(node->op, GED_RANDOM); i++)
    hash = ged_hash(hash, node->attrs[i].ints, (size_t)node->attrs[i].count * sizeof(int64_t));
  return hash;
}

/* The time of a composite's decomposition for these operands, or 0 if that cannot be made. */
static double decomposed_seconds(const ged_profile_t *profile, const ged_node_t *node,
                                 ged_arena_t *scratch) {
  ged_builder_t b = ged_builder(ged_graph_create(&profile->graph->env));
  ged_value_t *inputs[GED_MAX_INPUTS];
  b.origin = "";
  for (uint32_t i = 0; i < node->input_count; i++)
    inputs[i] = ged_emit_input(&b, "", &ged_input(node, i)->type);
  ged_value_t *results = ged_emit(&b, node->op, inputs, node->input_count, node->attrs);
  for (uint32_t i = 0; results && i < node->output_count; i++) ged_emit_output(&b, "", &results[i]);
  ged_status_t status = ged_builder_finish(&b);
  if (!status) status = ged_pass_decompose_late(b.graph, &profile->options, scratch);
  ged_cost_model_t costs = ged_cost_model(&profile->options);
  double seconds = status ? 0 : ged_estimate_graph_seconds(&costs, b.graph, scratch);
  ged_status_free(status);
  ged_graph_destroy(b.graph);
  return seconds;
}

/* Of the ops that fuse into one kernel, those that store a result pay for the launch. */
static void leave_out_fused(const kind_t *kind, ged_kernel_work_t *work) {
  for (uint32_t i = 0; i <= kind->node.input_count; i++)
    if (kind->fused >> i & 1) work->bytes -= bytes_of(&kind->operands[i]);
  work->fused_operands = kind->fused >> kind->node.input_count & 1;
}

static double kind_seconds(const ged_profile_t *profile, kind_t *kind, int64_t rows,
                           ged_arena_t *scratch) {
  for (uint32_t i = 0; i < kind->node.input_count + kind->node.output_count; i++) {
    const ged_sharding_t *s = &kind->shardings[i];
    if (s->kind != GED_SPLIT) continue;
    int64_t own = s->extent == profile->batch
                      ? rows
                      : (int64_t)((double)s->extent * (double)rows / (double)profile->batch);
    kind->operands[i].type.dims[s->axis] = s->outer * ged_max(own, 1) * s->inner;
  }
  double seconds = ged_op_is(kind->node.op, GED_DECOMPOSES_LATE)
                       ? decomposed_seconds(profile, &kind->node, scratch)
                       : 0;
  if (seconds > 0) return seconds;
  ged_cost_model_t costs = ged_cost_model(&profile->options);
  ged_kernel_work_t work = ged_estimate_work(&costs, profile->graph, &kind->node, scratch);
  if (work.fused_operands) leave_out_fused(kind, &work);
  return ged_work_seconds(&costs, &work);
}

static const ged_attr_t *copy_attrs(const ged_node_t *node, ged_arena_t *arena) {
  ged_attr_t *attrs = GED_NEW(arena, ged_attr_t, ged_op_attr_count(node->op));
  for (int i = 0; i < ged_op_attr_count(node->op); i++) {
    attrs[i] = node->attrs[i];
    if (attrs[i].count)
      attrs[i].ints =
          ged_arena_copy(arena, attrs[i].ints, (size_t)attrs[i].count * sizeof(int64_t));
  }
  return attrs;
}

static kind_t *new_kind(const profiler_t *p, const ged_node_t *node) {
  ged_arena_t *arena = p->out->arena;
  uint32_t count = node->input_count + node->output_count;
  kind_t *kind = GED_NEW(arena, kind_t, 1);
  kind->operands = GED_NEW(arena, ged_value_t, count);
  kind->shardings = GED_NEW(arena, ged_sharding_t, count);
  kind->node = (ged_node_t){node->op,
                            .input_count = node->input_count,
                            .output_count = node->output_count,
                            .inputs = GED_NEW(arena, ged_use_t, node->input_count),
                            .outputs = kind->operands + node->input_count,
                            .attrs = copy_attrs(node, arena)};
  for (uint32_t i = 0; i < count; i++) {
    kind->operands[i] = (ged_value_t){.producer = &kind->node, .type = operand_of(node, i)->type};
    kind->shardings[i] = *sharding_of(p, node, i);
    if (i < node->input_count) kind->node.inputs[i] = (ged_use_t){&kind->operands[i], &kind->node};
  }
  kind->fused = find_fused(p, node);
  kind->number = (uint32_t)p->out->kinds.size;
  kind->whole_seconds = kind_seconds(p->out, kind, p->out->batch, p->scratch);
  GED_PUSH(arena, &p->out->kinds, kind);
  return kind;
}

static const kind_t *kind_of(profiler_t *p, const ged_node_t *node) {
  uint64_t hash = hash_of(p, node);
  kind_t *kind = ged_map_find(&p->kinds, &hash, sizeof hash);
  if (kind) return kind;
  const void *key = ged_arena_copy(p->scratch, &hash, sizeof hash);
  return *ged_map_slot(&p->kinds, p->scratch, key, sizeof hash) = new_kind(p, node);
}

void ged_add_kernel(profiler_t *p, const ged_node_t *node, double count) {
  GED_PUSH(p->out->arena, &p->out->kernels,
           (ged_kernel_use_t){kind_of(p, node)->number, p->layers[node->id], count});
}

double ged_whole_batch_seconds(profiler_t *p, const ged_node_t *node) {
  return kind_of(p, node)->whole_seconds;
}

int ged_time_kind(const ged_mesh_t *mesh, const ged_node_t *node) {
  if (!ged_op_is(node->op, GED_COLLECTIVE)) return GED_TIME_COMPUTE;
  ged_rank_group_t group = ged_rank_group_of(node->op, node->attrs);
  return __builtin_ctz(ged_rank_group_axes(mesh, &group) | 1U << GED_AXIS_DATA);
}

static ged_prices_t price(const ged_profile_t *profile, int64_t rows) {
  ged_arena_t scratch = {.budget = profile->arena->budget};
  double *layers = GED_NEW(profile->arena, double, profile->layer_count), total = 0;
  double *each = GED_NEW(&scratch, double, profile->kinds.size);
  double *all = GED_NEW(&scratch, double, profile->kinds.size);
  ged_prices_t prices = {rows, layers};
  for (size_t i = 0; i < profile->kinds.size; i++)
    each[i] = kind_seconds(profile, profile->kinds.data[i], rows, &scratch);
  for (size_t i = 0; i < profile->kernels.size; i++) {
    const ged_kernel_use_t *use = &profile->kernels.data[i];
    double seconds = use->count * each[use->kind];
    layers[use->layer] += seconds;
    all[use->kind] += seconds;
    total += seconds;
  }
  for (size_t i = 0; i < profile->kinds.size && total > 0; i++)
    prices.parts[ged_time_kind(&profile->options.deploy.mesh, &profile->kinds.data[i]->node)] +=
        all[i] / total;
  if (total <= 0) prices.parts[GED_TIME_COMPUTE] = 1;
  ged_arena_clear(&scratch);
  return prices;
}

ged_prices_t ged_profile_prices(ged_profile_t *profile, int64_t rows) {
  for (size_t i = 0; i < profile->prices.size; i++)
    if (profile->prices.data[i].rows == rows) return profile->prices.data[i];
  ged_prices_t prices = price(profile, rows);
  GED_PUSH(profile->arena, &profile->prices, prices);
  return prices;
}
