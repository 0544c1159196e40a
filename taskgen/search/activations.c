/* The activations of a profile (profile.h). It goes by the lifetimes of values before any
 * optimisation, and foresees the three that matter most: fusion, losses in chunks, and the
 * recomputation of elementwise ops. */
#include <math.h>

#include "passes/optimize/loss_region.h"
#include "passes/recompute/recompute.h"
#include "taskgen/search/profiler.h"

enum { MAX_REMADE_OPS = 3, NEGLIGIBLE = 16, MAX_LOSSES = 8 };

static void add_bytes(const profiler_t *p, const ged_value_t *value, double sign,
                      ged_scaled_bytes_t *to) {
  *(sharing_of(p, value) == GED_SPLIT ? &to->rows : &to->fixed) += sign * bytes_of(value);
}

static bool fuses(const ged_node_t *producer, const ged_node_t *reader) {
  return ged_op_is(producer->op, GED_ELEMENTWISE) && ged_op_is(reader->op, GED_ELEMENTWISE);
}

static void mark_chunked_losses(const profiler_t *p) {
  int losses = 0;
  GED_EACH_NODE (&p->graph->root, node) {
    ged_node_t *product = losses < MAX_LOSSES ? ged_logits_product(node) : NULL;
    losses += product != NULL;
    ged_loss_region_t region;
    if (!product || !ged_find_loss_region(p->graph, product, p->scratch, &region)) continue;
    p->out->loss_share =
        (double)ged_loss_chunk_rows(product) / (double)product->outputs->type.dims[0];
    for (size_t i = 0; i < region.span.size; i++)
      if (ged_region_node(&region, region.span.data[i]).role == GED_ROW_WISE)
        p->lifetimes[region.span.data[i]->outputs->id].in_chunks = true;
  }
}

/* The number of elementwise ops that give a node's result from values that stay, or 0. */
static int count_remade_ops(const profiler_t *p, const ged_node_t *node) {
  int count = 1;
  for (uint32_t i = 0; i < node->input_count; i++) {
    const ged_value_t *input = p->step.storages[ged_input(node, i)->id];
    const ged_lifetime_t *own = lifetime_of(p, input);
    if (ged_op_is(input->producer->op, GED_BOUNDARY) ||
        NEGLIGIBLE * bytes_of(input) <= bytes_of(node->outputs))
      continue;
    if (!own->kept && !own->remade_ops) return 0;
    count += own->remade_ops;
  }
  return count <= MAX_REMADE_OPS ? count : 0;
}

void ged_find_lifetimes(profiler_t *p) {
  p->lifetimes = GED_NEW(p->scratch, ged_lifetime_t, p->graph->value_ids);
  GED_EACH_NODE (&p->graph->root, node) {
    const ged_step_node_t *reader = &p->step.nodes[node->id];
    for (uint32_t i = 0; i < node->input_count && !ged_ops[node->op].view; i++) {
      const ged_node_t *producer = p->step.storages[ged_input(node, i)->id]->producer;
      uint32_t forward_end = p->step.nodes[producer->id].forward_end;
      ged_lifetime_t *own = lifetime_of(p, ged_input(node, i));
      own->last_read = reader->position;
      own->kept |= forward_end && reader->position > forward_end && reader->activation;
      own->stored |= own->kept || !fuses(producer, node);
    }
  }
  GED_EACH_NODE (&p->graph->root, node)
    if (ged_op_is(node->op, GED_ELEMENTWISE))
      lifetime_of(p, node->outputs)->remade_ops = count_remade_ops(p, node);
  mark_chunked_losses(p);
}

/* Weights' gradients and the optimiser's work are counted with the parameters. */
static bool is_working(const profiler_t *p, const ged_value_t *value) {
  const ged_lifetime_t *own = lifetime_of(p, value);
  return own->stored && (!own->kept || own->in_chunks) &&
         (sharing_of(p, value) == GED_SPLIT ||
          (p->step.nodes[value->producer->id].feeds_product && sharing_of(p, value) == GED_WHOLE));
}

static void add_working(const profiler_t *p) {
  enum { PLAIN, CHUNKED };
  ged_scaled_bytes_t(*freed)[2] = ged_arena_alloc(p->scratch, (p->step.length + 1) * sizeof *freed);
  ged_scaled_bytes_t live[2] = {0};
  GED_EACH_NODE (&p->graph->root, node) {
    if (!ged_is_kernel(node)) continue;
    for (const ged_value_t *value = node->outputs; value < node->outputs + node->output_count;
         value++) {
      const ged_lifetime_t *own = lifetime_of(p, value);
      if (!is_working(p, value)) continue;
      add_bytes(p, value, 1, &live[own->in_chunks]);
      add_bytes(p, value, 1, &freed[own->last_read][own->in_chunks]);
    }
    ged_layer_profile_t *layer = layer_of(p, node);
    layer->working.rows = fmax(layer->working.rows, live[PLAIN].rows);
    layer->working.fixed = fmax(layer->working.fixed, live[PLAIN].fixed);
    layer->loss_bytes = fmax(layer->loss_bytes, live[CHUNKED].rows);
    for (int i = PLAIN; i <= CHUNKED; i++) {
      live[i].rows -= freed[p->step.nodes[node->id].position][i].rows;
      live[i].fixed -= freed[p->step.nodes[node->id].position][i].fixed;
    }
  }
}

/* Adds those of a node's results that wait for the backward pass. */
static void add_waiting(const profiler_t *p, const ged_node_t *node, double sign,
                        ged_scaled_bytes_t *to) {
  for (uint32_t i = 0; i < node->output_count; i++) {
    const ged_lifetime_t *own = lifetime_of(p, &node->outputs[i]);
    if (own->kept && !own->in_chunks && !own->remade_ops) add_bytes(p, &node->outputs[i], sign, to);
  }
}

/* Until ged_profile_activations ends, a level has only what it changes. What the script marks is
 * dropped at all levels. */
static void drop_at(const profiler_t *p, const ged_node_t *node, int level, double seconds) {
  ged_layer_sums_t *sums = &layer_of(p, node)->sums;
  int index = node->recomputed ? 0 : ged_level_index(level);
  add_waiting(p, node, -1, &sums->levels[index].kept);
  sums->levels[index].seconds += p->out->repeats * seconds;
}

/* Gathering again keeps a gather's input in place of its result. */
static void drop_gather(profiler_t *p, const ged_node_t *node) {
  if (node->op != GED_OP_ALL_GATHER || !lifetime_of(p, node->outputs)->kept ||
      ged_time_kind(&p->out->options.deploy.mesh, node) != GED_AXIS_TENSOR ||
      !p->step.nodes[node->id].layer)
    return;
  drop_at(p, node, 0, ged_whole_batch_seconds(p, node));
  ged_lifetime_t *input = lifetime_of(p, ged_input(node, 0));
  if (input->kept) return;
  input->kept = true;
  add_waiting(p, p->step.storages[ged_input(node, 0)->id]->producer, 1,
              &layer_of(p, node)->sums.levels[node->recomputed ? 0 : ged_level_index(0)].kept);
}

static void drop_recomputed(const profiler_t *p) {
  ged_profile_t *out = p->out;
  ged_options_t options = ged_options_at_level(&out->options, 0);
  ged_droppables_t list = ged_list_droppable(p->graph, &p->step, &options, p->scratch);
  ged_scaled_bytes_t *replays = GED_NEW(p->scratch, ged_scaled_bytes_t, p->step.length + 1);
  double total = 0, dropped = 0;
  for (size_t i = 0; i < list.size; i++)
    total += list.data[i].node->recomputed ? 0 : list.data[i].bytes;
  for (const ged_droppable_t *each = list.data; each < list.data + list.size; each++) {
    ged_scaled_bytes_t *replay = &replays[p->step.nodes[each->node->id].layer];
    add_waiting(p, each->node, 1, replay);
    if (replay->rows > out->replayed.rows) out->replayed = *replay;
    out->has_marks |= each->node->recomputed;
    int level = dropped < total ? 1 + (int)(GED_TOP_LEVEL * dropped / total) : GED_TOP_LEVEL;
    drop_at(p, each->node, level, each->seconds);
    dropped += each->node->recomputed ? 0 : each->bytes;
  }
}

void ged_profile_activations(profiler_t *p) {
  add_working(p);
  GED_EACH_NODE (&p->graph->root, node)
    if (ged_is_kernel(node)) add_waiting(p, node, 1, &layer_of(p, node)->sums.levels[0].kept);
  GED_EACH_NODE (&p->graph->root, node) drop_gather(p, node);
  drop_recomputed(p);
  for (int64_t i = 0; i < p->out->layer_count; i++) {
    ged_layer_sums_t *sums = &p->out->layers[i].sums;
    for (int level = 1; level < GED_LEVELS; level++) {
      sums->levels[level].kept.rows += sums->levels[level - 1].kept.rows;
      sums->levels[level].kept.fixed += sums->levels[level - 1].kept.fixed;
      sums->levels[level].seconds += sums->levels[level - 1].seconds;
    }
  }
}
