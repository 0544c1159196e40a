/* Opens the model that a gectl command names, and splits it into a skeleton and weights. It is in
 * ONNX, in AIR (GraphEngine's graph format), or a ged.v1.Graph message.
 *
 * The skeleton is the graph without the weights' values. It is small, and is all that the daemon
 * needs to compile. The weights stay in the mapped model file, or in the external files beside it,
 * and are read only if a run needs them. */
#pragma once
#include "clients/gectl/arguments.h"
#include "core/api/message.h"
#include "core/base/map.h"
#include "core/import/onnx/onnx.h"

typedef struct {
  ged_invocation_t *invocation;
  ged_onnx_model_t onnx;
  ged_map_t weights;          /* ged_onnx_weight_t by name. */
  ged_map_t files;            /* ged_file_t by location. */
  ged_map_t missing;          /* The error's text, by the location of a file that was not found. */
  ged_words_t external_paths; /* Of the files that its tensors name, which may be missing. */
  /* For a compile of a file without weights: onnx.skeleton is that file, and the rest is unset. */
  bool is_unparsed;
} ged_model_file_t;

/* Reads the invocation's MODEL. Its external files may be missing. */
GED_MUST_USE ged_status_t ged_model_file_open(ged_invocation_t *invocation, ged_model_file_t *out);

/* For a command that has failed with `status`, which it consumes. If the model was left for the
 * daemon to parse and is at fault, this gives the error that names its file. */
GED_MUST_USE ged_status_t ged_model_file_explain(ged_model_file_t *model, ged_status_t status);

/* The bytes of each weight that a plan needs. */
GED_MUST_USE ged_status_t ged_model_file_weights(ged_model_file_t *model,
                                                 const Ged__V1__PlanSummary *plan,
                                                 ged_file_t **out);
