/* A graph as a client added it, parsed: what a compile needs, and apart from that, its weights. */
#pragma once
#include "core/blob.h"
#include "core/map.h"
#include "core/message.h"
#include "core/options.h"
#include "session/executor.h"

typedef struct {
  const char *name;
  ged_type_t type;
  const char *location; /* The external file that the model names for it, or NULL. */
  bool has_values;
  ged_blob_t *blob; /* Holds them from `offset` on, until they are on the device. */
  size_t offset;
  ged_digest_hex_t binding; /* The digest of the blob that was bound to it, if one was. */
} ged_weight_t;

/* Only the weights change after parsing. */
typedef struct {
  ged_arena_t arena;
  ged_blob_t *skeleton;
  size_t node_count;
  uint32_t nesting;
  ged_options_t options;
  Ged__V1__BuildOptions *given_options; /* As they were spelt. */
  ged_digest_t name_digest;
  ged_digest_hex_t key;
  ged_digest_t graph_digest;
  ged_digest_t weights_digest; /* Of the values that came with the graph, and of their files. */
  ged_weight_t *weights;
  size_t weight_count;
  ged_map_t weights_by_name;
} ged_source_t;

/* Takes time. `model` is the blob that a digest names, and `files` has one for each of the
 * request's files; those that hold weights are retained. */
GED_MUST_USE ged_status_t ged_source_parse(const Ged__V1__AddGraphRequest *request,
                                           const ged_blob_t *model, ged_blob_t *const *files,
                                           ged_budget_t *budget, ged_source_t **out);

/* These accept NULL. The loop uses the second, which leaves the work to a worker. */
void ged_source_destroy(ged_source_t *source);
void ged_dispose_source(ged_executor_t *executor, ged_source_t *source);

/* NULL for the same content; else what differs, such as "other weights". */
const char *ged_source_difference(const ged_source_t *a, const ged_source_t *b);

/* Gives each weight of the request its blob, or changes nothing. */
GED_MUST_USE ged_status_t ged_source_bind(ged_source_t *source,
                                          const Ged__V1__BindWeightsRequest *request,
                                          ged_blob_t *const *blobs);

/* Finds the values of a plan's weights, or names one that has none. */
GED_MUST_USE ged_status_t ged_source_find_weights(const ged_source_t *source,
                                                  const ged_plan_t *plan, const void **out_data);
