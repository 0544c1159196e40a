/* Finds the ops around a classification loss that can be computed a few rows at a time.
 *
 * A language model's *logits* are a product of [tokens, hidden] by [hidden, classes], and may be
 * larger than all its other activations together. A *loss region* is that product and the ops that
 * follow from it and treat each token's *row* by itself: casts, a bias, a soft cap, the loss, its
 * gradient. It ends at the gradient's products. No value with about a column for each class may be
 * read outside it, so chunk_losses.c can compute it in chunks of rows and never hold one whole.
 *
 * A gradient may need a sum over all rows of the loss. So each node has a *sweep*: how many times a
 * path to it leaves the region and comes back. Usually all of a region is in sweep 0. */
#pragma once
#include "core/ir/builder.h"

/* How a value is read as a matrix [rows, width]. */
typedef struct {
  int axis; /* That of the width, or -1 if the width is 1. The other axes count the rows. */
  /* The Slice that has left out some of the product's rows, as a shift by one token does; or NULL.
   * A chunk still holds those rows, and their results are dropped. */
  const ged_node_t *window;
} ged_row_form_t;

typedef enum {
  GED_OUTSIDE_REGION,
  GED_ROW_WISE,    /* Each row of its results comes from the same row of its inputs. */
  GED_ROW_PRODUCT, /* The same, but the region ends here: the gradient of the hidden states. */
  GED_ROW_SUM,     /* A sum over all rows: the gradient of the weight or of the bias. */
} ged_region_role_t;

typedef struct {
  ged_region_role_t role;
  uint32_t sweep;
  ged_row_form_t form; /* Of its results; for a sum, of the input that the region gives it. */
} ged_region_node_t;

typedef struct {
  ged_graph_t *graph;
  ged_node_t *product;
  GED_VEC(ged_node_t *) span; /* All nodes from the product to the region's last, in order. */
  ged_region_node_t *nodes;   /* By id, below `node_ids`. */
  uint32_t node_ids, last_sweep;
} ged_loss_region_t;

/* The product that gives a CrossEntropy's or a LogSoftmax's logits, if it has many more columns
 * than its first factor. Otherwise, and for any other node, NULL. */
ged_node_t *ged_logits_product(const ged_node_t *loss);

/* chunk_losses.c: the fewest rows of that product that a chunk has. */
int64_t ged_loss_chunk_rows(const ged_node_t *product);

/* False if the whole of some value with a column for each class is needed. */
bool ged_find_loss_region(ged_graph_t *graph, ged_node_t *product, ged_arena_t *scratch,
                          ged_loss_region_t *out);

ged_region_node_t ged_region_node(const ged_loss_region_t *region, const ged_node_t *node);

/* Whether a node of that sweep computes `value` with each chunk, rather than reading it whole. */
bool ged_is_chunk_local(const ged_loss_region_t *region, const ged_value_t *value, uint32_t sweep);

/* Whether a value from outside the region is as large as the logits, and is cheap to compute for
 * each chunk, as the labels' one-hot matrix is. */
bool ged_is_repeatable(const ged_loss_region_t *region, const ged_value_t *value, int axis);

/* The axis of a reshape's or a transpose's input that becomes `axis` of its result, if the other
 * axes give the same rows in the same order. Otherwise -1. */
int ged_viewed_axis(const ged_loss_region_t *region, const ged_node_t *view, int axis);

/* The axis of an elementwise op's operand that lies along `axis` of its result, or -1. */
int ged_operand_axis(const ged_type_t *operand, const ged_type_t *result, int axis);

static inline ged_dim_t ged_row_width(const ged_type_t *type, int axis) {
  return axis < 0 ? 1 : type->dims[axis];
}

/* Whether every axis but `axis` has extent 1. */
bool ged_is_one_row(const ged_type_t *type, int axis);
