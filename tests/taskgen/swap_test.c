/* Swap: plans keep ever lower limits and their results, and move no more than they must. */
#include <stdlib.h>

#include "core/api/summary.h"
#include "core/plan/statistics.h"
#include "tests/support/damage.h"
#include "tests/support/flow.h"

enum { LAYERS = 8, TENSOR = 64 * 64 * 4 };

/* Layers whose activations a second pass needs in reverse, and which then updates a weight and a
 * moment of each. The caller frees it. */
static char *training_step(const char *rows, bool with_state) {
  char *text;
  size_t size;
  FILE *out = open_memstream(&text, &size);
  fprintf(out, "%%a0 = Input f32[%s,64]\n", rows);
  for (int i = 0; i < LAYERS; i++)
    fprintf(out, "%%w%d = %s f32[64,64]\n%%p%d = MatMul %%a%d %%w%d\n%%a%d = Sign %%p%d\n", i,
            with_state ? "Variable" : "Weight", i, i, i, i + 1, i);
  fprintf(out, "%%g%d = Neg %%a%d\n", LAYERS, LAYERS);
  for (int i = LAYERS; i-- > 0;) {
    fprintf(out, "%%q%d = MatMul %%g%d %%w%d\n%%r%d = Mul %%q%d %%a%d\n%%g%d = Sign %%r%d\n", i,
            i + 1, i, i, i, i, i, i);
    if (!with_state) continue;
    fprintf(out, "%%t%d = Transpose %%a%d perm=[1,0]\n%%d%d = MatMul %%t%d %%g%d\n", i, i, i, i, i);
    fprintf(out, "%%m%d = Variable f32[64,64]\n%%n%d = Add %%m%d %%d%d\n%%v%d = Sub %%w%d %%n%d\n",
            i, i, i, i, i, i, i);
    fprintf(out, "Assign %%m%d %%n%d\nAssign %%w%d %%v%d\n", i, i, i, i);
  }
  fputs("%one = Const f32[] [1]\n%up = Add %g0 %one\n%sum = ReduceSum %up axes=[0]\n"
        "Output \"sum\" %sum\n",
        out);
  fclose(out);
  return text;
}

static uint64_t plain_bytes(const char *text, const Ged__V1__BuildOptions *options) {
  ged_plan_t *plan = compile_text(text, options);
  uint64_t bytes = ged_plan_summary(plan).memory_bytes;
  ged_plan_release(plan);
  return bytes;
}

static size_t count_transfers(const Ged__V1__Program *program) {
  size_t count = 0;
  for (size_t i = 0; i < program->n_tasks; i++)
    count += program->tasks[i]->n_steps && strcmp(program->tasks[i]->steps[0]->op, "Transfer") == 0;
  return count;
}

typedef void check_fn(const char *text, const Ged__V1__BuildOptions *options);

static void check_outputs(const char *text, const Ged__V1__BuildOptions *options) {
  expect_reference(text, options, 2);
}

/* Lowers the limit by a share at a time until it is refused, and returns the last that was kept. */
static uint64_t squeeze(const char *text, Ged__V1__BuildOptions options, uint64_t share,
                        check_fn *check) {
  uint64_t kept = plain_bytes(text, &options);
  options.swap = true;
  for (uint64_t next; (next = kept - kept / share - 1) > 0; kept = next) {
    options.memory_limit = next;
    ged_plan_t *plan;
    ged_status_t status = try_compile(text, &options, &plan);
    if (status) {
      EXPECT_ERROR(status, "more than memory_limit");
      break;
    }
    cr_expect_leq(ged_plan_summary(plan).memory_bytes, next);
    ged_plan_release(plan);
    if (check) check(text, &options);
  }
  return kept;
}

/* Compares two steps at the lowest limit that is found, and returns it. */
static uint64_t train_squeezed(const char *text, Ged__V1__BuildOptions options) {
  options.memory_limit = squeeze(text, options, 8, NULL);
  options.swap = true;
  expect_unrolled(text, &options);
  return options.memory_limit;
}

static ged_plan_t *compile_within(const char *text, Ged__V1__BuildOptions options, uint64_t bytes) {
  options.swap = true;
  options.memory_limit = bytes;
  return compile_text(text, &options);
}

Test(swap, moves_nothing_that_fits_and_one_tensor_for_each_that_does_not) {
  char *text = training_step("64", false);
  uint64_t plain = plain_bytes(text, NULL);
  for (uint64_t lacking = 0; lacking < 5; lacking++) {
    ged_plan_t *plan = compile_within(text, *OPTIONS(), plain - lacking * TENSOR);
    cr_expect_eq(count_transfers(step_of(plan)), 2 * lacking);
    cr_expect_eq(step_of(plan)->swap_bytes, lacking * TENSOR);
    cr_expect_eq(step_of(plan)->stream_count, lacking ? 3 : 1);
    ged_plan_release(plan);
  }
  free(text);
}

/* Both tensors are idle at the peak, and the larger for longer. */
Test(swap, takes_the_smaller_tensor_if_that_is_enough) {
  static const char text[] =
      "%x = Input f32[64,64]\n%u = Input f32[8,64]\n%w = Input f32[64,512]\n%v = Input "
      "f32[512,64]\n"
      "%large = MatMul %x %x\n%small = MatMul %u %large\n%s = ReduceSum %small axes=[0]\n"
      "%b = Add %x %s\n%wide = MatMul %b %w\n%c = MatMul %wide %v\n%d = MatMul %small %c\n"
      "%e = MatMul %d %large\nOutput \"e\" %e";
  ged_plan_t *plan = compile_within(text, *OPTIONS(), plain_bytes(text, NULL) - 100);
  cr_expect_eq(step_of(plan)->swap_bytes, 8 * 64 * 4);
  ged_plan_release(plan);
}

Test(swap, fetches_ahead_of_the_reader) {
  char *text = training_step("64", false);
  ged_plan_t *plan =
      compile_within(text, *OPTIONS(), plain_bytes(text, NULL) - 3 * (uint64_t)TENSOR);
  const Ged__V1__Program *step = step_of(plan);
  for (size_t i = 0; i < step->n_tasks; i++) {
    if (step->tasks[i]->stream != 2 || !step->tasks[i]->n_steps) continue;
    size_t between = 0;
    bool read = false;
    for (size_t j = i + 1; !read; j++) {
      for (size_t k = 0; k < step->tasks[j]->n_reads; k++)
        read |= step->tasks[j]->reads[k] == step->tasks[i]->writes[0];
      between += !read && step->tasks[j]->stream == 0 && step->tasks[j]->n_steps;
    }
    cr_expect_gt(between, 0);
  }
  ged_plan_release(plan);
  free(text);
}

Test(swap, keeps_variables_on_the_host_on_every_target) {
  char *text = training_step("64", true);
  Ged__V1__BuildOptions options[] = {
      {}, {.soc_version = "Ascend910B3", .profiling = true}, {.enable_single_stream = true}};
  for (size_t i = 0; i < GED_COUNT(options); i++)
    cr_expect_lt(train_squeezed(text, options[i]), 14 * TENSOR);
  free(text);
}

Test(swap, keeps_the_results_of_random_graphs) {
  size_t squeezed = 0;
  for (uint64_t seed = 0; seed < seed_count() / 8; seed++) {
    char *text = random_graph(seed, 40);
    Ged__V1__BuildOptions options = {.max_streams = seed % 5,
                                     .soc_version = seed % 2 ? "Ascend910B3" : ""};
    squeezed += squeeze(text, options, 64, check_outputs) < plain_bytes(text, &options);
    free(text);
  }
  cr_expect_gt(squeezed, 0);
}

Test(swap, serves_gears_that_share_variables) {
  ged_arena_t arena = {0};
  char *text = training_step("n", true);
  const char *geared = ged_arena_printf(
      &arena, "%s%s", text,
      "%s = GearValues i64[1]\n"
      "%i = StreamSwitchN %s i32[] type=1 order=[0] values=[1,2,3,5] combined=[1,2,3,5]");
  cr_expect_lt(train_squeezed(geared, *OPTIONS()), 7 * TENSOR);
  ged_arena_clear(&arena);
  free(text);
}

Test(swap, fits_each_rank_and_keeps_the_results) {
  char *text = training_step("65", true);
  Ged__V1__BuildOptions options[] = {{.devices = 2},
                                     {.devices = 3, .shard = "weight"},
                                     {.devices = 2, .pipeline_stages = 2, .micro_batches = 5}};
  for (size_t i = 0; i < GED_COUNT(options); i++)
    cr_expect_lt(train_squeezed(text, options[i]), plain_bytes(text, &options[i]));
  free(text);
}

Test(swap, moves_the_sums_of_a_loop) {
  char *text = training_step("65", true);
  Ged__V1__BuildOptions options = {.micro_batches = 4};
  uint64_t least = train_squeezed(text, options);
  ged_plan_t *compiled = compile_within(text, options, least);
  cr_expect_lt(ged_plan_io_bytes(ged_plan_message(compiled)), 3 * TENSOR);
  Ged__V1__Plan *plan = editable(compiled);
  Ged__V1__Buffer **buffer = plan->programs[0]->buffers;
  while ((*buffer)->memory_type != GED__V1__MEMORY_TYPE__MEMORY_TYPE_SWAP) buffer++;
  cr_expect_eq((*buffer)->space, GED__V1__SPACE__SPACE_SLOT);
  EXPECT_REFUSED((*buffer)->memory_type, GED__V1__MEMORY_TYPE__MEMORY_TYPE_HOST,
                 "must be in swap memory");
  ged__v1__plan__free_unpacked(plan, NULL);
  free(text);
}

Test(swap, refuses_with_the_reason) {
  char *text = training_step("64", true), *open = training_step("n", true);
  ged_plan_t *plan;
  EXPECT_ERROR(try_compile(text, OPTIONS(.swap = true, .memory_limit = 40000), &plan),
               "needs 65536 at once");
  EXPECT_ERROR(try_compile(text, OPTIONS(.memory_limit = 350000), &plan),
               "swap, more devices, shard over several devices");
  EXPECT_ERROR(try_compile(open, OPTIONS(.swap = true, .memory_limit = 1 << 30), &plan),
               "swap needs shapes that are known");
  ged_arena_t arena = {0};
  const char *mixed = ged_arena_printf(
      &arena,
      "%s%%u = Input f32[n,1]\n%%big = Variable f32[20000]\n%%z = Mul %%u %%big\nOutput \"z\" %%z",
      text);
  EXPECT_ERROR(try_compile(mixed, OPTIONS(.swap = true, .memory_limit = 40000), &plan),
               "of variables that programs of open sizes use");
  ged_arena_clear(&arena);
  free(text);
  free(open);
}

Test(swap, is_verified) {
  char *text = training_step("64", true);
  Ged__V1__Plan *plan = editable(compile_within(text, *OPTIONS(), 10 * (uint64_t)TENSOR));
  Ged__V1__Program *step = plan->programs[0];
  EXPECT_REFUSED(plan->variables[1]->swapped, false, "cannot be in swap memory");
  EXPECT_REFUSED(step->swap_bytes, step->swap_bytes + 64, "must be in swap memory");
  EXPECT_REFUSED(step->swap_bytes, 0, "cannot be in swap memory");
  EXPECT_REFUSED(step->swap_bytes, step->arena_bytes + 1, "are more than host has");
  Ged__V1__Task **task = step->tasks;
  while (strcmp((*task)->engine, "DNN_VM_RTS") != 0) task++;
  EXPECT_REFUSED((*task)->engine, "DNN_VM_HOST_CPU", "which is swapped out");
  ged__v1__plan__free_unpacked(plan, NULL);
  free(text);
}

Test(figures, count_each_turn_of_a_pipelines_loop) {
  char *text = training_step("64", true);
  uint32_t calls[3];
  for (uint32_t i = 0; i < GED_COUNT(calls); i++) {
    ged_plan_t *plan =
        compile_text(text, OPTIONS(.devices = 2, .pipeline_stages = 2, .micro_batches = 2U << i));
    calls[i] = ged_plan_summary(plan).deployment->ranks[0]->figures->collectives;
    ged_plan_release(plan);
  }
  cr_expect_gt(calls[1], calls[0]);
  cr_expect_eq(calls[2] - calls[1], 2 * (calls[1] - calls[0]));
  free(text);
}
