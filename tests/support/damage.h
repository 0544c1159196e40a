/* Plans that the compiler made and a test then damages. */
#pragma once
#include "core/verify/verify.h"
#include "tests/support/harness.h"

/* Releases the plan. The caller frees the copy with ged__v1__plan__free_unpacked. */
static inline Ged__V1__Plan *editable(ged_plan_t *plan) {
  size_t size = ged__v1__plan__get_packed_size(ged_plan_message(plan)), file_size;
  const uint8_t *file = ged_plan_file(plan, &file_size);
  Ged__V1__Plan *copy = ged__v1__plan__unpack(NULL, size, file + file_size - size);
  ged_plan_release(plan);
  return copy;
}

/* Damages a field, expects the complaint, and restores it. */
#define EXPECT_REFUSED(field, value, words)                                                        \
  do {                                                                                             \
    __typeof__(field) saved = (field);                                                             \
    (field) = (value);                                                                             \
    EXPECT_ERROR(ged_plan_verify(plan, NULL), words);                                              \
    (field) = saved;                                                                               \
  } while (0)
