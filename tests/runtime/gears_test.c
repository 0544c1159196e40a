/* Graphs that arrive with their gears, compiled and run. */
#include <stdlib.h>

#include "tests/support/flow.h"

#define TABLE " type=1 order=[0] values=[20,30] combined=[2,3]"
#define START "%x = Input i64[n]\n%s = GearValues i64[1]\n"
#define SWITCH_X START "%x0, %x1 = SwitchN %x %s i64[2] i64[3]" TABLE "\n"
#define SWITCH_CASE START "%i = StreamSwitchN %s i32[]" TABLE "\n"

static ged_status_t run_gear(rig_t *rig, const int64_t *x, int64_t length,
                             ged_region_t *variables) {
  ged_region_t *regions[] = {variables, variables ? variables + 1 : NULL};
  ged_loop_t loop = {.inputs = (const void *[]){x},
                     .outputs = (void *[]){NULL},
                     .variables = regions,
                     .iterations = 1,
                     .types = &(ged_type_t){GED_I64, 1, {length}}};
  return ged_model_loop(rig->model, rig->context, &loop, &(uint64_t){0});
}

static void expect_gear(rig_t *rig, const int64_t *x, int64_t length, const int64_t *expected,
                        ged_region_t *variables) {
  ASSERT_OK(run_gear(rig, x, length, variables));
  cr_expect_eq(ged_model_gear(rig->model), length - 2);
  const ged_device_tensor_t *output = ged_model_output(rig->model, 0);
  int64_t y[3];
  cr_assert_eq(ged_type_elements(&output->type), length);
  ASSERT_OK(ged_region_read(&output->memory, 0, y, (size_t)length * sizeof *y));
  cr_expect_arr_eq(y, expected, (size_t)length * sizeof *y);
}

static const Ged__V1__Program *program_of(const ged_plan_t *plan, const char *label) {
  const Ged__V1__Plan *message = ged_plan_message(plan);
  size_t i = 0;
  while (i < message->n_programs && strcmp(message->programs[i]->batch_label, label) != 0) i++;
  cr_assert_lt(i, message->n_programs);
  return message->programs[i];
}

static const Ged__V1__Task *task_of(const Ged__V1__Program *program, const char *node) {
  for (size_t i = 0; i < program->n_tasks; i++)
    if (program->tasks[i]->n_steps && strcmp(program->tasks[i]->node, node) == 0)
      return program->tasks[i];
  return NULL;
}

/* Gear 1 divides by its input, so a zero would fail gear 0 if both ran. */
Test(gears, switch_n_runs_only_the_chosen_gear) {
  ged_plan_t *plan = compile_text(START "%before = Abs %x\n"
                                        "%x0, %x1 = SwitchN %before %s i64[2] i64[3]" TABLE "\n"
                                        "%c = Const i64[] [12]\n"
                                        "%a = Neg %x0\n"
                                        "%b = Div %c %x1\n"
                                        "%m = Merge %a %b i64[n]\n"
                                        "%count = Iota count=n\n"
                                        "%sum = Add %m %count\n"
                                        "%y = Add %sum %s\n"
                                        "Output \"y\" %y\n",
                                  NULL);
  const Ged__V1__Program *step = step_of(plan);
  cr_expect_eq(step->tasks[step->n_tasks - 1]->kind, GED__V1__TASK_KIND__TASK_KIND_STREAM_SWITCH_N);
  cr_expect(task_of(program_of(plan, "Batch_0"), "a") &&
            !task_of(program_of(plan, "Batch_0"), "b"));
  rig_t rig = rig_load(plan, 2, NULL);
  expect_gear(&rig, (int64_t[]){0, -5}, 2, (int64_t[]){20, 16}, NULL);
  expect_gear(&rig, (int64_t[]){1, -2, 3}, 3, (int64_t[]){42, 37, 36}, NULL);
  EXPECT_ERROR(run_gear(&rig, (int64_t[]){1, 0, 1}, 3, NULL), "zero");
  EXPECT_ERROR(run_gear(&rig, (int64_t[]){1}, 1, NULL), "gear");
  rig_close(&rig);
  ged_plan_release(plan);
}

Test(gears, stream_labels_and_control_edges_reach_the_plan) {
  ged_plan_t *plan =
      compile_text(START "%side = CumSum %x axis=0\n"
                         "%x0, %x1 = SwitchN %x %s after %side i64[2] i64[3]" TABLE "\n"
                         "%a = Neg %x0\n"
                         "%b = Abs %x1\n"
                         "%y = Merge %a %b i64[n]\n"
                         "Output \"y\" %y\n",
                   NULL);
  const Ged__V1__Program *gear = program_of(plan, "Batch_1");
  cr_assert(task_of(gear, "side") && task_of(gear, "b"));
  cr_expect_neq(task_of(gear, "side")->stream, task_of(gear, "b")->stream);
  cr_expect_eq(gear->event_count, 1);
  ged_plan_release(plan);
}

Test(gears, a_gear_may_do_nothing_and_an_assignment_may_follow_the_merge) {
  ged_plan_t *plan =
      compile_text(START "%side = CumSum %x axis=0\n"
                         "%x0, %x1 = SwitchN %x %s after %side i64[2] i64[3]" TABLE "\n"
                         "%v = Variable i64[1]\n"
                         "%b = Add %x1 %v\n"
                         "%y = Merge %x0 %b i64[n]\n"
                         "%sum = ReduceSum %y axes=[0]\n"
                         "Assign %v %sum\n"
                         "Output \"y\" %y\n",
                   NULL);
  rig_t rig = rig_load(plan, 2, NULL);
  ged_region_t variables[2];
  for (int i = 0; i < 2; i++) ASSERT_OK(ged_region_alloc(rig.device, 8, "v", &variables[i]));
  expect_gear(&rig, (int64_t[]){4, 5}, 2, (int64_t[]){4, 5}, variables);
  expect_gear(&rig, (int64_t[]){1, 2, 3}, 3, (int64_t[]){10, 11, 12}, variables);
  expect_gear(&rig, (int64_t[]){0, 0, 1}, 3, (int64_t[]){33, 33, 34}, variables);
  for (int i = 0; i < 2; i++) ged_region_free(rig.device, &variables[i]);
  rig_close(&rig);
  ged_plan_release(plan);
}

Test(gears, the_branches_of_a_case_may_assign_and_hold_control_flow) {
  ged_plan_t *plan = compile_text(SWITCH_CASE "%m = Case %i %x {\n"
                                              "  %a = Input i64[2]\n"
                                              "  %v = Variable i64[1]\n"
                                              "  %sum = ReduceSum %a axes=[0]\n"
                                              "  Assign %v %sum\n"
                                              "  Output \"m\" %a\n"
                                              "} {\n"
                                              "  %b = Input i64[3]\n"
                                              "  %v = Variable i64[1]\n"
                                              "  %which = Reshape %v shape=[]\n"
                                              "  %c = Case %which %b {\n"
                                              "    %p = Input i64[3]\n"
                                              "    Output \"c\" %p\n"
                                              "  } {\n"
                                              "    %q = Input i64[3]\n"
                                              "    %square = Mul %q %q\n"
                                              "    Output \"c\" %square\n"
                                              "  }\n"
                                              "  Output \"m\" %c\n"
                                              "}\n"
                                              "%y = Neg %m\n"
                                              "Output \"y\" %y\n",
                                  NULL);
  rig_t rig = rig_load(plan, 2, NULL);
  ged_region_t variables[2];
  for (int i = 0; i < 2; i++) ASSERT_OK(ged_region_alloc(rig.device, 8, "v", &variables[i]));
  expect_gear(&rig, (int64_t[]){1, 2, 3}, 3, (int64_t[]){-1, -2, -3}, variables);
  expect_gear(&rig, (int64_t[]){4, 5}, 2, (int64_t[]){-4, -5}, variables);
  expect_gear(&rig, (int64_t[]){1, 2, 3}, 3, (int64_t[]){-1, -4, -9}, variables);
  for (int i = 0; i < 2; i++) ged_region_free(rig.device, &variables[i]);
  rig_close(&rig);
  ged_plan_release(plan);
}

Test(gears, shapes_must_fit_the_table) {
  static const char *const cases[][2] = {
      {START "%x0, %x1 = SwitchN %x %s i64[3] i64[2]" TABLE "\n%y = Merge %x0 %x1 i64[n]\n"
             "Output \"y\" %y",
       "gear \"20\": node \"x0\": it does not fit"},
      {SWITCH_CASE "%y = Case %i %x {\n%a = Input i64[2]\nOutput \"y\" %a\n} {\n"
                   "%a = Input i64[4]\nOutput \"y\" %a\n}\nOutput \"y\" %y",
       "it states i64[4], and the gear gives it i64[3]"},
      {SWITCH_CASE "%y = Case %i %x {\n%a = Input i64[2]\nOutput \"y\" %a\n}\nOutput \"y\" %y",
       "1 branches for 2 gears"},
      {SWITCH_X "%z = Input f32[other]\nOutput \"z\" %z", "\"z\" is f32[other]"},
      {START "%i = StreamSwitchN %s i32[] type=1 order=[0] values=[1,2] combined=[5,5]\n"
             "Output \"x\" %x",
       "no run could tell them apart"},
  };
  ged_plan_t *plan;
  for (size_t i = 0; i < GED_COUNT(cases); i++)
    EXPECT_ERROR(try_compile(cases[i][0], NULL, &plan), cases[i][1]);
}

Test(gears, random_nests_keep_their_meaning_in_each_gear) {
  ged_arena_t arena = {0};
  for (uint64_t seed = 0; seed < seed_count() / 4; seed++) {
    char *text = random_flow(seed);
    const char *geared = ged_arena_printf(
        &arena, "%s%s", text,
        "%s = GearValues i64[1]\n"
        "%i = StreamSwitchN %s i32[] type=1 order=[0] values=[1,2,3,5] combined=[1,2,3,5]");
    if (strstr(text, "batch")) expect_unrolled(geared, NULL);
    free(text);
  }
  ged_arena_clear(&arena);
}
