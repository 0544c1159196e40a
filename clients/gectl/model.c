#include "clients/gectl/model.h"

#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <strings.h>

#include "core/base/wire.h"
#include "core/import/ge/ge.h"
#include "core/import/native.h"

/* Whether a resolved path lies under the folder that holds `file`. */
static bool lies_beside(const char *path, const char *file, ged_arena_t *arena) {
  char folder[PATH_MAX];
  if (!realpath(dirname(ged_arena_strdup(arena, file)), folder)) return false;
  size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
  return strncmp(path, folder, length) == 0 && path[length] == '/';
}

static bool climbs(const char *location) {
  for (const char *part = location; part; part = strchr(part, '/')) {
    part += strspn(part, "/");
    if (strncmp(part, "..", 2) == 0 && (!part[2] || part[2] == '/')) return true;
  }
  return false;
}

static const char *external_path(const char *model, const char *location, ged_arena_t *arena) {
  return ged_arena_printf(arena, "%s/%s", dirname(ged_arena_strdup(arena, model)), location);
}

/* A model must not make gectl send just any file to a daemon. Links are followed, and may lead to
 * where the model's own link leads, as they do in download caches. */
static ged_status_t locate(const char *model, const char *location, ged_arena_t *arena,
                           const char **out) {
  *out = external_path(model, location, arena);
  if (location[0] != '/' && !climbs(location)) {
    char resolved[PATH_MAX], real_model[PATH_MAX];
    if (!realpath(*out, resolved)) return ged_file_error(*out);
    if (lies_beside(resolved, model, arena)) return GED_OK;
    if (realpath(model, real_model) && lies_beside(resolved, real_model, arena)) return GED_OK;
  }
  return ged_error(GED_PERMISSION_DENIED, "external file \"%s\" is outside the model's folder",
                   location);
}

static ged_status_t open_external(void *context, const char *location, const void **out_data,
                                  size_t *out_size) {
  ged_model_file_t *model = context;
  ged_arena_t *arena = &model->invocation->arena;
  ged_file_t *file = ged_map_get(&model->files, location);
  const char *reason = ged_map_get(&model->missing, location);
  if (reason) return ged_error(GED_NOT_FOUND, "%s", reason); /* Hundreds of tensors may name it. */
  if (!file) {
    const char *path;
    ged_status_t status = locate(model->invocation->path, location, arena, &path);
    if (ged_status_code(status) == GED_NOT_FOUND)
      ged_map_put(&model->missing, arena, ged_arena_strdup(arena, location),
                  ged_arena_strdup(arena, ged_status_message(status)));
    GED_TRY(status);
    file = GED_NEW(arena, ged_file_t, 1);
    GED_TRY(ged_inputs_map(&model->invocation->inputs, path, arena, file));
    ged_map_put(&model->files, arena, ged_arena_strdup(arena, location), file);
    GED_PUSH(arena, &model->external_paths, path);
  }
  *out_data = file->data;
  *out_size = file->size;
  return GED_OK;
}

static ged_status_t graph_to_onnx(const void *data, size_t size, ged_arena_t *arena,
                                  ProtobufCBinaryData *out) {
  void *graph;
  GED_TRY(ged_wire_unpack(&ged__v1__graph__descriptor, data, size, arena, &graph));
  return ged_native_to_onnx(graph, arena, out);
}

typedef ged_status_t translate_fn(const void *, size_t, ged_arena_t *, ProtobufCBinaryData *);

/* NULL for ONNX. No format has a magic number, so the file's name tells them apart. */
static translate_fn *translator(const char *path) {
  const char *suffix = strrchr(path, '.');
  if (suffix && strcasecmp(suffix, ".air") == 0) return ged_ge_to_onnx;
  return suffix && strcasecmp(suffix, ".graph") == 0 ? graph_to_onnx : NULL;
}

static ged_status_t split(ged_model_file_t *model, ProtobufCBinaryData bytes) {
  ged_arena_t *arena = &model->invocation->arena;
  translate_fn *translate = translator(model->invocation->path);
  if (translate) GED_TRY(translate(bytes.data, bytes.len, arena, &bytes));
  return ged_onnx_split(bytes.data, bytes.len, &(ged_onnx_files_t){open_external, model}, arena,
                        &model->onnx);
}

ged_status_t ged_model_file_open(ged_invocation_t *invocation, ged_model_file_t *out) {
  *out = (ged_model_file_t){invocation};
  ged_file_t file;
  ged_arena_t *arena = &invocation->arena;
  GED_TRY(ged_inputs_map(&invocation->inputs, invocation->path, arena, &file));
  out->is_unparsed = invocation->command == GED_COMMAND_COMPILE && !translator(invocation->path) &&
                     file.size <= GED_CHUNK_BYTES && ged_onnx_is_weightless(file.data, file.size);
  if (out->is_unparsed) {
    out->onnx = (ged_onnx_model_t){file.data, file.size};
    return GED_OK;
  }
  GED_TRY(ged_status_wrap(split(out, (ProtobufCBinaryData){file.size, (uint8_t *)file.data}), "%s",
                          invocation->path));
  ged_map_t listed = {0};
  for (size_t i = 0; i < out->onnx.weight_count; i++) {
    const ged_onnx_weight_t *weight = &out->onnx.weights[i];
    ged_map_put(&out->weights, arena, weight->name, (void *)weight);
    if (!weight->location || ged_map_get(&listed, weight->location)) continue;
    ged_map_put(&listed, arena, weight->location, (void *)weight);
    GED_PUSH(arena, &out->external_paths, external_path(invocation->path, weight->location, arena));
    /* A run takes the weights of this moment. If it needs a file that fails here, it says why. */
    if (invocation->command == GED_COMMAND_RUN)
      ged_status_free(open_external(out, weight->location, &(const void *){NULL}, &(size_t){0}));
  }
  return GED_OK;
}

ged_status_t ged_model_file_explain(ged_model_file_t *model, ged_status_t status) {
  if (!status || !model->is_unparsed) return status;
  ged_status_t fault = split(
      model, (ProtobufCBinaryData){model->onnx.skeleton_size, (uint8_t *)model->onnx.skeleton});
  if (!fault) return status;
  ged_status_free(status);
  return ged_status_wrap(fault, "%s", model->invocation->path);
}

static ged_status_t find_weight(ged_model_file_t *model, const Ged__V1__TensorInfo *info,
                                ged_file_t *out) {
  const ged_onnx_weight_t *weight = ged_map_get(&model->weights, info->name);
  ged_type_t type;
  GED_TRY(ged_type_make(info->dtype, info->dims, info->n_dims, &type));
  if (!weight || !ged_same_type(&weight->type, &type))
    return ged_invalid("the plan needs it as %s, and the model has no such weight",
                       GED_TYPE_TEXT(&type));
  *out = (ged_file_t){weight->data, (size_t)ged_type_bytes(&type)};
  if (weight->data) return GED_OK;
  if (!weight->location) return ged_invalid("the model has no values for it");
  const void *data = NULL;
  size_t size = 0;
  GED_TRY(open_external(model, weight->location, &data, &size));
  GED_TRY(ged_weight_check_file(weight, size));
  out->data = (const uint8_t *)data + weight->offset;
  return GED_OK;
}

ged_status_t ged_model_file_weights(ged_model_file_t *model, const Ged__V1__PlanSummary *plan,
                                    ged_file_t **out) {
  *out = GED_NEW(&model->invocation->arena, ged_file_t, plan->n_weights);
  for (size_t i = 0; i < plan->n_weights; i++)
    GED_TRY(ged_status_wrap(find_weight(model, plan->weights[i], &(*out)[i]), "weight \"%s\"",
                            plan->weights[i]->name));
  return GED_OK;
}
