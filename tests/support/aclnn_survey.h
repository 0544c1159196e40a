/* What the graphs of gectl selftest ask of an Ascend device. */
#pragma once
#include "core/ir/op.h"
#include "runtime/ascend/aclnn.h"

typedef struct {
  uint32_t dtypes[GED_OP_COUNT]; /* A bit for each type of its results, or that it compares. */
  bool calls[GED_OP_COUNT][GED_ACLNN_COUNT];
} aclnn_survey_t;

/* Compiles and maps them all. It is an error if a kernel is left to the host. */
GED_MUST_USE ged_status_t survey_selftest(aclnn_survey_t *out);
