#include <stdio.h>

#include "tests/support/flow.h"

enum { MAX_DEPTH = 3, MAX_PORTS = 3 };

/* An i32[rows,3], called %v and its number. Equal texts are equal extents. */
typedef struct {
  int number;
  const char *rows;
} value_t;

typedef struct {
  FILE *out;
  uint64_t state;
  ged_arena_t arena;
  int count, depth;
} writer_t;

typedef GED_VEC(value_t) scope_t;

static size_t below(writer_t *w, size_t bound) { return next_random(&w->state) % bound; }
static value_t any(writer_t *w, const scope_t *s) { return s->data[below(w, s->size)]; }
static const char *new_size(writer_t *w) { return ged_arena_printf(&w->arena, "n%d", w->count++); }

/* Writes a line that defines the next value, and gives its number. */
GED_PRINTF(2, 3) static int define(writer_t *w, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fprintf(w->out, "%%v%d = ", w->count);
  vfprintf(w->out, format, arguments);
  fputc('\n', w->out);
  va_end(arguments);
  return w->count++;
}

static void keep(writer_t *w, scope_t *s, int number, const char *rows) {
  GED_PUSH(&w->arena, s, (value_t){number, rows});
}

static int one_row(writer_t *w, const scope_t *s) {
  return define(w, "ReduceSum %%v%d axes=[0]", any(w, s).number);
}

/* A value with these rows: often one that there is, so that results pass through and swap. */
static int with_rows(writer_t *w, const scope_t *s, const char *rows) {
  for (int tries = 0; tries < 4; tries++) {
    value_t value = any(w, s);
    if (strcmp(value.rows, rows) == 0) return value.number;
  }
  int row = one_row(w, s);
  return define(w, "Expand %%v%d shape=[%s,3]", row, rows);
}

/* A scalar from 0 up to `bound`, which is now and then a constant. */
static int small_number(writer_t *w, const scope_t *s, size_t bound) {
  if (below(w, 5) == 0) return define(w, "Const i32[] [%zu]", below(w, bound));
  int sum = define(w, "ReduceSum %%v%d axes=[0,1]", any(w, s).number);
  int scalar = define(w, "Reshape %%v%d shape=[]", sum);
  int divisor = define(w, "Const i32[] [%zu]", bound);
  return define(w, "Mod %%v%d %%v%d", scalar, divisor);
}

static void add_nodes(writer_t *w, scope_t *s, size_t count);

static void add_output(writer_t *w, int number) {
  fprintf(w->out, "Output \"o%d\" %%v%d\n", w->count++, number);
}

/* Writes the names of an owner's results, and gives the first's number. */
static int start_owner(writer_t *w, size_t results) {
  for (size_t i = 0; i < results; i++) fprintf(w->out, "%s%%v%d", i ? ", " : "", w->count++);
  return w->count - (int)results;
}

static void add_case(writer_t *w, scope_t *s) {
  size_t count = 1 + below(w, MAX_PORTS), results = 1 + below(w, MAX_PORTS);
  value_t arguments[MAX_PORTS];
  int index = small_number(w, s, 4), first = start_owner(w, results);
  fprintf(w->out, " = Case %%v%d", index);
  for (size_t i = 0; i < count; i++) fprintf(w->out, " %%v%d", (arguments[i] = any(w, s)).number);
  bool alike = below(w, 2);
  for (size_t branches = 1 + below(w, 3); branches > 0; branches--) {
    scope_t inner = {0};
    fputs(" {\n", w->out);
    for (size_t i = 0; i < count; i++) {
      const char *rows = below(w, 8) ? arguments[i].rows : new_size(w);
      keep(w, &inner, define(w, "Input i32[%s,3]", rows), rows);
    }
    add_nodes(w, &inner, below(w, 4));
    for (size_t i = 0; i < results; i++)
      add_output(w, alike ? with_rows(w, &inner, arguments->rows) : any(w, &inner).number);
    fputc('}', w->out);
  }
  for (size_t i = 0; i < results; i++) {
    keep(w, s, first + (int)i, new_size(w));
    fprintf(w->out, " i32[%s,3]", s->data[s->size - 1].rows);
  }
  fputc('\n', w->out);
}

/* The first carried value counts the trips that are left. */
static void add_body(writer_t *w, const value_t *arguments, size_t count, size_t carried,
                     size_t collected) {
  scope_t inner = {0};
  int left = define(w, "Input i32[]");
  bool changes[MAX_PORTS];
  for (size_t i = 0; i < count; i++) {
    changes[i] = below(w, 3) == 0;
    const char *rows = changes[i] ? new_size(w) : arguments[i].rows;
    keep(w, &inner, define(w, "Input i32[%s,3]", rows), rows);
  }
  add_nodes(w, &inner, below(w, 4));
  int one = define(w, "Const i32[] [1]");
  add_output(w, define(w, "Less %%v%d %%v%d", one, left));
  add_output(w, define(w, "Sub %%v%d %%v%d", left, one));
  for (size_t i = 0; i < carried; i++)
    add_output(w, changes[i] ? any(w, &inner).number : with_rows(w, &inner, arguments[i].rows));
  for (size_t i = 0; i < collected; i++) add_output(w, with_rows(w, &inner, arguments->rows));
}

static void add_while(writer_t *w, scope_t *s) {
  size_t count = 1 + below(w, MAX_PORTS), carried = below(w, count + 1), collected = below(w, 3);
  value_t arguments[MAX_PORTS];
  int trips = small_number(w, s, 4), zero = define(w, "Const i32[] [0]");
  int go = define(w, "Less %%v%d %%v%d", zero, trips);
  int first = 1 + start_owner(w, 1 + carried + collected);
  fprintf(w->out, " = While %%v%d %%v%d", go, trips);
  for (size_t i = 0; i < count; i++) fprintf(w->out, " %%v%d", (arguments[i] = any(w, s)).number);
  fprintf(w->out, " carried=%zu {\n", 1 + carried);
  add_body(w, arguments, count, carried, collected);
  fputs("} i32[]", w->out);
  for (size_t i = 0; i < carried; i++) {
    keep(w, s, first++, new_size(w));
    fprintf(w->out, " i32[%s,3]", s->data[s->size - 1].rows);
  }
  const char *length = new_size(w), *each = new_size(w);
  for (size_t i = 0; i < collected; i++) fprintf(w->out, " i32[%s,%s,3]", length, each);
  fputc('\n', w->out);
  const char *rows = ged_arena_printf(&w->arena, "(%s*%s)", length, each);
  for (size_t i = 0; i < collected; i++)
    keep(w, s, define(w, "Reshape %%v%d shape=[%s,3]", first++, rows), rows);
}

static void add_measure(writer_t *w, scope_t *s) {
  int size = small_number(w, s, 4), row = one_row(w, s);
  const char *rows = new_size(w);
  fprintf(w->out, "Measure %%v%d symbols=[%s]\n", size, rows);
  keep(w, s, define(w, "Expand %%v%d shape=[%s,3]", row, rows), rows);
}

/* Weights and variables recur by name, within subgraphs too. */
static void add_source(writer_t *w, scope_t *s) {
  size_t which = below(w, 4);
  if (which == 3)
    fprintf(w->out, "%%state = Variable i32[2,3]\n");
  else
    fprintf(w->out, "%%w%zu = Weight i32[2,3]\n", which);
  const char *name = which == 3 ? "state" : ged_arena_printf(&w->arena, "w%zu", which);
  keep(w, s, define(w, "%s %%%s", below(w, 2) ? "Neg" : "Identity", name), "2");
}

static void add_node(writer_t *w, scope_t *s) {
  static const char *const ops[] = {"Add", "Sub", "Max"};
  value_t x = any(w, s), y = any(w, s);
  const char *both = ged_arena_printf(&w->arena, "(%s+%s)", x.rows, y.rows);
  switch (below(w, w->depth <= MAX_DEPTH ? 10 : 7)) {
  case 0: add_source(w, s); break;
  case 1: add_measure(w, s); break;
  case 2: keep(w, s, define(w, "Concat %%v%d %%v%d axis=0", x.number, y.number), both); break;
  case 3:
    keep(w, s, define(w, "Slice %%v%d starts=[0,2] steps=[1,-1] shape=[%s,3]", x.number, x.rows),
         x.rows);
    break;
  case 7: add_case(w, s); break;
  case 8:
  case 9: (below(w, 3) ? add_while : add_case)(w, s); break;
  default: {
    int other = with_rows(w, s, x.rows);
    keep(w, s, define(w, "%s %%v%d %%v%d", ops[below(w, 3)], x.number, other), x.rows);
  }
  }
}

static void add_nodes(writer_t *w, scope_t *s, size_t count) {
  w->depth++;
  for (size_t i = 0; i < count; i++) add_node(w, s);
  w->depth--;
}

char *random_flow(uint64_t seed) {
  char *text;
  size_t size;
  writer_t w = {open_memstream(&text, &size), seed << 20};
  scope_t root = {0};
  const char *rows = below(&w, 3) ? "batch" : "4";
  keep(&w, &root, define(&w, "Input i32[%s,3]", rows), rows);
  keep(&w, &root, define(&w, "Input i32[2,3]"), "2");
  add_nodes(&w, &root, 3 + below(&w, 8));
  if (below(&w, 2)) {
    int next = with_rows(&w, &root, "2");
    fprintf(w.out, "%%state = Variable i32[2,3]\n%%next = Sub %%state %%v%d\n", next);
    fputs("Assign %state %next\n", w.out);
  }
  add_output(&w, root.data[root.size - 1].number);
  for (size_t i = below(&w, 4); i > 0; i--) add_output(&w, any(&w, &root).number);
  fclose(w.out);
  ged_arena_clear(&w.arena);
  return text;
}
