/* Loads a graph's model, and counts it in its session's memory. The load takes the weights' blobs
 * from the source and frees each once it is read, so one that fails keeps what it has done, and the
 * next run goes on from there. Only the run that has the graph's turn calls these functions. */
#pragma once
#include "core/base/blob.h"
#include "runtime/runtime.h"

struct ged_held_graph;

/* A load that has begun. Zero-initialise it. */
typedef struct {
  size_t weight_count;
  const void **weights; /* In the plan's order. NULL for those that are only in the store. */
  ged_blob_t **blobs;   /* What holds each, until it has been read. */
  ged_model_t *model;   /* Unfinished, or NULL. */
} ged_loading_t;

/* On the loop, for a graph without a model. Refuses a weight that has no values, and a model that
 * is too large for the session. */
GED_MUST_USE ged_status_t ged_loading_begin(struct ged_held_graph *graph);

/* On a worker, after that. Success clears the graph's load. */
GED_MUST_USE ged_status_t ged_loading_finish(struct ged_held_graph *graph, ged_context_t *context,
                                             const ged_cancel_t *cancel, ged_model_t **out);

/* On the loop, after a worker has loaded or run the model: counts what that really holds. */
void ged_loading_recount(struct ged_held_graph *graph);

/* From any thread. */
void ged_loading_clear(ged_loading_t *loading);
