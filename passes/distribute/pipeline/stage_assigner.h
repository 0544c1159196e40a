/* The working state of pipeline stage assignment (stage_assignment.h), private to its two files.
 *
 * stage_assignment.c first records for each value whether it depends on the batch or on which
 * parameter, and finds the cheap nodes that every stage may duplicate. layers.c then gives each
 * node of the model's forward and backward computation a layer, and each layer a time and a
 * traffic. From those, stage_assignment.c gives all nodes their stages. */
#pragma once
#include "passes/distribute/pipeline/stage_assignment.h"

enum { NONE = -1 };

/* What is known of a node. */
typedef struct {
  /* The node is part of the model's forward or backward computation, and so has a layer. */
  bool in_layers;
  bool ends_forward; /* The node multiplies by the last parameter, so the backward pass follows. */
  bool anchored;     /* The node reads a value that has a layer or a stage already. */
  int64_t layer;
} node_info_t;

/* What is known of a value. */
typedef struct {
  bool from_batch; /* The value depends on the batch. */
  /* Unless from_batch: the largest floating-point tensor that the value is computed from. */
  const ged_value_t *parameter;
  int64_t first_read;      /* The first layer whose forward pass reads it. */
  int64_t lowest, highest; /* The first and last layer that makes or reads it. */
} value_info_t;

typedef struct {
  ged_stage_assignment_t *p;
  ged_arena_t *arena;
  node_info_t *node_infos;
  value_info_t *value_infos;
  const ged_value_t *last_parameter; /* NULL unless the graph trains. */
  ged_layer_t *layers;
  int64_t layer_count;
} assigner_t;

static inline node_info_t *node_info(const assigner_t *x, const ged_node_t *node) {
  return &x->node_infos[node->id];
}

static inline value_info_t *value_info(const assigner_t *x, const ged_value_t *value) {
  return &x->value_infos[value->id];
}

/* A node's input or, if that is a view which each stage duplicates, the value that it views. */
static inline const ged_value_t *operand(const assigner_t *x, const ged_node_t *node,
                                         size_t input) {
  return ged_view_base(x->p, ged_input(node, input));
}

static inline const ged_value_t *parameter_of(const assigner_t *x, const ged_node_t *node,
                                              size_t input) {
  return value_info(x, ged_input(node, input))->parameter;
}

static inline bool duplicated(const assigner_t *x, const ged_value_t *value) {
  return ged_node_stage(x->p, value->producer)->duplicated;
}

/* Whether a node does more than one operation for each element, as a product does. */
static inline bool is_heavy(const ged_node_t *node) { return ged_ops[node->op].flops; }

static inline bool is_real(const ged_value_t *value) {
  return ged_dtype_in(value->type.dtype, GED_FLOATS);
}

static inline int64_t size_of(const ged_value_t *value) { return ged_type_elements(&value->type); }

static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

/* Lowers *least, which may be NONE, to `value`. */
static inline void lower(int64_t *least, int64_t value) {
  if (*least == NONE || value < *least) *least = value;
}

/* layers.c: once the duplicated nodes are known, finds the backward pass, and the layers with their
 * costs. */
void ged_find_layers(assigner_t *x);
