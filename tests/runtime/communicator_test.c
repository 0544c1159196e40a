/* Separate models whose collectives meet, on one thread of the device. */
#include "runtime/collective/communicator.h"

#include "tests/support/harness.h"

enum { RANKS = 3, ROOM = 64 };

typedef struct {
  const void *inputs[1];
  void *outputs[1];
  ged_loop_t loop;
  _Alignas(8) char input[ROOM], output[ROOM];
  ged_status_t status;
} member_t;

/* Each text makes %y of %x. A rank without one has been lost. */
static void meet(uint32_t stages, const char *const *texts, member_t *members) {
  ged_device_t *device;
  ged_context_t *context;
  ged_group_loop_t ranks[RANKS];
  ASSERT_OK(ged_device_open(&(ged_device_options_t){"host", 1}, &device));
  ged_communicator_t *communicator = ged_communicator_create(device, stages, RANKS / stages);
  ASSERT_OK(ged_context_create(device, &context));
  uint32_t count = 0;
  for (; count < RANKS && texts[count]; count++) {
    char text[256];
    snprintf(text, sizeof text, "%s\nOutput \"y\" %%y", texts[count]);
    ged_plan_t *plan = compile_text(text, NULL);
    member_t *m = &members[count];
    m->inputs[0] = m->input;
    m->outputs[0] = m->output;
    m->loop = (ged_loop_t){m->inputs, m->outputs, .iterations = 1};
    ranks[count].loop = &m->loop;
    ASSERT_OK(ged_model_load(context, plan, NULL, NULL, &ranks[count].model));
    ged_plan_release(plan);
  }
  if (count < RANKS) ged_communicator_abort(communicator, ged_error(GED_UNAVAILABLE, "it is lost"));
  ged_models_loop(communicator, ranks, count);
  for (uint32_t i = 0; i < count; i++) {
    members[i].status = ranks[i].status;
    ged_model_destroy(ranks[i].model);
  }
  ged_context_destroy(context);
  ged_communicator_destroy(communicator);
  ged_device_close(device);
}

static void expect_failure(uint32_t stages, const char *const *texts, const char *words) {
  member_t members[RANKS] = {0};
  meet(stages, texts, members);
  for (int i = 0; i < RANKS && texts[i]; i++) EXPECT_ERROR(members[i].status, words);
}

#define TEXTS(...) ((const char *[RANKS]){__VA_ARGS__})
#define SUM(type) "%x = Input " type "\n%y = AllReduce %x"
#define GATHER(rows) "%x = Input u8[2," rows ",1]\n%y = AllGather %x ranks=3 extent=2"
#define PASS(given, attributes) "%x = Input u8[" given "]\n%y = SendReceive %x " attributes

static void expect_sum(const char *text, ged_dtype_t dtype, const double *terms, double wanted) {
  member_t members[RANKS] = {0};
  for (int i = 0; i < RANKS; i++) ged_set_real(dtype, members[i].input, 1, terms[i]);
  meet(1, TEXTS(text, text, text), members);
  for (int i = 0; i < RANKS; i++) {
    ASSERT_OK(members[i].status);
    cr_expect_eq(ged_get_real(dtype, members[i].output, 1), wanted, "%s", text);
  }
}

Test(communicator, sums_go_in_the_ranks_order_and_halves_are_summed_in_f32) {
  expect_sum(SUM("f32[2]"), GED_F32, (double[]){1, 1e9, -1e9}, 0);
  expect_sum(SUM("f32[2]"), GED_F32, (double[]){1e9, -1e9, 1}, 1);
  expect_sum(SUM("f16[2]"), GED_F16, (double[]){2048, 1, 1}, 2050);
  expect_sum(SUM("bf16[2]"), GED_BF16, (double[]){256, 1, 1}, 258);
  expect_sum(SUM("i8[2]"), GED_I8, (double[]){100, 100, -1}, -57);
}

Test(communicator, a_rank_without_rows_takes_part) {
  member_t members[RANKS] = {{.input = "ac"}, {.input = "bd"}};
  meet(1, TEXTS(GATHER("1"), GATHER("1"), GATHER("0")), members);
  for (int i = 0; i < RANKS; i++) {
    ASSERT_OK(members[i].status);
    cr_expect_str_eq(members[i].output, "abcd");
  }
}

Test(communicator, stages_send_and_receive_at_once) {
  member_t members[RANKS] = {{.input = "a"}, {.input = "bb"}, {.input = "ccc"}};
  meet(3,
       TEXTS(PASS("1", "to=1 from=2 dtype=2 shape=[3]"),
             PASS("2", "to=1 from=-1 dtype=2 shape=[1]"),
             PASS("3", "to=-2 from=-1 dtype=2 shape=[2]")),
       members);
  for (int i = 0; i < RANKS; i++) {
    ASSERT_OK(members[i].status);
    cr_expect_str_eq(members[i].output, members[(i + 2) % RANKS].input);
  }
}

Test(communicator, ranks_that_disagree_or_are_lost_fail_all) {
  expect_failure(1, TEXTS(SUM("f32[2]"), SUM("f32[2]"), SUM("f32[3]")), "ranks disagree");
  expect_failure(1, TEXTS(SUM("u8[2,1,1]"), GATHER("1"), GATHER("0")), "ranks disagree");
  expect_failure(1, TEXTS(GATHER("1"), GATHER("1"), GATHER("1")), "not replica 2's share");
  expect_failure(3,
                 TEXTS(PASS("1", "to=1 from=2 dtype=2 shape=[2]"),
                       PASS("1", "to=1 from=-1 dtype=2 shape=[2]"),
                       PASS("1", "to=-2 from=-1 dtype=2 shape=[2]")),
                 "ranks disagree");
  expect_failure(1, TEXTS(SUM("f32[2]"), SUM("f32[2]")), "it is lost");
  expect_failure(
      1,
      TEXTS(SUM("i32[2]"), SUM("i32[2]"), "%x = Input i32[2]\n%q = Div %x %x\n%y = AllReduce %q"),
      "zero");
}

Test(communicator, a_rank_that_ends_while_others_wait_for_it_is_named) {
  member_t members[RANKS] = {0};
  meet(1, TEXTS(SUM("f32[2]"), "%x = Input f32[2]\n%y = Neg %x", SUM("f32[2]")), members);
  ASSERT_OK(members[1].status);
  for (int i = 0; i < RANKS; i += 2)
    EXPECT_ERROR(members[i].status, "rank 1 has ended its step with fewer collectives");
}
