/* Separate models whose collectives meet, on one thread of the device. */
#include "runtime/collective/communicator.h"

#include "runtime/device/backend.h"
#include "tests/support/harness.h"

enum { MAX_RANKS = 4, RANKS = 3, ROOM = 64 };

typedef struct {
  const void *inputs[1];
  void *outputs[1];
  ged_loop_t loop;
  _Alignas(8) char input[ROOM], output[ROOM];
  ged_status_t status;
  ged_region_t variables[2], *bound[2];
  _Alignas(8) char held[2][ROOM];
} member_t;

/* Each text makes %y of %x. A rank without one has been lost. */
static void meet_among(uint32_t size, uint32_t stages, const char *const *texts,
                       member_t *members) {
  ged_device_t *device;
  ged_context_t *context;
  ged_group_loop_t ranks[MAX_RANKS];
  ASSERT_OK(ged_device_open(&(ged_device_options_t){"host", 1}, &device));
  ged_communicator_t *communicator = ged_communicator_create(device, stages, size / stages);
  ASSERT_OK(ged_context_create(device, &context));
  uint32_t count = 0;
  for (; count < size && texts[count]; count++) {
    char text[256];
    snprintf(text, sizeof text, "%s\nOutput \"y\" %%y", texts[count]);
    ged_plan_t *plan = compile_text(text, NULL);
    member_t *m = &members[count];
    m->inputs[0] = m->input;
    m->outputs[0] = m->output;
    for (int i = 0; i < 2; i++)
      *(m->bound[i] = &m->variables[i]) =
          (ged_region_t){m->held[i], ROOM, .memory = device->memory};
    m->loop = (ged_loop_t){m->inputs, m->outputs, m->bound, 1};
    ranks[count].loop = &m->loop;
    ASSERT_OK(ged_model_load(context, plan, NULL, NULL, &ranks[count].model));
    ged_plan_release(plan);
  }
  if (count < size) ged_communicator_abort(communicator, ged_error(GED_UNAVAILABLE, "it is lost"));
  ged_models_loop(communicator, ranks, count);
  for (uint32_t i = 0; i < count; i++) {
    members[i].status = ranks[i].status;
    ged_model_destroy(ranks[i].model);
  }
  ged_context_destroy(context);
  ged_communicator_destroy(communicator);
  ged_device_close(device);
}

static void meet(uint32_t stages, const char *const *texts, member_t *members) {
  meet_among(RANKS, stages, texts, members);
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

#define FOUR(text) ((const char *[]){text, text, text, text})
#define IN_GROUP(type, op, group) "%x = Input u8[" type "]\n%y = " op " group=[" group "]"

/* The ranks give "ab", "cd", "ef" and "gh", where "a" stands for 1. */
static void expect_in_groups(const char *const *texts, const char *const *wanted) {
  member_t members[MAX_RANKS] = {
      {.input = {1, 2}}, {.input = {3, 4}}, {.input = {5, 6}}, {.input = {7, 8}}};
  meet_among(MAX_RANKS, 1, texts, members);
  for (int i = 0; i < MAX_RANKS; i++) {
    ASSERT_OK(members[i].status);
    for (char *c = members[i].output; *c; c++) *c += 'a' - 1;
    cr_expect_str_eq(members[i].output, wanted[i], "rank %d of %s", i, texts[i]);
  }
}

#define EACH(...) ((const char *[]){__VA_ARGS__})

Test(communicator, collectives_stay_within_their_groups) {
  expect_in_groups(FOUR(IN_GROUP("2", "AllReduce %x", "2,2")), EACH("fh", "jl", "fh", "jl"));
  expect_in_groups(FOUR(IN_GROUP("2", "AllReduce %x", "1,1")), EACH("ab", "cd", "ef", "gh"));
  expect_in_groups(FOUR(IN_GROUP("2,1", "ReduceScatter %x", "1,2")), EACH("d", "f", "l", "n"));
  expect_in_groups(FOUR(IN_GROUP("2", "AllToAll %x", "2,2")), EACH("ae", "cg", "bf", "dh"));
  expect_in_groups(FOUR(IN_GROUP("2,1,1", "AllGather %x ranks=2 extent=2", "2,2")),
                   EACH("aebf", "cgdh", "aebf", "cgdh"));
  expect_in_groups(
      FOUR(IN_GROUP("1,2,1", "Halo %x ranks=2 extent=4 target=4 reach=[1,-1,1,1] rows=3", "2,2")),
      EACH("abe", "cdg", "bef", "dgh"));
  expect_in_groups(
      FOUR("%x = Input u8[1]\n%r = Rank group=[2,2]\n%c = Cast %r to=2\n%y = Add %x %c"),
      EACH("a", "c", "f", "h"));
}

Test(communicator, groups_go_on_without_one_another) {
  const char *twice =
      "%x = Input u8[2]\n%s = AllReduce %x group=[1,2]\n%y = AllReduce %s group=[1,2]";
  const char *once = IN_GROUP("1", "AllReduce %x", "1,2");
  expect_in_groups(EACH(twice, twice, once, once), EACH("hl", "hl", "l", "l"));
  const char *listed = IN_GROUP("1", "AllReduce %x", "1,4");
  expect_in_groups(EACH(listed, SUM("u8[1]"), listed, listed), FOUR("p"));
}

static void expect_group_failure(const char *const *texts, const char *words) {
  member_t members[MAX_RANKS] = {0};
  meet_among(MAX_RANKS, 1, texts, members);
  EXPECT_ERROR(members[0].status, words);
  for (int i = 1; i < MAX_RANKS; i++) ged_status_free(members[i].status);
}

Test(communicator, ranks_whose_groups_do_not_match_get_an_error) {
  const char *row = IN_GROUP("1", "AllReduce %x", "1,2"),
             *column = IN_GROUP("1", "AllReduce %x", "2,2");
  expect_group_failure(EACH(row, SUM("u8[1]"), row, row), "collectives of different groups");
  expect_group_failure(EACH(row, column, column, row), "that the others never reach");
  expect_group_failure(FOUR(IN_GROUP("1", "AllReduce %x", "1,3")), "do not form whole groups");
  expect_group_failure(FOUR(IN_GROUP("4", "AllToAll %x", "1,2")), "for 4 ranks, and there are 2");
}

#define ADDING(size)                                                                               \
  "%x = Input u8[" size "]\n%v = Variable u8[" size "]\n%y = AllReduce %x group=[1,2]\n"           \
  "%new = Add %v %y\nAssign %v %new"

Test(communicator, a_step_commits_only_if_the_ranks_of_each_group_agree) {
  for (int agree = 0; agree < 2; agree++) {
    member_t members[MAX_RANKS] = {{.input = {1}}, {.input = {2}}, {.input = {3}}, {.input = {4}}};
    meet_among(MAX_RANKS, 1,
               EACH(ADDING("1"), ADDING("1"), ADDING("2"), agree ? ADDING("2") : ADDING("3")),
               members);
    for (int i = 0; i < MAX_RANKS; i++) {
      if (agree)
        ASSERT_OK(members[i].status);
      else
        EXPECT_ERROR(members[i].status, "ranks disagree: rank 2");
      cr_expect_eq(members[i].held[0][0], agree * (i < 2 ? 3 : 7));
    }
  }
}
