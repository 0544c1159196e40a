/* A model file, split into its skeleton and weights, with the external files beside it. */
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
  ged_words_t external_paths; /* Of the files that its tensors name, which may be missing. */
} ged_model_file_t;

/* Reads the invocation's MODEL. Its external files may be missing. */
GED_MUST_USE ged_status_t ged_model_file_open(ged_invocation_t *invocation, ged_model_file_t *out);

/* The bytes of each weight that a plan needs. */
GED_MUST_USE ged_status_t ged_model_file_weights(ged_model_file_t *model,
                                                 const Ged__V1__PlanSummary *plan,
                                                 ged_file_t **out);
