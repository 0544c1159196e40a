/* A source: what the daemon keeps of a graph that a client has added, whatever its format was.
 *
 * AddGraph splits a model in two. The skeleton is an ONNX model without the values of its
 * weights. It is all that a compile reads, and with the build options it determines the plan's
 * cache key. So a model with new weights finds its old plan. The weights are listed beside it;
 * their values come with the graph or are bound later, and are needed only to load the plan on a
 * device.
 *
 * A worker makes a source. After that it belongs to the event loop, unless a function says
 * otherwise. */
#pragma once
#include "core/api/message.h"
#include "core/base/blob.h"
#include "core/base/map.h"
#include "core/import/onnx/onnx.h"
#include "core/target/options.h"
#include "session/loop/dispatcher.h"
#include "session/store/records.h"

/* Bytes with their digest and size. After a restart they are only in the state folder's store,
 * and `blob` is NULL. */
typedef struct {
  ged_stored_t file;
  ged_blob_t *blob;
} ged_content_t;

typedef struct {
  const char *name;
  ged_type_t type;
  const char *location; /* The external file that the model names for it, or NULL. */
  bool has_values;
  bool is_bound;     /* The values came from a later binding, and not with the graph. */
  ged_stored_t file; /* The stored file that has the values, from `offset` on. */
  size_t offset;
  ged_blob_t *blob; /* That file's bytes. NULL after a restart, or once a load has taken them. */
} ged_weight_t;

/* A source. Only the weights and `parsed` change after parsing. */
typedef struct {
  ged_arena_t arena;
  ged_blob_t *skeleton; /* NULL if it is only in the state folder. */
  ged_stored_t skeleton_file;
  _Atomic(struct ged_parsed_model *) parsed; /* See ged_source_take_parsed. */
  size_t node_count;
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

/* Parses, checks and hashes the request's graph. This is slow, so a worker calls it. `model` is
 * the uploaded model if the request names one by its digest. `files` has a blob for each of the
 * request's external files; those that hold weights are retained. `limits` may be NULL. */
GED_MUST_USE ged_status_t ged_source_parse(const Ged__V1__AddGraphRequest *request,
                                           const ged_blob_t *model, ged_blob_t *const *files,
                                           ged_graph_limits_t *limits, ged_budget_t *budget,
                                           ged_source_t **out);

/* To restore a source from the state folder, call these in order: create it, set its name and
 * options, derive its key from the skeleton's digest, and add each weight. The caller makes room in
 * `weights`. The texts are copied. */
ged_source_t *ged_source_create(ged_budget_t *budget);
GED_MUST_USE ged_status_t ged_source_describe(ged_source_t *source, const char *name,
                                              const Ged__V1__BuildOptions *options);
void ged_source_identify(ged_source_t *source, const ged_stored_t *skeleton);
ged_weight_t *ged_source_add_weight(ged_source_t *source, const char *name, const ged_type_t *type,
                                    const char *location);

/* Both free a source, and accept NULL. The event loop uses the second, which leaves the work to a
 * worker. */
void ged_source_destroy(ged_source_t *source);
void ged_dispose_source(ged_dispatcher_t *dispatcher, ged_source_t *source);

/* Takes over the tree that ged_source_parse decoded, and the arena that holds it, so that the first
 * compile need not parse again. NULL if none was kept: trees are several times their skeletons'
 * size, so the daemon keeps only a few MiB of them in all. Any thread may call these two. */
const Onnx__ModelProto *ged_source_take_parsed(const ged_source_t *source, ged_arena_t *out_arena);
/* Frees that tree, for a graph whose plan was found without a compile. */
void ged_source_drop_parsed(const ged_source_t *source, ged_dispatcher_t *dispatcher);

/* NULL if two sources have the same content; else a text that says what differs, such as "other
 * weights". */
const char *ged_source_difference(const ged_source_t *a, const ged_source_t *b);

/* To *bind* a weight is to give it its values after the graph was added. This refuses a file that
 * the named weight cannot be bound to. The file that it already has passes. */
GED_MUST_USE ged_status_t ged_source_check_binding(const ged_source_t *source, const char *name,
                                                   const ged_stored_t *file);

/* Gives a weight the values that have passed that check. It retains the blob. */
void ged_source_bind(ged_source_t *source, const char *name, const ged_content_t *values);

/* Sets out_data[i] to the values of the plan's i-th weight, or to NULL if they are only in the
 * store. Fails, naming the weight, if one has no values. */
GED_MUST_USE ged_status_t ged_source_find_weights(const ged_source_t *source,
                                                  const ged_plan_t *plan, const void **out_data);

/* Moves the blobs of the plan's weights to `out_blobs`, and has a worker free those of the source's
 * other weights. */
void ged_source_take_blobs(ged_source_t *source, const ged_plan_t *plan,
                           ged_dispatcher_t *dispatcher, ged_blob_t **out_blobs);

/* On a worker: reads from the state folder the weights that ged_source_find_weights left NULL in
 * `data`. `out_blobs` has one entry for each weight; the caller releases them, whatever the
 * result. */
GED_MUST_USE ged_status_t ged_source_load_weights(const ged_source_t *source,
                                                  const ged_plan_t *plan, ged_store_t *store,
                                                  const ged_cancel_t *cancel, const void **data,
                                                  ged_blob_t **out_blobs);
