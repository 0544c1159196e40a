#include <criterion/criterion.h>

#include "tests/session/fixture.h"

TestSuite(cache, .init = open_service, .fini = close_service);

static bool holds(ged_cache_t *cache, const ged_plan_t *plan) {
  ged_plan_t *found = ged_cache_find(cache, ged_plan_message(plan)->key);
  ged_plan_release(found);
  return found == plan;
}

Test(cache, evicts_the_least_recently_used) {
  ged_plan_t *a = add_built_graph("Neg", NULL)->plan, *b = add_built_graph("Abs", NULL)->plan,
             *c = add_built_graph("Exp", NULL)->plan;
  ged_cache_t cache;
  ged_cache_init(&cache, service.dispatcher, service.budget, service.cache.bytes - 1);
  ged_cache_put(&cache, a);
  ged_cache_put(&cache, b);
  cr_expect(holds(&cache, a));
  ged_cache_put(&cache, c);
  cr_expect(holds(&cache, a) && !holds(&cache, b) && holds(&cache, c));
  cr_expect_eq(cache.bytes, ged_plan_footprint(a) + ged_plan_footprint(c));
  cr_expect_eq(cache.evictions, 1);
  ged_cache_set_limit(&cache, 0);
}

Test(cache, takes_a_plan_only_if_it_fits) {
  ged_plan_t *plan = add_built_graph("Neg", NULL)->plan;
  for (size_t shortfall = 0; shortfall < 2; shortfall++) {
    ged_cache_t cache;
    ged_cache_init(&cache, service.dispatcher, service.budget,
                   ged_plan_footprint(plan) - shortfall);
    ged_cache_put(&cache, plan);
    cr_expect_eq(holds(&cache, plan), !shortfall);
    ged_cache_set_limit(&cache, 0);
  }
}
