/* Loads a graph's plan and weights onto the device, at its first run, and counts the resulting
 * model (the loaded plan) against its session's memory.
 *
 * The load takes the blobs of the weights from the graph's source (session/cache/source.h) and
 * frees each once it has been read, so that weights are not held twice. A load that fails or is
 * cancelled therefore keeps what it has done, and the next run goes on from there. Only the run
 * that holds the graph's lock calls these functions. */
#pragma once
#include "core/base/blob.h"
#include "runtime/runtime.h"

struct ged_held_graph;

/* A load that has begun. Zero-initialise it. */
typedef struct {
  size_t weight_count;
  const void **weights; /* In the plan's order. NULL for those that are only on disk. */
  ged_blob_t **blobs;   /* What holds each, until it has been read. */
  ged_model_t *model;   /* Unfinished, or NULL. */
} ged_loading_t;

/* Begins a load, on the event loop, for a graph without a model. Refuses a weight that has no
 * values, and a model that is too large for the session. */
GED_MUST_USE ged_status_t ged_loading_begin(struct ged_held_graph *graph);

/* Does the loading, on a worker, after ged_loading_begin. Success clears graph->loading, and has
 * the model's later growth count against the session's limit. */
GED_MUST_USE ged_status_t ged_loading_finish(struct ged_held_graph *graph, ged_context_t *context,
                                             const ged_cancel_t *cancel, ged_model_t **out);

/* On the event loop, after a worker has loaded or run the model: counts what that really holds. */
void ged_loading_recount(struct ged_held_graph *graph);

/* Frees what an unfinished load holds. Any thread may call it. */
void ged_loading_clear(ged_loading_t *loading);
