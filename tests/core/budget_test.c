#include <criterion/criterion.h>
#include <string.h>

#include "core/base/budget.h"

static void expect_refusal(ged_status_t status, const char *setting) {
  cr_expect_eq(ged_status_code(status), GED_RESOURCE_EXHAUSTED);
  cr_expect(strstr(ged_status_message(status), setting), "%s", ged_status_message(status));
  ged_status_free(status);
}

Test(budget, a_refusal_names_the_limit_that_was_met_and_reserves_nothing) {
  ged_budget_t whole = {100, .part_limit = 60};
  ged_budget_t *a = ged_budget_divide(&whole), *b = ged_budget_divide(&whole);
  cr_assert_null(ged_budget_reserve(a, 60, "x"));
  expect_refusal(ged_budget_reserve(a, 1, "x"), "max_session_bytes");
  expect_refusal(ged_budget_reserve(b, 41, "x"), "memory_bytes");
  cr_expect(whole.used == 60 && a->used == 60 && b->used == 0);
  cr_expect_not(ged_budget_charge(a, 1));
  expect_refusal(ged_budget_overdrawn(a, 1), "max_session_bytes");
  cr_expect_not(ged_budget_charge(b, 40));
  expect_refusal(ged_budget_overdrawn(b, 40), "memory_bytes");
  ged_budget_abandon(a);
  ged_budget_abandon(b);
  ged_budget_release(a, 61);
  ged_budget_release(b, 40);
  cr_expect_eq(whole.used, 0);
}

Test(budget, attributed_bytes_count_in_the_part_alone) {
  ged_budget_t whole = {100, .part_limit = 60};
  ged_budget_t *part = ged_budget_divide(&whole);
  cr_assert_null(ged_budget_attribute(part, 50, "x"));
  cr_expect_eq(whole.used, 0);
  expect_refusal(ged_budget_reserve(part, 11, "x"), "max_session_bytes");
  ged_budget_disown(part, 50);
  cr_expect_eq(part->used, 0);
  ged_budget_abandon(part);
}

Test(budget, only_what_is_small_gets_into_the_reserve) {
  ged_budget_t whole = {100, .part_limit = 100, .reserve_bytes = 20};
  ged_budget_t *large = ged_budget_divide(&whole), *small = ged_budget_divide(&whole);
  cr_expect_null(ged_budget_check_announced(large, 80, "x"));
  expect_refusal(ged_budget_check_announced(large, 81, "x"), "reserve_bytes");
  cr_assert_null(ged_budget_reserve(large, 80, "x"));
  expect_refusal(ged_budget_reserve(large, 1, "x"), "reserve_bytes");
  expect_refusal(ged_budget_attribute(large, 1, "x"), "reserve_bytes");
  expect_refusal(ged_budget_reserve(&whole, 11, "x"), "reserve_bytes");
  cr_assert_null(ged_budget_reserve(small, 10, "x"));
  expect_refusal(ged_budget_reserve(small, 1, "x"), "reserve_bytes");
  cr_assert_null(ged_budget_reserve(&whole, 10, "x"));
  cr_expect_eq(whole.used, 100);
  ged_budget_release(large, 80);
  ged_budget_release(small, 10);
  ged_budget_abandon(large);
  ged_budget_abandon(small);
}
