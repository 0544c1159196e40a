#include "session/source.h"

#include <inttypes.h>

#include "core/alloc.h"
#include "core/ge/ge.h"
#include "core/native.h"
#include "core/onnx/onnx.h"
#include "core/wire.h"
#include "taskgen/compile.h"

static ged_status_t open_file(void *context, const char *location, const void **out_data,
                              size_t *out_size) {
  const ged_blob_t *blob = ged_map_get(context, location);
  if (!blob) return ged_error(GED_NOT_FOUND, "file \"%s\" was not sent", location);
  *out_data = blob->data;
  *out_size = blob->size;
  return GED_OK;
}

static ged_status_t model_bytes(const Ged__V1__AddGraphRequest *request, const ged_blob_t *model,
                                ged_arena_t *arena, ProtobufCBinaryData *out) {
  switch (request->source_case) {
  case GED__V1__ADD_GRAPH_REQUEST__SOURCE_GRAPH:
    return ged_native_to_onnx(request->graph, arena, out);
  case GED__V1__ADD_GRAPH_REQUEST__SOURCE_ONNX: *out = request->onnx; return GED_OK;
  case GED__V1__ADD_GRAPH_REQUEST__SOURCE_ONNX_DIGEST:
    *out = (ProtobufCBinaryData){model->size, model->data};
    return GED_OK;
  case GED__V1__ADD_GRAPH_REQUEST__SOURCE_AIR:
    return ged_ge_to_onnx(request->air.data, request->air.len, arena, out);
  case GED__V1__ADD_GRAPH_REQUEST__SOURCE_AIR_DIGEST:
    return ged_ge_to_onnx(model->data, model->size, arena, out);
  default: return ged_invalid("one of graph, onnx, onnx_digest, air and air_digest must be set");
  }
}

/* Folds one more thing into the digest by which a graph's weights are told from others. */
static void mix(ged_source_t *source, const void *data, size_t size) {
  ged_digest_t pair[] = {source->weights_digest, ged_digest(data, size)};
  source->weights_digest = ged_digest(pair, sizeof pair);
}

static ged_status_t take_values(ged_source_t *source, const ged_onnx_weight_t *parsed,
                                const ged_map_t *files, ged_weight_t *weight) {
  size_t size = (size_t)ged_type_bytes(&parsed->type);
  ged_blob_t *file = parsed->location ? ged_map_get(files, parsed->location) : NULL;
  if (parsed->data) {
    GED_TRY(ged_blob_copy(parsed->data, size, source->arena.budget, "it", &weight->blob));
    mix(source, parsed->data, size);
  } else if (file) {
    GED_TRY(ged_weight_check_file(parsed, file->size));
    weight->blob = ged_blob_retain(file);
    weight->offset = parsed->offset;
    mix(source, file->digest.text, sizeof file->digest.text);
  }
  weight->has_values = weight->blob;
  mix(source, &weight->offset, sizeof weight->offset);
  return GED_OK;
}

static ged_status_t take_weights(ged_source_t *source, const ged_onnx_model_t *model,
                                 const ged_map_t *files) {
  ged_arena_t *arena = &source->arena;
  source->weights = GED_NEW(arena, ged_weight_t, model->weight_count);
  source->weight_count = model->weight_count;
  for (size_t i = 0; i < model->weight_count; i++) {
    const ged_onnx_weight_t *parsed = &model->weights[i];
    ged_weight_t *weight = &source->weights[i];
    weight->name = ged_arena_strdup(arena, parsed->name);
    weight->type = parsed->type;
    weight->location = parsed->location ? ged_arena_strdup(arena, parsed->location) : NULL;
    ged_map_put(&source->weights_by_name, arena, weight->name, weight);
    GED_TRY(
        ged_status_wrap(take_values(source, parsed, files, weight), "weight \"%s\"", weight->name));
  }
  return ged_arena_check(arena);
}

/* Keeps what a miss is explained by. */
static ged_status_t take_description(ged_source_t *source, const Ged__V1__AddGraphRequest *request,
                                     ged_arena_t *scratch) {
  const char *name = *request->name ? request->name : request->graph_id;
  source->name_digest = ged_digest(name, strlen(name));
  ProtobufCBinaryData options = {0, (uint8_t *)""};
  if (request->options) options = ged_message_pack(scratch, &request->options->base);
  return ged_wire_unpack(&ged__v1__build_options__descriptor, options.data, options.len,
                         &source->arena, (void **)&source->given_options);
}

static ged_status_t parse(ged_source_t *source, const Ged__V1__AddGraphRequest *request,
                          const ged_blob_t *blob, ged_blob_t *const *file_blobs,
                          ged_arena_t *scratch) {
  if (request->options && request->options->base.n_unknown_fields)
    return ged_error(GED_UNIMPLEMENTED, "this daemon does not know build option number %" PRIu32,
                     request->options->base.unknown_fields[0].tag);
  GED_TRY(ged_options_parse(request->options, &source->arena, &source->options));
  GED_TRY(take_description(source, request, scratch));
  ged_map_t files = {0};
  for (size_t i = 0; i < request->n_files; i++) {
    const char *location = request->files[i]->location;
    if (ged_map_get(&files, location)) return ged_invalid("file \"%s\" is listed twice", location);
    ged_map_put(&files, scratch, location, file_blobs[i]);
  }
  ProtobufCBinaryData bytes = {0};
  ged_onnx_model_t model;
  GED_TRY(model_bytes(request, blob, scratch, &bytes));
  GED_TRY(ged_onnx_split(bytes.data, bytes.len, &(ged_onnx_files_t){open_file, &files}, scratch,
                         &model));
  GED_TRY(ged_blob_copy(model.skeleton, model.skeleton_size, scratch->budget, "the graph",
                        &source->skeleton));
  source->node_count = model.node_count;
  source->nesting = model.nesting;
  source->graph_digest = ged_digest(model.skeleton, model.skeleton_size);
  ged_digest_t key = ged_compile_key(&source->graph_digest, &source->options);
  source->key = ged_digest_hex(&key);
  return take_weights(source, &model, &files);
}

ged_status_t ged_source_parse(const Ged__V1__AddGraphRequest *request, const ged_blob_t *model,
                              ged_blob_t *const *files, ged_budget_t *budget, ged_source_t **out) {
  ged_source_t *source = GED_CALLOC(ged_source_t);
  source->arena.budget = budget;
  ged_arena_t scratch = {.budget = budget};
  ged_status_t status = parse(source, request, model, files, &scratch);
  ged_arena_clear(&scratch);
  if (status) ged_source_destroy(source);
  *out = status ? NULL : source;
  return status;
}

void ged_source_destroy(ged_source_t *source) {
  if (!source) return;
  for (size_t i = 0; i < source->weight_count; i++) ged_blob_release(source->weights[i].blob);
  ged_blob_release(source->skeleton);
  ged_arena_clear(&source->arena);
  free(source);
}

static void destroy(void *source) { ged_source_destroy(source); }

void ged_dispose_source(ged_executor_t *executor, ged_source_t *source) {
  if (source) ged_dispose(executor, destroy, source);
}

static bool differ(const ged_digest_t *a, const ged_digest_t *b) {
  return memcmp(a, b, sizeof *a) != 0;
}

const char *ged_source_difference(const ged_source_t *a, const ged_source_t *b) {
  if (differ(&a->graph_digest, &b->graph_digest)) return "another graph";
  if (strcmp(a->key.text, b->key.text) != 0) return "other options";
  return differ(&a->weights_digest, &b->weights_digest) ? "other weights" : NULL;
}

static ged_status_t check_binding(const ged_weight_t *weight, const ged_blob_t *blob) {
  size_t size = (size_t)ged_type_bytes(&weight->type);
  if (blob->size != size)
    return ged_invalid(
        "weight \"%s\" is %s than declared: its blob has %zu bytes, and %s needs %zu", weight->name,
        blob->size < size ? "shorter" : "longer", blob->size, GED_TYPE_TEXT(&weight->type), size);
  if (weight->has_values && strcmp(weight->binding.text, blob->digest.text) != 0)
    return ged_error(GED_ALREADY_EXISTS,
                     "weight \"%s\" already has its values; add the graph under another id",
                     weight->name);
  return GED_OK;
}

static ged_status_t check_bindings(const ged_source_t *source,
                                   const Ged__V1__BindWeightsRequest *request,
                                   ged_blob_t *const *blobs, ged_arena_t *scratch) {
  ged_map_t seen = {0};
  for (size_t i = 0; i < request->n_weights; i++) {
    const char *name = request->weights[i]->name;
    ged_weight_t *weight = ged_map_get(&source->weights_by_name, name);
    if (!weight) return ged_error(GED_NOT_FOUND, "the graph has no weight \"%s\"", name);
    if (ged_map_get(&seen, name)) return ged_invalid("weight \"%s\" is given twice", name);
    ged_map_put(&seen, scratch, name, weight);
    GED_TRY(check_binding(weight, blobs[i]));
  }
  return GED_OK;
}

ged_status_t ged_source_bind(ged_source_t *source, const Ged__V1__BindWeightsRequest *request,
                             ged_blob_t *const *blobs) {
  ged_arena_t scratch = {0};
  ged_status_t status = check_bindings(source, request, blobs, &scratch);
  ged_arena_clear(&scratch);
  for (size_t i = 0; i < request->n_weights && !status; i++) {
    ged_weight_t *weight = ged_map_get(&source->weights_by_name, request->weights[i]->name);
    if (weight->has_values) continue;
    weight->has_values = true;
    weight->blob = ged_blob_retain(blobs[i]);
    weight->binding = blobs[i]->digest;
  }
  return status;
}

ged_status_t ged_source_find_weights(const ged_source_t *source, const ged_plan_t *plan,
                                     const void **out_data) {
  const Ged__V1__Plan *message = ged_plan_message(plan);
  for (size_t i = 0; i < message->n_weights; i++) {
    const char *name = message->weights[i]->name;
    const ged_weight_t *weight = ged_map_get(&source->weights_by_name, name);
    ged_type_t type = ged_tensor_info_type(message->weights[i]);
    if (!weight || !ged_same_type(&weight->type, &type))
      return ged_error(GED_INTERNAL, "the plan's weight \"%s\" is not the graph's", name);
    if (!weight->blob)
      return ged_error(GED_FAILED_PRECONDITION,
                       "weight \"%s\" has no values: give them with BindWeights%s%s", name,
                       weight->location ? ", or add the graph with its file " : "",
                       weight->location ? weight->location : "");
    out_data[i] = weight->blob->data + weight->offset;
  }
  return GED_OK;
}
