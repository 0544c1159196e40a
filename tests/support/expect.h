/* Criterion assertions on a ged_status_t, which show its message when they fail.
 *
 * ASSERT_OK ends the test unless the expression succeeds. EXPECT_ERROR fails the test, and lets it
 * go on, unless the expression gives an error whose message contains `words`. It frees the
 * error. */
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
