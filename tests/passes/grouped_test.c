/* The grouped products against their definition, on seeded sizes, layouts and routings. A plan for
 * the host runs their kernels, and one for Ascend their decompositions. */
#include <math.h>

#include "tests/support/harness.h"

typedef struct {
  ged_arena_t arena;
  uint64_t state;
  ged_dtype_t dtype, index_dtype;
  int64_t rows, inner, columns, groups;
  bool transposed; /* w is stored as [groups, columns, inner]. */
  void *x, *w, *dy, *group;
} problem_t;

static int64_t below(problem_t *p, int64_t limit) {
  return (int64_t)(next_random(&p->state) % (uint64_t)limit);
}

/* Of -1, 0 and 1, so that sums are exact in every type. */
static void *numbers(problem_t *p, int64_t count) {
  void *data = GED_NEW(&p->arena, double, count + 1);
  for (int64_t i = 0; i < count; i++) ged_set_real(p->dtype, data, i, (double)below(p, 3) - 1);
  return data;
}

/* Even, all to one group, very uneven, or with rows of no group. */
static void route(problem_t *p) {
  int64_t kind = below(p, 4), favourite = below(p, p->groups);
  p->group = GED_NEW(&p->arena, int64_t, p->rows + 1);
  for (int64_t r = 0; r < p->rows; r++) {
    int64_t group = kind == 3 ? below(p, p->groups + 4) - 2 : below(p, p->groups);
    if (kind == 1 || (kind == 2 && below(p, 4))) group = favourite;
    ged_set_real(p->index_dtype, p->group, r, (double)group);
  }
}

/* `is_unfused` puts it outside the limits of Ascend's operator, by its type or its groups. */
static problem_t make_problem(uint64_t seed, bool is_unfused) {
  static const ged_dtype_t dtypes[] = {GED_F32, GED_BF16, GED_F32, GED_BF16, GED_F16, GED_F64};
  problem_t p = {.state = seed << 20, .dtype = dtypes[seed % GED_COUNT(dtypes)]};
  bool large = seed % 5 == 0;
  p.index_dtype = below(&p, 2) ? GED_I32 : GED_I64;
  p.rows = below(&p, large ? 400 : 12);
  p.inner = below(&p, large ? 70 : 9);
  p.columns = 1 + below(&p, large ? 150 : 9);
  p.groups = 1 + below(&p, 7);
  if (is_unfused && !large && seed % 7 < 2)
    p.groups += 1024;
  else if (is_unfused)
    p.dtype = GED_F64;
  p.transposed = below(&p, 2);
  p.x = numbers(&p, p.rows * p.inner);
  p.w = numbers(&p, p.groups * p.inner * p.columns);
  p.dy = numbers(&p, p.rows * p.columns);
  route(&p);
  return p;
}

static const char *text_of(problem_t *p) {
  const char *type = ged_dtype_name(p->dtype);
  return ged_arena_printf(
      &p->arena,
      "%%x = Input %s[%ld,%ld]\n%%stored = Input %s[%ld,%ld,%ld]\n%%dy = Input %s[%ld,%ld]\n"
      "%%group = Input %s[%ld]\n%%w = Transpose %%stored perm=[0,%s]\n"
      "%%y = GroupedMatMul %%x %%w %%group\n"
      "%%dw = GroupedMatMulGradient %%x %%dy %%group groups=%ld\n"
      "Output \"y\" %%y\nOutput \"dw\" %%dw",
      type, p->rows, p->inner, type, p->groups, p->transposed ? p->columns : p->inner,
      p->transposed ? p->inner : p->columns, type, p->rows, p->columns,
      ged_dtype_name(p->index_dtype), p->rows, p->transposed ? "2,1" : "1,2", p->groups);
}

static void define(const problem_t *p, double *y, double *dw) {
  for (int64_t r = 0; r < p->rows; r++) {
    int64_t g = ged_get_int(p->index_dtype, p->group, r), first = g * p->inner * p->columns;
    for (int64_t k = 0; k < p->inner && g >= 0 && g < p->groups; k++)
      for (int64_t n = 0; n < p->columns; n++) {
        double x = ged_get_real(p->dtype, p->x, r * p->inner + k);
        int64_t at = p->transposed ? n * p->inner + k : k * p->columns + n;
        y[r * p->columns + n] += x * ged_get_real(p->dtype, p->w, first + at);
        dw[first + k * p->columns + n] += x * ged_get_real(p->dtype, p->dy, r * p->columns + n);
      }
  }
}

/* In some problems, makes a few elements of x NaN or infinite. */
static void spoil(problem_t *p) {
  static const double specials[] = {NAN, INFINITY, -INFINITY};
  for (int64_t count = p->rows && p->inner && below(p, 2) ? 1 + below(p, 4) : 0; count--;)
    ged_set_real(p->dtype, p->x, below(p, p->rows * p->inner), specials[below(p, 3)]);
}

static bool agrees(double found, double wanted) {
  return found == wanted || (isnan(found) && isnan(wanted));
}

static void expect_definition(uint64_t seed, char *target) {
  problem_t p = make_problem(seed, strcmp(target, "host") != 0);
  spoil(&p);
  int64_t counts[] = {p.rows * p.columns, p.groups * p.inner * p.columns};
  double *wanted[] = {GED_NEW(&p.arena, double, counts[0] + 1),
                      GED_NEW(&p.arena, double, counts[1] + 1)};
  void *outputs[] = {numbers(&p, counts[0]), numbers(&p, counts[1])};
  define(&p, wanted[0], wanted[1]);
  const char *text = text_of(&p);
  ged_plan_t *plan = compile_text(text, OPTIONS(.soc_version = target));
  rig_t rig = rig_load(plan, 1 + (int)below(&p, 3), NULL);
  ASSERT_OK(ged_model_run(rig.model, rig.context, (const void *[]){p.x, p.w, p.dy, p.group},
                          outputs, NULL));
  for (size_t j = 0; j < GED_COUNT(outputs); j++)
    for (int64_t i = 0; i < counts[j]; i++)
      if (!agrees(ged_get_real(p.dtype, outputs[j], i), wanted[j][i]))
        cr_assert_fail("seed %lu: output %zu[%ld] is %g, not %g, in\n%s", seed, j, i,
                       ged_get_real(p.dtype, outputs[j], i), wanted[j][i], text);
  rig_close(&rig);
  ged_plan_release(plan);
  ged_arena_clear(&p.arena);
}

enum { SEEDS = 90 };

Test(grouped, kernels_match_the_definition) {
  for (uint64_t seed = 0; seed < SEEDS; seed++) expect_definition(seed, "host");
}

Test(grouped, decompositions_match_the_definition) {
  for (uint64_t seed = 0; seed < SEEDS; seed++) expect_definition(seed, "Ascend910B3");
}

Test(grouped, rows_may_be_of_unknown_number) {
  const char *text = "%x = Input f32[11,5]\n%w = Weight f32[2,5,3]\n%group = Input i64[11]\n"
                     "%y = GroupedMatMul %x %w %group\n"
                     "%dw = GroupedMatMulGradient %x %y %group groups=2\n"
                     "Output \"y\" %y\nOutput \"dw\" %dw";
  for (uint64_t seed = 0; seed < 12; seed++)
    expect_open_reference(text, seed / 2, OPTIONS(.soc_version = seed % 2 ? "host" : "Ascend910B3"),
                          2);
}
