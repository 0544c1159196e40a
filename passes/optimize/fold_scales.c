/* Folds a per-channel scale and shift, such as an inference batch norm, into the convolution before
 * it: (conv(x, w) + b) * s becomes conv(x, w * s) + b * s. The new filter and bias depend on
 * weights alone, so they are computed once, when the plan is loaded. */
#include "passes/passes.h"
#include "passes/rewrite.h"

/* A convolution with a filter known at load, and perhaps a bias, whose result one node reads. */
typedef struct {
  ged_node_t *conv;
  ged_value_t *bias;
} layer_t;

/* Whether a value is known at load, and varies along the channels of `image` at most. */
static bool per_channel(const ged_value_t *value, const ged_type_t *image) {
  const ged_type_t *type = &value->type;
  if (!value->producer->at_load || type->rank > image->rank) return false;
  for (int axis = 0; axis < type->rank; axis++)
    if (type->dims[axis] != 1 && image->rank - type->rank + axis != 1) return false;
  return true;
}

/* The input of a binary node whose other input, put in *out_other, is per channel. */
static ged_value_t *beside_per_channel(const ged_node_t *node, ged_value_t **out_other) {
  for (size_t i = 0; i < 2; i++) {
    ged_value_t *x = ged_input(node, i);
    *out_other = ged_input(node, 1 - i);
    if (x->use_count == 1 && ged_same_type(&x->type, &node->outputs->type) &&
        per_channel(*out_other, &x->type))
      return x;
  }
  return NULL;
}

static bool match_layer(ged_value_t *x, layer_t *layer) {
  *layer = (layer_t){0};
  ged_node_t *add = ged_produced_by(x, GED_OP_ADD);
  if (add) x = beside_per_channel(add, &layer->bias);
  if (x) layer->conv = ged_produced_by(x, GED_OP_CONV);
  return layer->conv && !layer->conv->at_load && ged_input(layer->conv, 1)->producer->at_load;
}

static ged_value_t *scale_layer(ged_builder_t *b, const layer_t *layer, ged_value_t *scale) {
  ged_value_t *filter = ged_input(layer->conv, 1);
  ged_dim_t dims[] = {ged_type_elements(&scale->type), 1, 1, 1, 1};
  ged_value_t *per_feature = ged_emit_reshape(b, scale, dims, (size_t)filter->type.rank);
  ged_value_t *inputs[] = {ged_input(layer->conv, 0),
                           ged_emit_binary(b, GED_OP_MUL, filter, per_feature)};
  ged_value_t *y = ged_emit(b, GED_OP_CONV, inputs, 2, layer->conv->attrs);
  if (!y) return NULL;
  inputs[1]->name = filter->name;
  y->producer->origin = layer->conv->origin;
  ged_node_add_origins(b->graph, y->producer, b->before);
  if (!layer->bias) return y;
  return ged_emit_binary(b, GED_OP_ADD, y, ged_emit_binary(b, GED_OP_MUL, layer->bias, scale));
}

/* 16-bit filters are left alone, since scaling one could overflow it. */
static ged_value_t *fold(ged_builder_t *b, ged_node_t *node) {
  if ((node->op != GED_OP_MUL && node->op != GED_OP_ADD) || node->outputs->type.dtype != GED_F32)
    return NULL;
  ged_value_t *term, *x = beside_per_channel(node, &term);
  layer_t layer;
  if (!x || !match_layer(x, &layer)) return NULL;
  if (node->op == GED_OP_MUL) return scale_layer(b, &layer, term);
  if (!layer.bias) return NULL;
  return ged_emit_binary(b, GED_OP_ADD, layer.conv->outputs,
                         ged_emit_binary(b, GED_OP_ADD, layer.bias, term));
}

ged_status_t ged_pass_fold_scales(ged_graph_t *graph, ged_arena_t *scratch) {
  (void)scratch;
  return ged_rewrite(graph, fold);
}
