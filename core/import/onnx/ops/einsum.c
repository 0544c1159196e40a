/* Einsum, as a chain of matrix products.
 *
 * Axes of extent 1 are dropped at the start and put back at the end, and open ones are expanded,
 * which settles broadcasting: in between, a label has one extent. */
#include "core/import/onnx/node.h"

/* The axes of an ellipsis come first, so that labels sort as an implicit output's do. */
enum { LETTERS = 26, FIRST_LETTER = GED_MAX_RANK, LABELS = FIRST_LETTER + 2 * LETTERS };

typedef uint64_t labels_t;

typedef struct {
  ged_value_t *value;
  int rank;
  int labels[GED_MAX_RANK];
} term_t;

typedef struct {
  import_node_t *n;
  ged_dim_t extents[LABELS];
  int ellipsis_rank; /* The longest so far. */
} einsum_t;

static labels_t bit(int label) { return (labels_t)1 << label; }

static labels_t labels_of(const term_t *term) {
  labels_t set = 0;
  for (int axis = 0; axis < term->rank; axis++) set |= bit(term->labels[axis]);
  return set;
}

static int letter_label(char c) {
  if (c >= 'A' && c <= 'Z') return FIRST_LETTER + c - 'A';
  return c >= 'a' && c <= 'z' ? FIRST_LETTER + LETTERS + c - 'a' : -1;
}

static bool add_label(term_t *term, int label) {
  if (label < 0 || term->rank == GED_MAX_RANK) return false;
  term->labels[term->rank++] = label;
  return true;
}

/* Reads labels up to a comma, an arrow or the end. An ellipsis stands for `dots` axes. */
static bool parse_term(const char **text, int dots, term_t *term) {
  bool dotted = false;
  for (; **text && **text != ',' && **text != '-'; ++*text) {
    if (**text == ' ') continue;
    if (!dotted && strncmp(*text, "...", 3) == 0) {
      dotted = true;
      *text += 2;
      for (int i = GED_MAX_RANK - dots; i < GED_MAX_RANK; i++)
        if (!add_label(term, i)) return false;
    } else if (!add_label(term, letter_label(**text))) {
      return false;
    }
  }
  return true;
}

static bool parse_input(einsum_t *e, const char **text, term_t *term) {
  term_t letters = {0};
  const char *start = *text;
  if (!parse_term(&start, 0, &letters)) return false;
  int dots = rank_of(term->value) - letters.rank;
  e->ellipsis_rank = (int)larger(e->ellipsis_rank, dots);
  return dots >= 0 && parse_term(text, dots, term) && term->rank == rank_of(term->value);
}

static bool parse(einsum_t *e, const char *text, term_t *terms, term_t *output) {
  labels_t seen = 0, repeated = 0;
  for (size_t i = 0; i < e->n->input_count; i++) {
    if ((i > 0 && *text++ != ',') || !parse_input(e, &text, &terms[i])) return false;
    for (int axis = 0; axis < terms[i].rank; axis++) {
      repeated |= seen & bit(terms[i].labels[axis]);
      seen |= bit(terms[i].labels[axis]);
    }
  }
  if (!*text) {
    for (int label = 0; label < LABELS; label++) {
      bool kept = seen & bit(label) && (label < FIRST_LETTER || !(repeated & bit(label)));
      if (kept && !add_label(output, label)) return false;
    }
    return true;
  }
  if (strncmp(text, "->", 2) != 0) return false;
  text += 2;
  return parse_term(&text, e->ellipsis_rank, output) && !*text && !(labels_of(output) & ~seen) &&
         __builtin_popcountll(labels_of(output)) == output->rank;
}

static int axis_of(const term_t *term, int label) {
  int axis = 0;
  while (axis < term->rank && term->labels[axis] != label) axis++;
  return axis;
}

/* Appends those of a term's labels that are in `set`, and returns the product of their extents. */
static ged_dim_t take(const einsum_t *e, term_t *to, const term_t *from, labels_t set) {
  ged_dim_t product = 1;
  for (int axis = 0; axis < from->rank; axis++) {
    if (!(set & bit(from->labels[axis]))) continue;
    if (!add_label(to, from->labels[axis]))
      import_unsupported(e->n, "a product's rank is past the limit of %d", GED_MAX_RANK);
    product = dim_mul(e->n, product, e->extents[from->labels[axis]]);
  }
  return product;
}

/* A term's value with its axes as in `order`, whose other labels are skipped. */
static ged_value_t *arranged(const einsum_t *e, const term_t *term, const term_t *order) {
  int64_t perm[GED_MAX_RANK];
  size_t rank = 0;
  for (int i = 0; i < order->rank; i++)
    if (labels_of(term) & bit(order->labels[i])) perm[rank++] = axis_of(term, order->labels[i]);
  return emit_transpose(e->n, term->value, perm, rank);
}

/* Reshapes a value to the extents of a term's labels. */
static ged_value_t *shaped(const einsum_t *e, ged_value_t *value, const term_t *term) {
  ged_dim_t dims[GED_MAX_RANK];
  for (int axis = 0; axis < term->rank; axis++) dims[axis] = e->extents[term->labels[axis]];
  return emit_reshape(e->n, value, dims, (size_t)term->rank);
}

/* Keeps axis `kept` of two of one extent, where their indices are equal. */
static ged_value_t *diagonal(import_node_t *n, ged_value_t *x, int kept, int dropped) {
  x = emit_move_axis(n, x, dropped, kept + 1);
  if (!x) return NULL;
  ged_type_t merged = x->type;
  ged_dim_t size = merged.dims[kept];
  merged.dims[kept] = dim_mul(n, size, size);
  merged.dims[kept + 1] = 1;
  x = emit_slice(n, reshape_as(n, x, &merged), kept, 0, dim_add(n, size, 1), size);
  return emit_squeeze(n, x, 1U << (kept + 1));
}

static void record_extents(einsum_t *e, const term_t *term) {
  for (int axis = 0; axis < term->rank; axis++) {
    ged_dim_t *all = &e->extents[term->labels[axis]], own = extent(term->value, axis);
    if (*all != own && !ged_dim_broadcast(dim_table(e->n), *all, own, all))
      import_fail(e->n, "one label has extents %s and %s", DIM_TEXT(e->n, *all),
                  DIM_TEXT(e->n, own));
  }
  ged_emit_pending(e->n->b);
}

/* Gives a term's axes their labels' extents or drops them, and takes its diagonals. */
static term_t simplify(const einsum_t *e, const term_t *term) {
  ged_type_t shape = *type_of(term->value);
  for (int axis = 0; axis < term->rank; axis++)
    if (shape.dims[axis] != 1) shape.dims[axis] = e->extents[term->labels[axis]];
  term_t result = {emit_expand(e->n, term->value, &shape)};
  for (int axis = 0; axis < term->rank && result.value; axis++) {
    int label = term->labels[axis], earlier = axis_of(&result, label);
    if (shape.dims[axis] == 1)
      result.value = emit_squeeze(e->n, result.value, 1U << result.rank);
    else if (earlier < result.rank)
      result.value = diagonal(e->n, result.value, earlier, result.rank);
    else
      add_label(&result, label);
  }
  return result;
}

/* Sums over every label that is not in `kept`. */
static term_t sum_out(const einsum_t *e, const term_t *term, labels_t kept) {
  import_axes_t axes = 0;
  for (int axis = 0; axis < term->rank; axis++)
    if (!(kept & bit(term->labels[axis]))) axes |= 1U << axis;
  term_t result = {
      emit_squeeze(e->n, emit_reduce(e->n, GED_OP_REDUCE_SUM, term->value, axes), axes)};
  take(e, &result, term, kept);
  return result;
}

/* The product of two terms, summed over every label that is not in `kept`. */
static term_t contract(const einsum_t *e, term_t a, term_t b, labels_t kept) {
  a = sum_out(e, &a, kept | labels_of(&b));
  b = sum_out(e, &b, kept | labels_of(&a));
  labels_t shared = labels_of(&a) & labels_of(&b);
  term_t left = {0}, right = {0}, result = {0};
  ged_dim_t batch = take(e, &left, &a, shared & kept), rows = take(e, &left, &a, ~shared);
  result = left;
  ged_dim_t inner = take(e, &left, &a, shared & ~kept);
  take(e, &right, &left, shared);
  ged_dim_t columns = take(e, &right, &b, ~shared);
  take(e, &result, &b, ~shared);
  ged_value_t *x = RESHAPE(e->n, arranged(e, &a, &left), batch, rows, inner);
  ged_value_t *y = RESHAPE(e->n, arranged(e, &b, &right), batch, inner, columns);
  result.value = shaped(e, inner == 1 ? mul(e->n, x, y) : emit_matmul(e->n, x, y), &result);
  return result;
}

static ged_value_t *lower_einsum(import_node_t *n) {
  einsum_t e = {n};
  for (int label = 0; label < LABELS; label++) e.extents[label] = 1;
  size_t count = n->input_count;
  term_t *terms = GED_NEW(n->importer->scratch, term_t, count), output = {0};
  for (size_t i = 0; i < count; i++) /* No partial product is rounded to 16 bits. */
    terms[i].value = count > 2 ? emit_widen(n, onnx_tensor(n, i)) : onnx_tensor(n, i);
  if (!onnx_require(n, "equation")) return NULL;
  const char *equation = onnx_string(n, "equation", "");
  if (!parse(&e, equation, terms, &output))
    return import_fail(n, "equation \"%s\" is malformed, or does not fit the inputs' ranks",
                       equation);

  labels_t *later = GED_NEW(n->importer->scratch, labels_t, count); /* Used after each term. */
  later[count - 1] = labels_of(&output);
  for (size_t i = 0; i < count; i++) record_extents(&e, &terms[i]);
  for (size_t i = 0; i < count; i++) terms[i] = simplify(&e, &terms[i]);
  for (size_t i = count - 1; i > 0; i--) later[i - 1] = later[i] | labels_of(&terms[i]);
  term_t result = sum_out(&e, terms, *later);
  for (size_t i = 1; i < count && import_ok(n); i++)
    result = contract(&e, result, terms[i], later[i]);
  return cast(n, shaped(&e, arranged(&e, &result, &output), &output), dtype_of(n->in[0]));
}

const onnx_operator_t onnx_einsum_ops[] = {
    {"Einsum", lower_einsum, 12, 1, ONNX_VARIADIC, ONNX_OPEN_SHAPES},
    {0},
};
