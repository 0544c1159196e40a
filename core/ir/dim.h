/* Symbolic dimensions, with which shapes are written where only a run knows their sizes.
 *
 * A ged_dim_t is one integer that stands for a constant, a symbol such as "batch", or an expression
 * such as batch * 12. A constant stands for itself, so known shapes cost nothing extra. Anything
 * else is the code of an entry in a graph's table, on which C's own arithmetic means nothing: use
 * the functions here. An *extent* is a dimension that is the length of an axis.
 *
 * Entries are kept in a normal form and shared, so `==` proves that two dimensions are equal in
 * every run; `!=` proves nothing. A relation that cannot be decided now becomes a *requirement*,
 * which each run checks. Arithmetic never overflows: it saturates at GED_DIM_OVERFLOW, which no
 * valid type holds. On constants it leaves the table alone, which may then be NULL. */
#pragma once
#include <stdint.h>
#include <stdio.h>

#include "core/base/map.h"

typedef int64_t ged_dim_t;

#define GED_DIM_OVERFLOW ((ged_dim_t)1 << 62)

/* An integer from a tensor is clamped to plus or minus this when it becomes a dimension. */
#define GED_DIM_LIMIT ((ged_dim_t)1 << 60)

/* No tensor is larger, so that sums of sizes and offsets cannot overflow. */
#define GED_MAX_TENSOR_BYTES ((int64_t)1 << 44)

/* The numbers are those of the plan's SizeKind. */
typedef enum {
  GED_DIM_SYMBOL = 2, /* 1 is a constant, which has no entry. */
  GED_DIM_SUM,
  GED_DIM_PRODUCT,
  GED_DIM_QUOTIENT, /* Rounded down; 0 for a divisor of 0. */
  GED_DIM_MIN,
  GED_DIM_MAX,
  GED_DIM_BROADCAST, /* The right one if the left one is 1, and else the left one. */
} ged_dim_kind_t;

typedef struct {
  int64_t kind;          /* A ged_dim_kind_t. */
  ged_dim_t left, right; /* Earlier entries, or constants. For a symbol, `left` is its number. */
  ged_dim_t dim;
  const char *name;    /* A symbol's. */
  int64_t least, most; /* Bounds on its value. */
  int64_t guess;       /* A likely value, for decisions that can only cost time. */
  uint32_t symbols;    /* Every symbol in it has a number below this. */
  ged_dim_t winner;    /* Of a broadcast: the operand that it is known to equal, or 0. */
} ged_dim_entry_t;

/* The numbers are those of the plan's Relation. */
typedef enum {
  GED_EQUALS = 1,
  GED_AT_MOST,
  GED_BROADCASTS_TO, /* The left one is 1 or the right one. */
} ged_relation_t;

typedef struct {
  ged_relation_t relation;
  ged_dim_t left, right;
  const char *reason; /* What a run that fails it says, with {0} and {1} for the two; or NULL. */
} ged_requirement_t;

/* The symbols and expressions of a graph, which its subgraphs share. Zero-initialise it and set
 * `arena`. */
typedef struct {
  ged_arena_t *arena;
  GED_VEC(const ged_dim_entry_t *) entries;
  ged_map_t symbols, expressions;
  uint32_t symbol_count;
  GED_VEC(ged_requirement_t) pending; /* From ged_dim_require, until a builder takes them. */
} ged_dim_table_t;

/* Whether a dimension is a constant, and so can be used as a plain integer. */
static inline bool ged_dim_known(ged_dim_t dim) { return dim >= -GED_DIM_OVERFLOW; }

/* An integer from outside as a constant dimension, clamped so that it is no entry's code. */
static inline ged_dim_t ged_dim_clamped(int64_t value) {
  return value > GED_DIM_LIMIT ? GED_DIM_LIMIT : value < -GED_DIM_LIMIT ? -GED_DIM_LIMIT : value;
}

/* The index in the table's `entries` of a dimension that is not a constant. */
size_t ged_dim_index(ged_dim_t dim);

/* The entry that a dimension stands for. NULL for a constant, and for an integer that is no
 * entry. */
const ged_dim_entry_t *ged_dim_entry(const ged_dim_table_t *table, ged_dim_t dim);

/* Whether an integer is an extent: not negative, or an entry of the table. */
static inline bool ged_dim_valid(const ged_dim_table_t *table, ged_dim_t dim) {
  return dim >= 0 || ged_dim_entry(table, dim);
}

/* The symbol of that name, which is an extent. The same name gives the same symbol. */
ged_dim_t ged_dim_symbol(ged_dim_table_t *table, const char *name);

/* A new symbol, distinct even from others of that name. `least`, its lower bound, is 0 for an
 * extent, or -GED_DIM_LIMIT. */
ged_dim_t ged_dim_fresh(ged_dim_table_t *table, const char *name, int64_t least);

/* Applies one operation to two constants. */
int64_t ged_dim_compute(ged_dim_kind_t kind, int64_t left, int64_t right);

ged_dim_t ged_dim_add(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b);
ged_dim_t ged_dim_sub(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b);
ged_dim_t ged_dim_mul(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b);
ged_dim_t ged_dim_product(ged_dim_table_t *table, const ged_dim_t *dims, int count);
ged_dim_t ged_dim_min(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b);
ged_dim_t ged_dim_max(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b);

/* Rounds down. In a run where the divisor is 0, the result is some integer. */
ged_dim_t ged_dim_div(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b);

/* Whether a = b * *out in every run. */
bool ged_dim_divides(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b, ged_dim_t *out);

/* a < b and a == b, as dimensions whose value is 1 or 0. The result is a constant wherever the
 * operands' bounds decide it. */
ged_dim_t ged_dim_less(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b);
ged_dim_t ged_dim_equal(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b);

/* `if_true` in runs where `condition` is 1, and `if_false` where it is 0. It may be nothing
 * else. */
ged_dim_t ged_dim_select(ged_dim_table_t *table, ged_dim_t condition, ged_dim_t if_true,
                         ged_dim_t if_false);

/* Bounds that hold in every run, and a likely value for decisions that can only cost time. */
int64_t ged_dim_least(const ged_dim_table_t *table, ged_dim_t dim);
int64_t ged_dim_most(const ged_dim_table_t *table, ged_dim_t dim);
int64_t ged_dim_guess(const ged_dim_table_t *table, ged_dim_t dim);

/* Demands a relation between two dimensions. False if it holds in no run. If it holds in only some,
 * it is added to `pending`. */
bool ged_dim_require(ged_dim_table_t *table, ged_requirement_t needed);

/* The extent to which two broadcast, requiring that they do. False if they never can. */
bool ged_dim_broadcast(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b, ged_dim_t *out);

/* Notes that a run fails unless a == b. True if that makes a later ged_dim_broadcast simpler. */
bool ged_dim_learn(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b);

/* Prints a dimension as a number, a symbol's name or an expression. */
void ged_dim_print(FILE *out, const ged_dim_table_t *table, ged_dim_t dim);

/* The callback by which ged_dim_print_named lets its caller print each symbol. */
typedef struct {
  void (*print)(void *data, const ged_dim_entry_t *symbol);
  void *data;
} ged_dim_namer_t;
void ged_dim_print_named(FILE *out, const ged_dim_table_t *table, ged_dim_t dim,
                         const ged_dim_namer_t *namer);

/* For polynomial.c, which keeps the normal form: the entry for an operation, unsimplified. */
ged_dim_t ged_dim_intern(ged_dim_table_t *table, ged_dim_kind_t kind, ged_dim_t left,
                         ged_dim_t right);
