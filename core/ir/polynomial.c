/* Sums, products and quotients of dimensions, in a normal form: a polynomial whose variables are
 * the entries that are neither sums nor products. One that would grow too large keeps its operands
 * whole instead, which only hides some equalities. */
#include "core/ir/dim.h"

enum { MAX_TERMS = 32, MAX_DEGREE = 8 };

typedef struct {
  int64_t coefficient;
  int degree;
  ged_dim_t factors[MAX_DEGREE]; /* Rising. */
} term_t;

typedef struct {
  int count;
  bool too_large;
  term_t terms[MAX_TERMS]; /* Falling, in an order that multiplication keeps. */
} polynomial_t;

static int compare(const term_t *a, const term_t *b) {
  if (a->degree != b->degree) return a->degree - b->degree;
  for (int i = 0; i < a->degree; i++)
    if (a->factors[i] != b->factors[i]) return a->factors[i] < b->factors[i] ? 1 : -1;
  return 0;
}

static void add_term(polynomial_t *p, term_t term) {
  int at = 0;
  while (at < p->count && compare(&p->terms[at], &term) > 0) at++;
  term_t *place = p->terms + at;
  if (at < p->count && compare(place, &term) == 0) {
    term.coefficient = ged_dim_compute(GED_DIM_SUM, term.coefficient, place->coefficient);
    memmove(place, place + 1, (size_t)(--p->count - at) * sizeof term);
  }
  p->too_large |= term.coefficient == GED_DIM_OVERFLOW || p->count == MAX_TERMS;
  if (term.coefficient == 0 || p->too_large) return;
  memmove(place + 1, place, (size_t)(p->count++ - at) * sizeof term);
  *place = term;
}

/* Past the highest degree, the term overflows. */
static void multiply_term(term_t *term, ged_dim_t factor) {
  if (ged_dim_known(factor) || term->degree == MAX_DEGREE) {
    term->coefficient = ged_dim_compute(GED_DIM_PRODUCT, term->coefficient, factor);
    return;
  }
  int at = term->degree++;
  for (; at > 0 && term->factors[at - 1] > factor; at--) term->factors[at] = term->factors[at - 1];
  term->factors[at] = factor;
}

/* Sums and products are chains that lean to the left. This takes the last operand off one. */
static bool take_operand(const ged_dim_table_t *table, ged_dim_kind_t kind, ged_dim_t *chain,
                         ged_dim_t *out) {
  const ged_dim_entry_t *link = ged_dim_entry(table, *chain);
  bool more = link && link->kind == kind;
  *out = more ? link->right : *chain;
  if (more) *chain = link->left;
  return more;
}

static void expand(const ged_dim_table_t *table, ged_dim_t sum, polynomial_t *out) {
  out->count = 0;
  out->too_large = false;
  for (bool more_terms = true; more_terms && !out->too_large;) {
    ged_dim_t product, factor;
    more_terms = take_operand(table, GED_DIM_SUM, &sum, &product);
    term_t term = {1};
    for (bool more = true; more && term.coefficient != GED_DIM_OVERFLOW;) {
      more = take_operand(table, GED_DIM_PRODUCT, &product, &factor);
      multiply_term(&term, factor);
    }
    add_term(out, term);
  }
}

static ged_dim_t join(ged_dim_table_t *table, ged_dim_kind_t kind, ged_dim_t chain,
                      ged_dim_t operand) {
  ged_dim_t neutral = kind == GED_DIM_PRODUCT;
  if (chain == neutral) return operand;
  return operand == neutral ? chain : ged_dim_intern(table, kind, chain, operand);
}

static ged_dim_t collect(ged_dim_table_t *table, const polynomial_t *p) {
  ged_dim_t sum = 0;
  for (const term_t *term = p->terms; term < p->terms + p->count; term++) {
    ged_dim_t product = 1;
    for (int i = 0; i < term->degree; i++)
      product = join(table, GED_DIM_PRODUCT, product, term->factors[i]);
    sum = join(table, GED_DIM_SUM, sum, join(table, GED_DIM_PRODUCT, product, term->coefficient));
  }
  return sum;
}

/* sum += p * by. */
static void add_multiple(polynomial_t *sum, const polynomial_t *p, const term_t *by) {
  sum->too_large |= p->too_large;
  for (int i = 0; i < p->count; i++) {
    term_t term = p->terms[i];
    multiply_term(&term, by->coefficient);
    for (int j = 0; j < by->degree; j++) multiply_term(&term, by->factors[j]);
    add_term(sum, term);
  }
}

/* a + sign * b. */
static ged_dim_t add_signed(ged_dim_table_t *table, ged_dim_t a, int sign, ged_dim_t b) {
  if (b == 0) return a;
  polynomial_t sum, other;
  expand(table, a, &sum);
  expand(table, b, &other);
  add_multiple(&sum, &other, &(term_t){sign});
  if (!sum.too_large) return collect(table, &sum);
  return join(table, GED_DIM_SUM, a, join(table, GED_DIM_PRODUCT, b, sign));
}

ged_dim_t ged_dim_add(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b) {
  if (ged_dim_known(a) && ged_dim_known(b)) return ged_dim_compute(GED_DIM_SUM, a, b);
  return add_signed(table, a, 1, b);
}

ged_dim_t ged_dim_sub(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b) {
  if (ged_dim_known(a) && ged_dim_known(b)) return ged_dim_compute(GED_DIM_SUM, a, -b);
  return a == b ? 0 : add_signed(table, a, -1, b);
}

static ged_dim_t multiply(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b) {
  polynomial_t left, right, product;
  expand(table, a, &left);
  expand(table, b, &right);
  expand(table, 0, &product);
  for (int i = 0; i < right.count; i++) add_multiple(&product, &left, &right.terms[i]);
  if (!product.too_large && !right.too_large) return collect(table, &product);
  return ged_dim_intern(table, GED_DIM_PRODUCT, a, b);
}

ged_dim_t ged_dim_mul(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b) {
  if ((uint64_t)(a | b) <= INT32_MAX) return a * b; /* Most strides. */
  if (a == 0 || b == 0) return 0;
  if (ged_dim_known(a) && ged_dim_known(b)) return ged_dim_compute(GED_DIM_PRODUCT, a, b);
  return a == 1 ? b : b == 1 ? a : multiply(table, a, b);
}

ged_dim_t ged_dim_product(ged_dim_table_t *table, const ged_dim_t *dims, int count) {
  ged_dim_t product = 1;
  for (int i = 0; i < count; i++) product = ged_dim_mul(table, product, dims[i]);
  return product;
}

static bool divide_term(const term_t *a, const term_t *b, term_t *out) {
  *out = (term_t){a->coefficient / b->coefficient};
  int matched = 0;
  for (int i = 0; i < a->degree; i++) {
    if (matched < b->degree && a->factors[i] == b->factors[matched])
      matched++;
    else
      out->factors[out->degree++] = a->factors[i];
  }
  return matched == b->degree && a->coefficient % b->coefficient == 0;
}

static bool divide_exactly(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b, ged_dim_t *out) {
  polynomial_t rest, divisor, quotient;
  expand(table, a, &rest);
  expand(table, b, &divisor);
  expand(table, 0, &quotient);
  while (rest.count && !(rest.too_large || divisor.too_large || quotient.too_large)) {
    term_t term;
    if (!divide_term(rest.terms, divisor.terms, &term)) return false;
    add_term(&quotient, term);
    term.coefficient = -term.coefficient;
    add_multiple(&rest, &divisor, &term);
  }
  if (rest.too_large || divisor.too_large || quotient.too_large) return false;
  *out = collect(table, &quotient);
  return true;
}

bool ged_dim_divides(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b, ged_dim_t *out) {
  if (b == 0 || a >= GED_DIM_OVERFLOW || b >= GED_DIM_OVERFLOW) return false;
  if (!ged_dim_known(a) || !ged_dim_known(b)) return divide_exactly(table, a, b, out);
  if (a % b) return false;
  *out = a / b;
  return true;
}

/* (c * p + r) / c is p + r / c. */
static ged_dim_t divide_by_constant(ged_dim_table_t *table, ged_dim_t a, int64_t divisor) {
  polynomial_t all, whole, rest;
  expand(table, a, &all);
  if (all.too_large) return ged_dim_intern(table, GED_DIM_QUOTIENT, a, divisor);
  expand(table, 0, &whole);
  expand(table, 0, &rest);
  for (int i = 0; i < all.count; i++) {
    term_t term = all.terms[i], part = term;
    bool splits = term.degree == 0 || term.coefficient % divisor == 0;
    part.coefficient = splits ? ged_dim_compute(GED_DIM_QUOTIENT, term.coefficient, divisor) : 0;
    term.coefficient -= part.coefficient * divisor;
    add_term(&whole, part);
    add_term(&rest, term);
  }
  ged_dim_t fraction = ged_dim_intern(table, GED_DIM_QUOTIENT, collect(table, &rest), divisor);
  return ged_dim_add(table, collect(table, &whole), fraction);
}

ged_dim_t ged_dim_div(ged_dim_table_t *table, ged_dim_t a, ged_dim_t b) {
  ged_dim_t exact;
  if (ged_dim_divides(table, a, b, &exact)) return exact;
  if (!ged_dim_known(a) && b > 0 && b < GED_DIM_OVERFLOW) return divide_by_constant(table, a, b);
  return ged_dim_intern(table, GED_DIM_QUOTIENT, a, b);
}
