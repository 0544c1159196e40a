/* Expressions of dimensions, checked against plain arithmetic. */
#include "core/ir/dim.h"

#include <stdlib.h>

#include "core/ir/type.h"
#include "tests/support/expect.h"

static ged_arena_t arena;
static ged_dim_table_t table, *const t = &table;
static ged_dim_t n, m;

static void set_up(void) {
  table.arena = &arena;
  n = ged_dim_symbol(t, "n");
  m = ged_dim_symbol(t, "m");
}

static void tear_down(void) { ged_arena_clear(&arena); }

TestSuite(dim, .init = set_up, .fini = tear_down);

Test(dim, equal_expressions_are_one_integer) {
  cr_expect_neq(n, m);
  cr_expect_neq(n, ged_dim_fresh(t, "n", 0));
  cr_expect_eq(ged_dim_mul(t, n, m), ged_dim_mul(t, m, ged_dim_symbol(t, "n")));
  cr_expect_eq(ged_dim_add(t, 1, ged_dim_add(t, n, -1)), n);
  ged_dim_t sum = ged_dim_add(t, n, m), whole = ged_dim_product(t, (ged_dim_t[]){sum, 768, n}, 3);
  cr_expect_eq(ged_dim_div(t, whole, ged_dim_mul(t, 64, sum)), ged_dim_mul(t, n, 12));
  cr_expect_eq(ged_dim_add(t, ged_dim_div(t, ged_dim_sub(t, n, 1), 2), 1),
               ged_dim_div(t, ged_dim_add(t, n, 1), 2));
}

Test(dim, constants_round_down_and_stick_at_overflow) {
  cr_expect_eq(ged_dim_div(NULL, -7, 2), -4);
  cr_expect_eq(ged_dim_add(NULL, ged_dim_mul(NULL, 1L << 40, 1L << 40), -5), GED_DIM_OVERFLOW);
  cr_expect_eq(ged_dim_mul(t, n, GED_DIM_OVERFLOW), GED_DIM_OVERFLOW);
  cr_expect_not(ged_dim_valid(t, n + 1));
}

Test(dim, bounds_decide_what_they_can) {
  cr_expect_eq(ged_dim_min(t, n, GED_DIM_LIMIT), n);
  cr_expect_eq(ged_dim_equal(t, n, -1), 0);
  cr_expect_eq(ged_dim_less(t, n, ged_dim_add(t, n, 1)), 1);
  cr_expect(ged_dim_require(t, (ged_requirement_t){GED_AT_MOST, ged_dim_min(t, n, m), n}));
  cr_expect_not(ged_dim_require(t, (ged_requirement_t){GED_EQUALS, n, ged_dim_add(t, n, 1)}));
  cr_expect_eq(table.pending.size, 0);
  cr_expect(ged_dim_require(t, (ged_requirement_t){GED_EQUALS, n, m}));
  cr_expect_eq(table.pending.size, 1);
}

Test(dim, two_symbols_broadcast_to_neither) {
  ged_dim_t both, again;
  cr_assert(ged_dim_broadcast(t, n, m, &both) && ged_dim_broadcast(t, m, both, &again));
  cr_expect_str_eq(ged_dim_text(t, both).text, "broadcast(n,m)");
  cr_expect_eq(again, both);
}

enum { SYMBOLS = 4, EXPRESSIONS = 40 };

/* A dimension, and its value by plain arithmetic. */
typedef struct {
  ged_dim_t dim;
  int64_t value;
} pair_t;

static int64_t evaluate(ged_dim_t dim, const pair_t *symbols) {
  const ged_dim_entry_t *entry = ged_dim_entry(t, dim);
  if (!entry) return dim;
  if (entry->kind == GED_DIM_SYMBOL) return symbols[entry->left].value;
  return ged_dim_compute((ged_dim_kind_t)entry->kind, evaluate(entry->left, symbols),
                         evaluate(entry->right, symbols));
}

static int64_t floor_div(int64_t a, int64_t b) { return (a - ((a % b) + b) % b) / b; }

static pair_t combine(int kind, pair_t a, pair_t b) {
  int64_t x = a.value, y = b.value;
  ged_dim_t both;
  switch (kind) {
  case 0: return (pair_t){ged_dim_sub(t, a.dim, b.dim), x - y};
  case 1:
  case 2: return (pair_t){ged_dim_mul(t, a.dim, b.dim), x * y};
  case 3: return y ? (pair_t){ged_dim_div(t, a.dim, b.dim), floor_div(x, y)} : a;
  case 4: return (pair_t){ged_dim_min(t, a.dim, b.dim), x < y ? x : y};
  case 5: return (pair_t){ged_dim_max(t, a.dim, b.dim), x > y ? x : y};
  case 6:
    return (pair_t){ged_dim_select(t, ged_dim_less(t, a.dim, b.dim), 7, a.dim), x < y ? 7 : x};
  case 7: return (pair_t){ged_dim_equal(t, a.dim, b.dim), x == y};
  case 8:
    if (x < 0 || y < 0 || (x != y && x != 1 && y != 1)) return a;
    cr_assert(ged_dim_broadcast(t, a.dim, b.dim, &both));
    return (pair_t){both, x == 1 ? y : x};
  default: return (pair_t){ged_dim_add(t, a.dim, b.dim), x + y};
  }
}

/* Whether the requirement is refused, left pending or taken as proved must agree with the values.
 */
static void check_requirement(ged_relation_t relation, pair_t a, pair_t b, bool holds) {
  table.pending.size = 0;
  bool possible = ged_dim_require(t, (ged_requirement_t){relation, a.dim, b.dim});
  if (holds ? !possible : possible && table.pending.size == 0)
    cr_assert_fail("%s and %s", ged_dim_text(t, a.dim).text, ged_dim_text(t, b.dim).text);
}

static void check_expressions(uint64_t state) {
  pair_t pool[EXPRESSIONS];
  for (int i = 0; i < EXPRESSIONS; i++) {
    uint64_t bits = ged_hash(++state, "", 0);
    int64_t small = (int64_t)(bits % 7);
    if (i < SYMBOLS) {
      pool[i] = (pair_t){ged_dim_fresh(t, "s", i ? 0 : -GED_DIM_LIMIT), i ? small : small - 3};
      continue;
    }
    pair_t a = pool[(bits >> 8) % (uint64_t)i], b = pool[(bits >> 24) % (uint64_t)i];
    if (bits >> 40 & 1) b = (pair_t){small - 1, small - 1};
    pair_t made = combine((int)((bits >> 48) % 11), a, b);
    pool[i] = llabs(made.value) < 1000 ? made : a;
    if (evaluate(made.dim, pool) != made.value || made.value < ged_dim_least(t, made.dim) ||
        made.value > ged_dim_most(t, made.dim))
      cr_assert_fail("%s is not %ld", ged_dim_text(t, made.dim).text, made.value);
    check_requirement(GED_EQUALS, a, b, a.value == b.value);
    check_requirement(GED_AT_MOST, a, b, a.value <= b.value);
    check_requirement(GED_BROADCASTS_TO, a, b, a.value == b.value || a.value == 1);
  }
}

Test(dim, random_expressions_keep_their_values_and_bounds) {
  for (uint64_t seed = 0; seed < 4000; seed++) {
    ged_arena_clear(&arena);
    table = (ged_dim_table_t){&arena};
    check_expressions(seed << 32);
  }
}
