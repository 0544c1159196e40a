/* The table of dimensions, their bounds, and what follows from those. Sums, products and quotients
 * are in polynomial.c. */
#include "core/ir/dim.h"

#include <inttypes.h>
#include <stddef.h>

/* Entries lie far apart, so that C's arithmetic on one by mistake gives no other. */
enum { INDEX_SHIFT = 24, TAG = 0x5A5A5A };

enum { GUESSED_EXTENT = 256, PRINTED_DEPTH = 12, MAX_BROADCAST_MEMBERS = 8 };

size_t ged_dim_index(ged_dim_t dim) { return ((uint64_t)dim - (uint64_t)INT64_MIN) >> INDEX_SHIFT; }

const ged_dim_entry_t *ged_dim_entry(const ged_dim_table_t *table, ged_dim_t dim) {
  if (ged_dim_known(dim) || !table || ged_dim_index(dim) >= table->entries.size) return NULL;
  const ged_dim_entry_t *entry = table->entries.data[ged_dim_index(dim)];
  return entry->dim == dim ? entry : NULL;
}

int64_t ged_dim_least(const ged_dim_table_t *table, ged_dim_t dim) {
  return ged_dim_known(dim) ? dim : ged_dim_entry(table, dim)->least;
}

int64_t ged_dim_most(const ged_dim_table_t *table, ged_dim_t dim) {
  return ged_dim_known(dim) ? dim : ged_dim_entry(table, dim)->most;
}

int64_t ged_dim_guess(const ged_dim_table_t *table, ged_dim_t dim) {
  return ged_dim_known(dim) ? dim : ged_dim_entry(table, dim)->guess;
}

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

/* As ged_dim_compute, but a result past either end stays at that end. */
static int64_t saturated(ged_dim_kind_t kind, int64_t a, int64_t b) {
  __extension__ __int128 value;
  switch (kind) {
  case GED_DIM_SUM: value = __extension__(__int128) a + b; break;
  case GED_DIM_PRODUCT: value = __extension__(__int128) a * b; break;
  case GED_DIM_QUOTIENT: value = b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0; break;
  case GED_DIM_MIN: value = smaller(a, b); break;
  case GED_DIM_MAX: value = larger(a, b); break;
  default: value = a == 1 ? b : a;
  }
  if (value <= -GED_DIM_OVERFLOW) return -GED_DIM_OVERFLOW;
  return value >= GED_DIM_OVERFLOW ? GED_DIM_OVERFLOW : (int64_t)value;
}

int64_t ged_dim_compute(ged_dim_kind_t kind, int64_t left, int64_t right) {
  if (left >= GED_DIM_OVERFLOW || right >= GED_DIM_OVERFLOW) return GED_DIM_OVERFLOW;
  if (left <= -GED_DIM_OVERFLOW || right <= -GED_DIM_OVERFLOW) return GED_DIM_OVERFLOW;
  int64_t value = saturated(kind, left, right);
  return value == -GED_DIM_OVERFLOW ? GED_DIM_OVERFLOW : value;
}

static ged_dim_entry_t *add_entry(ged_dim_table_t *table, ged_dim_kind_t kind) {
  ged_dim_entry_t *entry = GED_NEW(table->arena, ged_dim_entry_t, 1);
  entry->kind = kind;
  entry->dim = INT64_MIN + ((int64_t)table->entries.size << INDEX_SHIFT) + TAG;
  GED_PUSH(table->arena, &table->entries, entry);
  return entry;
}

ged_dim_t ged_dim_fresh(ged_dim_table_t *table, const char *name, int64_t least) {
  ged_dim_entry_t *entry = add_entry(table, GED_DIM_SYMBOL);
  entry->left = table->symbol_count++;
  entry->symbols = table->symbol_count;
  entry->name = ged_map_get(&table->symbols, name)
                    ? ged_arena_printf(table->arena, "%s'%" PRId64, name, entry->left)
                    : ged_arena_strdup(table->arena, name);
  entry->least = least;
  entry->most = least < 0 ? GED_DIM_LIMIT : GED_MAX_TENSOR_BYTES;
  entry->guess = GUESSED_EXTENT;
  return entry->dim;
}

ged_dim_t ged_dim_symbol(ged_dim_table_t *table, const char *name) {
  const ged_dim_entry_t *entry = ged_map_get(&table->symbols, name);
  if (entry) return entry->dim;
  entry = ged_dim_entry(table, ged_dim_fresh(table, name, 0));
  ged_map_put(&table->symbols, table->arena, entry->name, (void *)entry);
  return entry->dim;
}

/* A step's extremes lie at the corners of its operands' bounds, but for two kinds. A run in which
 * a step overflows fails, so the ends bound every value that is used. */
static void find_bounds(const ged_dim_table_t *table, ged_dim_entry_t *entry) {
  int64_t a[] = {ged_dim_least(table, entry->left), ged_dim_most(table, entry->left)};
  int64_t b[] = {ged_dim_least(table, entry->right), ged_dim_most(table, entry->right)};
  if (entry->kind == GED_DIM_BROADCAST) {
    entry->least = smaller(a[0], b[0]);
    entry->most = larger(a[1], b[1]);
  } else if (entry->kind == GED_DIM_QUOTIENT && b[0] <= 0 && b[1] >= 0) {
    entry->most = larger(-a[0], a[1]);
    entry->least = a[0] >= 0 && b[0] == 0 ? 0 : -entry->most;
  } else {
    entry->least = INT64_MAX;
    entry->most = INT64_MIN;
    for (int corner = 0; corner < 4; corner++) {
      int64_t value = saturated((ged_dim_kind_t)entry->kind, a[corner / 2], b[corner % 2]);
      entry->least = smaller(entry->least, value);
      entry->most = larger(entry->most, value);
    }
  }
}

static uint32_t symbols_in(const ged_dim_table_t *table, ged_dim_t dim) {
  return ged_dim_known(dim) ? 0 : ged_dim_entry(table, dim)->symbols;
}

ged_dim_t ged_dim_intern(ged_dim_table_t *table, ged_dim_kind_t kind, ged_dim_t left,
                         ged_dim_t right) {
  if (left >= GED_DIM_OVERFLOW || right >= GED_DIM_OVERFLOW) return GED_DIM_OVERFLOW;
  if (ged_dim_known(left) && ged_dim_known(right)) return ged_dim_compute(kind, left, right);
  size_t key_bytes = offsetof(ged_dim_entry_t, dim);
  ged_dim_entry_t *entry =
      ged_map_find(&table->expressions, &(ged_dim_entry_t){kind, left, right}, key_bytes);
  if (entry) return entry->dim;
  entry = add_entry(table, kind);
  entry->left = left;
  entry->right = right;
  entry->guess = saturated(kind, ged_dim_guess(table, left), ged_dim_guess(table, right));
  entry->symbols = (uint32_t)larger(symbols_in(table, left), symbols_in(table, right));
  find_bounds(table, entry);
  *ged_map_slot(&table->expressions, table->arena, entry, key_bytes) = entry;
  return entry->dim;
}

static const ged_dim_entry_t *entry_of_kind(const ged_dim_table_t *table, ged_dim_t dim,
                                            ged_dim_kind_t kind) {
  const ged_dim_entry_t *entry = ged_dim_entry(table, dim);
  return entry && entry->kind == kind ? entry : NULL;
}

static bool has_operand(const ged_dim_entry_t *entry, ged_dim_t operand) {
  return entry && (entry->left == operand || entry->right == operand);
}

/* Whether a <= b in every run. */
static bool at_most(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b) {
  if (ged_dim_most(table, a) <= ged_dim_least(table, b)) return true;
  if (has_operand(entry_of_kind(table, a, GED_DIM_MIN), b)) return true;
  if (has_operand(entry_of_kind(table, b, GED_DIM_MAX), a)) return true;
  ged_dim_t room = ged_dim_sub(table, b, a);
  return room != GED_DIM_OVERFLOW && ged_dim_least(table, room) >= 0;
}

static ged_dim_t extreme(ged_dim_table_t *table, ged_dim_kind_t kind, ged_dim_t a, ged_dim_t b) {
  if (a >= GED_DIM_OVERFLOW || b >= GED_DIM_OVERFLOW) return GED_DIM_OVERFLOW;
  if (at_most(table, a, b)) return kind == GED_DIM_MIN ? a : b;
  if (at_most(table, b, a)) return kind == GED_DIM_MIN ? b : a;
  return ged_dim_intern(table, kind, smaller(a, b), larger(a, b));
}

ged_dim_t ged_dim_min(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b) {
  return extreme(table, GED_DIM_MIN, a, b);
}

ged_dim_t ged_dim_max(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b) {
  return extreme(table, GED_DIM_MAX, a, b);
}

ged_dim_t ged_dim_less(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b) {
  if (at_most(table, b, a)) return 0;
  return ged_dim_max(table, ged_dim_min(table, ged_dim_sub(table, b, a), 1), 0);
}

ged_dim_t ged_dim_equal(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b) {
  ged_dim_t less = ged_dim_less(table, a, b), more = ged_dim_less(table, b, a);
  if (less == 1 || more == 1) return 0;
  return ged_dim_sub(table, 1, ged_dim_max(table, less, more));
}

ged_dim_t ged_dim_select(ged_dim_table_t *table, ged_dim_t condition, ged_dim_t if_true,
                         ged_dim_t if_false) {
  if (ged_dim_known(condition)) return condition ? if_true : if_false;
  ged_dim_t change = ged_dim_sub(table, if_true, if_false);
  return ged_dim_add(table, if_false, ged_dim_mul(table, condition, change));
}

static bool may_equal(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b) {
  if (ged_dim_known(a) && ged_dim_known(b)) return a == b;
  ged_dim_t difference = ged_dim_sub(table, a, b);
  return ged_dim_least(table, difference) <= 0 && ged_dim_most(table, difference) >= 0;
}

bool ged_dim_require(ged_dim_table_t *table, ged_requirement_t needed) {
  ged_relation_t relation = needed.relation;
  ged_dim_t a = needed.left, b = needed.right;
  if (a >= GED_DIM_OVERFLOW || b >= GED_DIM_OVERFLOW) return false;
  if (a == b || (relation == GED_BROADCASTS_TO && a == 1)) return true;
  if (relation == GED_AT_MOST) {
    if (at_most(table, a, b)) return true;
    if (at_most(table, ged_dim_add(table, b, 1), a)) return false;
  } else if (!may_equal(table, a, b) && (relation == GED_EQUALS || !may_equal(table, a, 1))) {
    return false;
  }
  GED_PUSH(table->arena, &table->pending, needed);
  return true;
}

/* A broadcast of several extents is a chain of them, in order and each once. This adds a chain's
 * members to such a list; the rest of a long chain counts as one. */
static int add_members(const ged_dim_table_t *table, ged_dim_t chain, ged_dim_t *members,
                       int count) {
  for (int taken = 1;; taken++) {
    const ged_dim_entry_t *link =
        taken < MAX_BROADCAST_MEMBERS ? entry_of_kind(table, chain, GED_DIM_BROADCAST) : NULL;
    ged_dim_t member = link ? link->right : chain;
    int at = 0;
    while (at < count && members[at] < member) at++;
    if (at == count || members[at] != member) {
      memmove(members + at + 1, members + at, (size_t)(count++ - at) * sizeof *members);
      members[at] = member;
    }
    if (!link) return count;
    chain = link->left;
  }
}

/* Whether a is b up to a cap above 1, like a table's slice by a sequence's length. */
static bool is_capped(const ged_dim_table_t *table, ged_dim_t a, ged_dim_t b) {
  const ged_dim_entry_t *capped = entry_of_kind(table, a, GED_DIM_MIN);
  return capped && capped->left == b && capped->right > 1;
}

static ged_dim_t broadcast(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (ged_dim_known(a) || ged_dim_known(b)) return larger(a, b);
  if (ged_dim_least(table, a) > 1 || is_capped(table, b, a)) return a;
  if (ged_dim_least(table, b) > 1 || is_capped(table, a, b)) return b;
  ged_dim_t members[2 * MAX_BROADCAST_MEMBERS];
  int count = add_members(table, b, members, add_members(table, a, members, 0));
  for (int i = 1; i < count; i++)
    *members = ged_dim_intern(table, GED_DIM_BROADCAST, *members, members[i]);
  const ged_dim_entry_t *entry = ged_dim_entry(table, *members);
  return entry && entry->winner ? entry->winner : *members;
}

static bool learn_winner(ged_dim_table_t *table, ged_dim_t whole, ged_dim_t operand) {
  ged_dim_entry_t *entry = (ged_dim_entry_t *)entry_of_kind(table, whole, GED_DIM_BROADCAST);
  if (!has_operand(entry, operand) || entry->winner) return false;
  entry->winner = operand;
  return true;
}

bool ged_dim_learn(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b) {
  return learn_winner(table, a, b) || learn_winner(table, b, a);
}

bool ged_dim_broadcast(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b, ged_dim_t *out) {
  *out = broadcast(table, a, b);
  return ged_dim_require(table, (ged_requirement_t){GED_BROADCASTS_TO, a, *out}) &&
         ged_dim_require(table, (ged_requirement_t){GED_BROADCASTS_TO, b, *out});
}

static void print(FILE *out, const ged_dim_table_t *table, ged_dim_t dim,
                  const ged_dim_namer_t *namer, int depth) {
  static const char *const heads[] = {
      [GED_DIM_MIN] = "min", [GED_DIM_MAX] = "max", [GED_DIM_BROADCAST] = "broadcast"};
  static const char signs[] = {[GED_DIM_SUM] = '+', '*', '/', ',', ',', ','};
  const ged_dim_entry_t *entry = ged_dim_entry(table, dim);
  if (!entry) {
    fprintf(out, ged_dim_known(dim) ? "%" PRId64 : "?", dim);
  } else if (entry->name && namer) {
    namer->print(namer->data, entry);
  } else if (entry->name || depth == PRINTED_DEPTH) {
    fputs(entry->name ? entry->name : "...", out);
  } else {
    fprintf(out, "%s(", heads[entry->kind] ? heads[entry->kind] : "");
    print(out, table, entry->left, namer, depth + 1);
    fputc(signs[entry->kind], out);
    print(out, table, entry->right, namer, depth + 1);
    fputc(')', out);
  }
}

void ged_dim_print(FILE *out, const ged_dim_table_t *table, ged_dim_t dim) {
  print(out, table, dim, NULL, 0);
}

void ged_dim_print_named(FILE *out, const ged_dim_table_t *table, ged_dim_t dim,
                         const ged_dim_namer_t *namer) {
  print(out, table, dim, namer, 0);
}
