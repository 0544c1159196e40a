/* Collectives beside compute: where they overlap by default, and what that gains and costs. */
#include <stdlib.h>

#include "core/api/summary.h"
#include "core/plan/timeline.h"
#include "tests/support/train_step.h"

#define ASCEND(...) OPTIONS(.soc_version = "Ascend910B2", __VA_ARGS__)

typedef struct {
  ged_step_split_t split;
  uint64_t traffic_ns, arena_bytes;
  uint32_t streams;
} figures_t;

static figures_t figures_of(ged_plan_t *plan) {
  ged_arena_t arena = {0};
  const Ged__V1__Plan *message = ged_plan_message(plan);
  figures_t figures = {ged_plan_timeline(message, &arena).split,
                       message->deployment->classes[0]->modelled_traffic_ns,
                       step_of(plan)->arena_bytes, step_of(plan)->stream_count};
  ged_arena_clear(&arena);
  ged_plan_release(plan);
  return figures;
}

enum { WIDTH = 4096, LAYER_BYTES = 4 * WIDTH * WIDTH };

/* Under shard=gradient, half of the traffic is the gathers after the update. */
Test(overlap, sums_and_gathers_hide_behind_products_in_little_more_memory) {
  const char *levels[] = {"none", "gradient", "weight"};
  const train_step_t step = {32, WIDTH, 8 * 4096, MOMENTUM};
  for (size_t i = 0; i < GED_COUNT(levels); i++) {
    char *shard = (char *)levels[i];
    figures_t serial = figures_of(
        compile_step(&step, ASCEND(.devices = 8, .shard = shard, .enable_single_stream = true)));
    figures_t usual = figures_of(compile_step(&step, ASCEND(.devices = 8, .shard = shard)));
    cr_expect_eq(serial.split.exposed_ns, serial.traffic_ns);
    cr_expect_eq(usual.traffic_ns, serial.traffic_ns);
    cr_expect_lt(usual.split.exposed_ns, usual.traffic_ns / (i == 1 ? 2 : 4), "%s: %zu of %zu",
                 shard, usual.split.exposed_ns, usual.traffic_ns);
    cr_expect_leq(usual.arena_bytes, serial.arena_bytes + 12 * (uint64_t)LAYER_BYTES,
                  "%s: %zu for %zu", shard, usual.arena_bytes, serial.arena_bytes);
  }
}

Test(overlap, memory_does_not_grow_with_depth_when_the_link_is_the_bottleneck) {
  uint64_t arenas[2];
  for (int i = 0; i < 2; i++) {
    train_step_t step = {i ? 192 : 48, WIDTH, 64, MOMENTUM};
    arenas[i] = figures_of(compile_step(&step, ASCEND(.devices = 64, .shard = "weight",
                                                      .hcom_parallel = true)))
                    .arena_bytes;
  }
  cr_expect_leq(arenas[1], arenas[0] + arenas[0] / 2, "%zu, then %zu", arenas[0], arenas[1]);
}

/* A weight's gradient comes first, and then the input's, which is summed and needed at once. */
static const char backward[] =
    "%x = Input f16[4096,4096]\n%w = Weight f16[4096,4096]\n%dw = MatMul %x %x\n"
    "%part = MatMul %x %w\n%dx = AllReduce %part\n%next = MatMul %dx %w\n"
    "Output \"dw\" %dw\nOutput \"next\" %next";

Test(overlap, a_sum_that_is_needed_at_once_runs_beside_an_independent_product) {
  ged_plan_t *plan = compile_text(backward, ASCEND());
  const Ged__V1__Program *step = step_of(plan);
  ged_arena_t arena = {0};
  cr_expect_eq(step->stream_count, 2);
  cr_expect_eq(ged_program_split(step, &arena).exposed_ns, 0);
  ged_arena_clear(&arena);
  ged_plan_release(plan);
}

Test(overlap, collectives_keep_to_the_compute_stream_where_nothing_is_gained) {
  const char *chain = "%x = Input f16[4096,4096]\n%p = MatMul %x %x\n%s = AllReduce %p\n"
                      "%y = MatMul %s %x\nOutput \"y\" %y";
  const struct {
    const char *text;
    const Ged__V1__BuildOptions *options;
    uint32_t streams;
  } cases[] = {{chain, ASCEND(), 1},
               {chain, ASCEND(.hcom_parallel = true), 2},
               {backward, NULL, 1},
               {backward, ASCEND(.max_streams = 1), 1}};
  for (size_t i = 0; i < GED_COUNT(cases); i++) {
    ged_plan_t *plan = compile_text(cases[i].text, cases[i].options);
    cr_expect_eq(step_of(plan)->stream_count, cases[i].streams, "case %zu", i);
    ged_plan_release(plan);
  }
}
