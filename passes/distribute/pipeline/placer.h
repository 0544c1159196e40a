/* What the files that place nodes on stages share. */
#pragma once
#include "passes/distribute/pipeline/placement.h"

enum { NONE = -1 };

/* Of a node. */
typedef struct {
  bool trunk;
  bool turns;    /* The backward pass follows it. */
  bool anchored; /* It reads something that has a layer or a stage already. */
  int64_t layer;
} trait_t;

/* Of a value. */
typedef struct {
  bool fed;                     /* It depends on the batch. */
  const ged_value_t *parameter; /* If not: the largest tensor of real numbers that it comes from. */
  int64_t first_read;           /* The first layer whose forward pass reads it. */
  int64_t lowest, highest;      /* Of all the layers that have it. */
} note_t;

typedef struct {
  ged_placement_t *p;
  ged_arena_t *arena;
  trait_t *traits;
  note_t *notes;
  const ged_value_t *last_parameter; /* NULL unless the graph trains. */
  ged_layer_t *layers;
  int64_t layer_count;
} placer_t;

static inline trait_t *trait_of(const placer_t *x, const ged_node_t *node) {
  return &x->traits[node->id];
}

static inline note_t *note_of(const placer_t *x, const ged_value_t *value) {
  return &x->notes[value->id];
}

static inline const ged_value_t *operand(const placer_t *x, const ged_node_t *node, size_t input) {
  return ged_base(x->p, ged_input(node, input));
}

static inline const ged_value_t *parameter_of(const placer_t *x, const ged_node_t *node,
                                              size_t input) {
  return note_of(x, ged_input(node, input))->parameter;
}

static inline bool floats(const placer_t *x, const ged_value_t *value) {
  return ged_node_stage(x->p, value->producer)->floats;
}

static inline bool is_heavy(const ged_node_t *node) { return ged_ops[node->op].flops; }

static inline bool is_real(const ged_value_t *value) {
  return ged_dtype_in(value->type.dtype, GED_FLOATS);
}

static inline int64_t size_of(const ged_value_t *value) { return ged_type_elements(&value->type); }

static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

static inline void lower(int64_t *least, int64_t value) {
  if (*least == NONE || value < *least) *least = value;
}

/* layers.c: once it is known what floats, finds the trunk, its backward pass, and its layers with
 * their costs. */
void ged_find_layers(placer_t *x);
