/* The activations of a profile (profile.h). It goes by the lifetimes of values before any
 * optimisation, and foresees the three that matter most: fusion, losses in chunks, and the
 * recomputation of elementwise ops. */
#include <math.h>

#include "passes/optimize/loss_region.h"
#include "passes/recompute/recompute.h"
#include "taskgen/search/profiler.h"

enum { MAX_REMADE_OPS = 3, MAX_LOSSES = 8 };

/* What is known of a value that is no view. */
typedef struct {
  uint32_t last_read; /* A position. */
  bool kept;          /* The backward pass reads it. */
  bool stored;        /* Some reader would not be fused with its producer. */
  bool in_chunks;
  int remade_ops; /* How many elementwise ops give it from what is kept; 0 if that cannot be done.
                   */
} storage_t;

static void add_bytes(const profiler_t *p, const ged_value_t *value, double sign,
                      ged_scaled_bytes_t *to) {
  *(sharing_of(p, value) == GED_SPLIT ? &to->rows : &to->fixed) += sign * bytes_of(value);
}

static bool fuses(const ged_node_t *producer, const ged_node_t *reader) {
  return ged_op_is(producer->op, GED_ELEMENTWISE) && ged_op_is(reader->op, GED_ELEMENTWISE);
}

static storage_t *find_lifetimes(const profiler_t *p) {
  storage_t *storages = GED_NEW(p->scratch, storage_t, p->graph->value_ids);
  GED_EACH_NODE (&p->graph->root, node) {
    uint32_t position = p->step.nodes[node->id].position;
    for (uint32_t i = 0; i < node->input_count && !ged_ops[node->op].view; i++) {
      const ged_value_t *value = p->step.storages[ged_input(node, i)->id];
      uint32_t forward_end = p->step.nodes[value->producer->id].forward_end;
      storage_t *own = &storages[value->id];
      own->last_read = position;
      own->kept |= forward_end && position > forward_end && p->step.nodes[node->id].activation;
      own->stored |= own->kept || !fuses(value->producer, node);
    }
  }
  return storages;
}

static void mark_chunked_losses(const profiler_t *p, storage_t *storages) {
  int losses = 0;
  GED_EACH_NODE (&p->graph->root, node) {
    ged_node_t *product = losses < MAX_LOSSES ? ged_logits_product(node) : NULL;
    losses += product != NULL;
    ged_loss_region_t region;
    if (!product || !ged_find_loss_region(p->graph, product, p->scratch, &region)) continue;
    p->out->loss_share =
        (double)ged_loss_chunk_rows(product) / (double)product->outputs->type.dims[0];
    for (size_t i = 0; i < region.span.size; i++)
      storages[region.span.data[i]->outputs->id].in_chunks |=
          ged_region_node(&region, region.span.data[i]).role == GED_ROW_WISE;
  }
}

/* The number of elementwise ops that give a node's result from values that stay, or 0. */
static int count_remade_ops(const profiler_t *p, const storage_t *storages,
                            const ged_node_t *node) {
  int count = 1;
  for (uint32_t i = 0; i < node->input_count; i++) {
    const ged_value_t *input = p->step.storages[ged_input(node, i)->id];
    const storage_t *own = &storages[input->id];
    if (ged_op_is(input->producer->op, GED_BOUNDARY) ||
        16 * bytes_of(input) <= bytes_of(node->outputs))
      continue;
    if (!own->kept && !own->remade_ops) return 0;
    count += own->remade_ops;
  }
  return ged_op_is(node->op, GED_ELEMENTWISE) && count <= MAX_REMADE_OPS ? count : 0;
}

static void add_kept(profiler_t *p, storage_t *storages, const ged_node_t *node) {
  ged_layer_sums_t *sums = &layer_of(p, node)->sums;
  storages[node->outputs->id].remade_ops = count_remade_ops(p, storages, node);
  for (const ged_value_t *value = node->outputs; value < node->outputs + node->output_count;
       value++) {
    const storage_t *own = &storages[value->id];
    if (!own->kept || own->in_chunks) continue;
    add_bytes(p, value, 1, &sums->kept);
    if (own->remade_ops) add_bytes(p, value, 1, &sums->cheap);
  }
}

/* Gathering again keeps a gather's input in place of its result. A script's marks imply that. */
static void add_gather(profiler_t *p, storage_t *storages, const ged_node_t *node) {
  if (node->op != GED_OP_ALL_GATHER || !storages[node->outputs->id].kept ||
      ged_time_kind(&p->out->options.deploy.mesh, node) != GED_AXIS_TENSOR ||
      !p->step.nodes[node->id].layer)
    return;
  ged_layer_sums_t *sums = &layer_of(p, node)->sums;
  storage_t *input = &storages[p->step.storages[ged_input(node, 0)->id]->id];
  double saved = bytes_of(node->outputs) - (input->kept ? 0 : bytes_of(ged_input(node, 0)));
  double seconds = p->out->repeats * ged_whole_batch_seconds(p, node);
  input->kept = true;
  if (node->recomputed)
    sums->kept.rows -= saved, sums->marked_seconds += seconds;
  else
    sums->gathered_bytes += saved, sums->gather_seconds += seconds;
}

/* Weights' gradients and the optimiser's work are counted with the parameters. */
static bool is_working(const profiler_t *p, const storage_t *storages, const ged_value_t *value) {
  const storage_t *own = &storages[value->id];
  return own->stored && (!own->kept || own->in_chunks) &&
         (sharing_of(p, value) == GED_SPLIT ||
          (p->step.nodes[value->producer->id].feeds_product && sharing_of(p, value) == GED_WHOLE));
}

static void add_working(const profiler_t *p, const storage_t *storages) {
  enum { PLAIN, CHUNKED };
  ged_scaled_bytes_t(*freed)[2] = ged_arena_alloc(p->scratch, (p->step.length + 1) * sizeof *freed),
  live[2] = {0};
  GED_EACH_NODE (&p->graph->root, node) {
    if (!ged_is_kernel(node)) continue;
    for (const ged_value_t *value = node->outputs; value < node->outputs + node->output_count;
         value++) {
      const storage_t *own = &storages[value->id];
      if (!is_working(p, storages, value)) continue;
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

static void add_results(const profiler_t *p, const storage_t *storages, const ged_node_t *node,
                        double sign, ged_scaled_bytes_t *to) {
  for (uint32_t i = 0; i < node->output_count; i++)
    if (storages[node->outputs[i].id].kept) add_bytes(p, &node->outputs[i], sign, to);
}

static void add_droppable(const profiler_t *p, const storage_t *storages) {
  ged_profile_t *out = p->out;
  ged_options_t options = ged_options_at_level(&out->options, 0);
  ged_droppables_t list = ged_list_droppable(p->graph, &p->step, &options, p->scratch);
  ged_scaled_bytes_t *replays = GED_NEW(p->scratch, ged_scaled_bytes_t, p->step.length + 1);
  double bytes = 0, seconds = 0;
  for (const ged_droppable_t *each = list.data; each < list.data + list.size; each++) {
    ged_layer_sums_t *sums = &layer_of(p, each->node)->sums;
    ged_scaled_bytes_t *replay = &replays[p->step.nodes[each->node->id].layer];
    add_results(p, storages, each->node, 1, replay);
    if (replay->rows > out->replayed.rows) out->replayed = *replay;
    if (each->node->recomputed) {
      out->has_marks = true;
      add_results(p, storages, each->node, -1, &sums->kept);
      if (storages[each->node->outputs->id].remade_ops)
        add_results(p, storages, each->node, -1, &sums->cheap);
      sums->marked_seconds += out->repeats * each->seconds;
      continue;
    }
    add_results(p, storages, each->node, 1, &sums->droppable);
    sums->drop_seconds += out->repeats * each->seconds;
    bytes += each->bytes;
    seconds += each->seconds;
  }
  double dropped = 0, spent = 0;
  for (size_t i = 0, level = 1; level <= GED_TOP_LEVEL && seconds > 0; level++) {
    for (; i < list.size && dropped < bytes * (double)level / GED_TOP_LEVEL; i++) {
      dropped += list.data[i].node->recomputed ? 0 : list.data[i].bytes;
      spent += list.data[i].node->recomputed ? 0 : list.data[i].seconds;
    }
    out->drop_curve[level] = spent / seconds;
  }
}

void ged_profile_activations(profiler_t *p) {
  storage_t *storages = find_lifetimes(p);
  mark_chunked_losses(p, storages);
  GED_EACH_NODE (&p->graph->root, node)
    if (ged_is_kernel(node) && node->output_count) add_kept(p, storages, node);
  add_working(p, storages);
  GED_EACH_NODE (&p->graph->root, node) add_gather(p, storages, node);
  add_droppable(p, storages);
}
