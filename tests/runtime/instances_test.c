/* What the instances of an unknown-shape program share, and how many are kept. */
#include "tests/support/harness.h"

enum { WIDTH = 512, MAX_ROWS = 400, MIB = 1 << 20, WEIGHT_BYTES = WIDTH * WIDTH * sizeof(float) };

static ged_budget_t budget;
static ged_plan_t *plan;
static rig_t rig;
static float weight[WIDTH][WIDTH], rows[MAX_ROWS][WIDTH], results[MAX_ROWS][WIDTH];

/* The weight doubles a row, and moves each of its elements one place on. */
static void load(const char *text, size_t limit) {
  for (int i = 0; i < WIDTH; i++) weight[i][(i + 1) % WIDTH] = 2;
  for (int row = 0; row < MAX_ROWS; row++)
    for (int i = 0; i < WIDTH; i++) rows[row][i] = (float)(row + i);
  budget.limit = limit;
  plan = compile_text(text, NULL);
  ASSERT_OK(ged_device_open(&(ged_device_options_t){"host", 1, &budget, 1}, &rig.device));
  ASSERT_OK(ged_context_create(rig.device, &rig.context));
  ASSERT_OK(ged_model_load(rig.context, plan, (const void *[]){weight}, NULL, &rig.model));
}

static void unload(void) {
  rig_close(&rig);
  ged_plan_release(plan);
  cr_expect_eq(atomic_load(&budget.used), 0);
}

TestSuite(instances, .fini = unload);

/* A second input, if there is one, has 4 rows. */
static ged_status_t run_rows(int64_t count) {
  ged_type_t types[] = {{GED_F32, 2, {count, WIDTH}}, {GED_F32, 2, {4, WIDTH}}};
  ged_loop_t loop = {(const void *[]){rows, rows}, (void *[]){NULL, results}, .iterations = 1,
                     .types = types};
  uint64_t steps;
  return ged_model_loop(rig.model, rig.context, &loop, &steps);
}

static void expect_product(int64_t count) {
  ASSERT_OK(run_rows(count));
  const ged_device_tensor_t *output = ged_model_output(rig.model, 0);
  cr_assert(ged_same_type(&output->type, &(ged_type_t){GED_F32, 2, {count, WIDTH}}));
  ASSERT_OK(ged_region_read(&output->memory, 0, results, (size_t)ged_type_bytes(&output->type)));
  for (int row = 0; row < count; row++)
    for (int i = 0; i < WIDTH; i++)
      if (results[row][(i + 1) % WIDTH] != 2 * rows[row][i])
        cr_assert_fail("row %d of %ld is wrong", row, count);
}

#define PRODUCT                                                                                    \
  "%x = Input f32[n,512]\n%w = Weight f32[512,512]\n%y = MatMul %x %w\nOutput \"y\" %y\n"

Test(instances, share_their_packed_weights) {
  load(PRODUCT, SIZE_MAX);
  for (int count = 1; count <= 32; count++) expect_product(count);
  cr_expect_eq(ged_model_take_specialized(rig.model), 32);
  cr_expect_lt(atomic_load(&budget.used), 12 * WEIGHT_BYTES);
}

Test(instances, can_still_pack_a_weight_that_a_known_part_has_packed) {
  load(PRODUCT "%k = Input f32[4,512]\n%z = MatMul %k %w\nOutput \"z\" %z", SIZE_MAX);
  for (int count = 1; count < MAX_ROWS; count *= 2) expect_product(count);
}

Test(instances, the_least_recently_used_go_first_and_the_budget_holds) {
  load(PRODUCT, 16 * MIB);
  for (int count = 100; count > 1; count--) {
    ASSERT_OK(run_rows(count));
    ASSERT_OK(run_rows(1));
  }
  cr_expect_eq(ged_model_take_specialized(rig.model), 100);
  size_t used = atomic_load(&budget.used);
  expect_product(3);
  cr_expect_eq(ged_model_take_specialized(rig.model), 0);
  cr_expect_eq(atomic_load(&budget.used), used, "a known shape allocates nothing");
  expect_product(100);
  cr_expect_eq(ged_model_take_specialized(rig.model), 1);
}

Test(instances, a_shape_over_the_budget_is_refused_and_smaller_ones_still_run) {
  load("%x = Input f32[n,512]\n%t = Transpose %x perm=[1,0]\n%s = MatMul %x %t\n"
       "%p = Softmax %s axis=1\n%y = ReduceSum %p axes=[0,1]\nOutput \"y\" %y",
       SIZE_MAX);
  float sum;
  uint64_t steps;
  static float many_rows[2048][WIDTH]; /* Their product takes 16 MiB. */
  ged_type_t type = {GED_F32, 2, {GED_COUNT(many_rows), WIDTH}};
  ged_loop_t loop = {(const void *[]){many_rows}, (void *[]){&sum}, .iterations = 1,
                     .types = &type};
  budget.limit = atomic_load(&budget.used) + 12 * MIB; /* oneDNN 3 takes 1 MiB for a matmul. */
  EXPECT_ERROR(ged_model_loop(rig.model, rig.context, &loop, &steps), "the arena needs");
  type.dims[0] = 3;
  ASSERT_OK(ged_model_loop(rig.model, rig.context, &loop, &steps));
  cr_expect_float_eq(sum, 3, 1e-5);
}
