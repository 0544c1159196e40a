/* Helpers for testing that the plan verifier refuses faulty plans.
 *
 * The compiler makes no faulty plans, so a test compiles a good one, takes a copy that it can edit,
 * and changes one field at a time. Each change must give an error that names the fault. */
#pragma once
#include "core/verify/verify.h"
#include "tests/support/harness.h"

/* A copy of the plan's message, which the caller frees with ged__v1__plan__free_unpacked. Releases
 * the plan. */
static inline Ged__V1__Plan *editable(ged_plan_t *plan) {
  size_t size = ged__v1__plan__get_packed_size(ged_plan_message(plan)), file_size;
  const uint8_t *file = ged_plan_file(plan, &file_size);
  Ged__V1__Plan *copy = ged__v1__plan__unpack(NULL, size, file + file_size - size);
  ged_plan_release(plan);
  return copy;
}

/* Sets a field, expects the verifier to refuse the caller's variable `plan` with these words, and
 * restores the field. */
#define EXPECT_REFUSED(field, value, words)                                                        \
  do {                                                                                             \
    __typeof__(field) saved = (field);                                                             \
    (field) = (value);                                                                             \
    EXPECT_ERROR(ged_plan_verify(plan, NULL), words);                                              \
    (field) = saved;                                                                               \
  } while (0)
