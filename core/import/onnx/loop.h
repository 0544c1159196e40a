/* Lowers control flow whose bodies are subgraphs of the model: ONNX's Loop, Scan and If, and GE's
 * While and Case.
 *
 * A loop's body runs many times. *Carried* values pass from each iteration to the next, *scanned*
 * ones give each iteration a slice, and *collected* ones are stacked from all iterations. The loop
 * either stays *rolled*, as one core While (core/ir/subgraph.h), or is unrolled into a copy of the
 * body for each iteration. */
#pragma once
#include "core/import/onnx/node.h"

/* One loop, as the lowering of its operator describes it to onnx_lower_loop. */
typedef struct {
  onnx_body_t *body;
  size_t first_input, first_output; /* Of the carried values, in the node's and the body's lists. */
  size_t carried_count, collected_count;
  ged_value_t *trips; /* The most iterations, an i64 scalar, or NULL. */
  /* Whether to start. Unless it is NULL, the body's first output says whether to go on. */
  ged_value_t *condition;
  ged_value_t **scanned; /* Each gives an iteration one slice along axis 0. */
  size_t scanned_count;
  ged_value_t **collected; /* Set by onnx_lower_loop: the iterations' values along axis 0. */
} onnx_body_loop_t;

/* Lowers a loop, and sets the node's first outputs to the final carried values. The loop stays
 * rolled if it can: if it carries tensors of fixed ranks, and its body needs no iteration's values
 * at compile time. One that carries a sequence is unrolled if it can be, and else may only append.
 * False after an error. */
bool onnx_lower_loop(import_node_t *n, onnx_body_loop_t *loop);

/* Lowers an If or a Case. The node's results are those of the branch that the scalar `index`
 * numbers, or of the last if it is out of range. `names` lists the attributes that hold the
 * branches, 1 to ONNX_MAX_ATTRIBUTES of them. */
void onnx_lower_branches(import_node_t *n, ged_value_t *index, const char *const *names,
                         size_t count);
