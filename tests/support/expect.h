/* Assertions on statuses. Each consumes its status. */
#pragma once
#include <criterion/criterion.h>
#include <string.h>

#include "core/base/status.h"

#define ASSERT_OK(expression)                                                                      \
  do {                                                                                             \
    ged_status_t outcome = (expression);                                                           \
    cr_assert(!outcome, "%s", ged_status_message(outcome));                                        \
  } while (0)

#define EXPECT_ERROR(expression, words)                                                            \
  do {                                                                                             \
    ged_status_t outcome = (expression);                                                           \
    cr_expect(outcome &&strstr(ged_status_message(outcome), words), "wanted \"%s\", got \"%s\"",   \
              words, ged_status_message(outcome));                                                 \
    ged_status_free(outcome);                                                                      \
  } while (0)
