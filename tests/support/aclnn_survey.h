/* Finds which element types and which aclnn operators (CANN's kernels) each of ged's ops uses on
 * Ascend.
 *
 * It compiles every graph of `gectl selftest` for an Ascend target and maps the kernels to aclnn
 * calls, which needs no device. tools/op_table.c writes docs/operators.md from the result, and
 * tests/aclnn checks with it what the self-test covers. So neither rests on a list that is kept by
 * hand. */
#pragma once
#include "core/ir/op.h"
#include "runtime/ascend/aclnn.h"

typedef struct {
  uint32_t dtypes[GED_OP_COUNT]; /* A bit for each type of result; for a comparison, of operand. */
  bool calls[GED_OP_COUNT][GED_ACLNN_COUNT]; /* Whether the op calls that operator. */
} aclnn_survey_t;

/* Fails if a graph does not compile, or has a kernel that Ascend cannot run. */
GED_MUST_USE ged_status_t survey_selftest(aclnn_survey_t *out);
