#include <stdlib.h>

#include "core/ir/text/text.h"
#include "tests/support/harness.h"

#define TABLE " type=1 order=[0] values=[1,2] combined=[1,2]"
#define START "%x = Input f32[n]\n%s = GearValues i64[1]\n"
#define SWITCH_X "%x0, %x1 = SwitchN %x %s f32[1] f32[2]" TABLE "\n"
#define GEAR_0 " label=\"stream_label_batch_0\" batch=0\n"
#define GEAR_1 " label=\"stream_label_batch_1\" batch=1\n"

static ged_status_t try_pass(ged_pass_fn *pass, const char *text, char **out) {
  ged_graph_t *graph = parse_graph(text);
  ged_status_t status = pass(graph, &graph->arena);
  if (!status) ASSERT_OK(ged_graph_check(graph));
  if (out) *out = ged_graph_text(graph, GED_TEXT_BRIEF);
  ged_graph_destroy(graph);
  return status;
}

/* Also, running it again changes nothing more. */
static void expect_result(ged_pass_fn *pass, const char *before, const char *after) {
  const char *starts[] = {before, after};
  for (size_t i = 0; i < GED_COUNT(starts); i++) {
    char *text;
    ASSERT_OK(try_pass(pass, starts[i], &text));
    cr_expect(strcmp(text, after) == 0, "wanted\n%sgot\n%s", after, text);
    free(text);
  }
}

static void expect_refusal(const char *text, const char *words) {
  EXPECT_ERROR(try_pass(ged_pass_multi_batch, text, NULL), words);
  EXPECT_ERROR(try_pass(ged_pass_multi_batch_labels, text, NULL), words);
}

Test(multi_batch, a_plain_graph_is_unchanged) {
  const char *plain = "%x = Input f32[4]\n%y = Neg %x\nOutput \"y\" %y\n";
  expect_result(ged_pass_multi_batch, plain, plain);
  expect_result(ged_pass_multi_batch_labels, plain, plain);
}

Test(multi_batch, labels_sharding_and_stop) {
  expect_result(ged_pass_multi_batch_labels,
                START SWITCH_X "%c = Const f32[] [3]\n"
                               "%a = Mul %x0 %c\n"
                               "%own = Abs %a label=\"own\"\n"
                               "%past = Neg %own\n"
                               "%b = Neg %x1\n"
                               "%ordered = Exp %c after %b\n"
                               "%m = Merge %past %b f32[n]\n"
                               "%y = Relu %m\n"
                               "Output \"y\" %y\n",
                START SWITCH_X "%c = Const f32[] [3]\n"
                               "%a = Mul %x0 %c" GEAR_0 "%own = Abs %a label=\"own\" batch=0\n"
                               "%past = Neg %own batch=0\n"
                               "%b = Neg %x1" GEAR_1 "%ordered = Exp %c after %b" GEAR_1
                               "%m = Merge %past %b f32[n] label=\"stream_label_batch_1\"\n"
                               "%y = Relu %m label=\"stream_label_batch_1\"\n"
                               "Output \"y\" %y label=\"stream_label_batch_1\"\n");
}

Test(multi_batch, one_switch_takes_over_the_control_edges) {
  expect_result(ged_pass_multi_batch,
                START "%k = Input f32[]\n"
                      "%early = Exp %k\n"
                      "%k0, %k1 = SwitchN %k %s after %early f32[] f32[]" TABLE "\n"
                      "%a = Neg %k0\n"
                      "%late = Abs %k\n"
                      "%l0, %l1 = SwitchN %late %s f32[] f32[]" TABLE "\n"
                      "%pivot = Identity %l1\n"
                      "%b = Relu %k after %pivot\n"
                      "%m = Merge %a %b f32[] label=\"merge\"\n"
                      "Output \"m\" %m\n",
                START "%k = Input f32[]\n"
                      "%early = Exp %k\n"
                      "%late = Abs %k\n"
                      "%s_StreamSwitchN = StreamSwitchN %s after %k after %early after %late "
                      "i32[]" TABLE "\n"
                      "%a = Neg %k after %s_StreamSwitchN" GEAR_0
                      "%b = Relu %k after %s_StreamSwitchN" GEAR_1
                      "%m = Merge %a %b f32[] label=\"merge\"\n"
                      "Output \"m\" %m\n");
}

Test(multi_batch, the_branches_of_a_case_are_labelled) {
  const char *text = START "%i = StreamSwitchN %s i32[]" TABLE "\n"
                           "%y = Case %i %x {\n%a = Input f32[1]\nOutput \"y\" %a\n} {\n"
                           "%b = Input f32[2]\n%c = Neg %b\nOutput \"y\" %c\n}\n"
                           "Output \"y\" %y\n";
  ged_graph_t *graph = parse_graph(text);
  ASSERT_OK(ged_pass_multi_batch(graph, &graph->arena));
  cr_expect_eq(graph->root.size, 5);
  GED_EACH_NODE (&graph->root, node) cr_expect_eq(node->batch_label, 0);
  for (int gear = 0; gear < 2; gear++)
    GED_EACH_NODE (&graph->root.last->previous->subgraphs[gear]->root, node)
      cr_expect(node->batch_label == gear + 1 && !node->stream_label);
  ged_graph_destroy(graph);
}

Test(multi_batch, switches_must_agree) {
  static const char *const cases[][2] = {
      {"%a, %b = SwitchN %x f32[1] f32[2]" TABLE, "takes its data and a selector"},
      {"%t = GearValues i64[1]\n%a, %b = SwitchN %x %t f32[1] f32[2]" TABLE,
       "node \"a\" (SwitchN): its selector differs from that of \"x0\""},
      {"%a, %b = SwitchN %x %s f32[1] f32[2] type=3 order=[0] values=[1,2] combined=[1,2]",
       "its type differs"},
      {"%a, %b = SwitchN %x %s f32[1] f32[2] type=1 order=[0,1] values=[1,2] combined=[1,2]",
       "its order differs"},
      {"%a, %b, %c = SwitchN %x %s f32[1] f32[2] f32[3]" TABLE, "number of results differs"},
      {"%a, %b = SwitchN %x %s f32[1] f32[2] type=1 order=[0] values=[2,1] combined=[1,2]",
       "table of values differs"},
      {"%a, %b = SwitchN %x %s f32[1] f32[2] type=1 order=[0] values=[1,2] combined=[1,2,3]",
       "not equally many"},
      {"%i = StreamSwitchN %s i32[]" TABLE, "another switch"},
      {"%m = Merge %x0 f32[n]", "1 inputs for 2 gears"},
  };
  for (size_t i = 0; i < GED_COUNT(cases); i++) {
    char text[512];
    snprintf(text, sizeof text, "%s%s", START SWITCH_X, cases[i][0]);
    expect_refusal(text, cases[i][1]);
  }
}

Test(multi_batch, a_table_must_be_whole) {
  static const char *const cases[][2] = {
      {"type=0 order=[0] values=[1,2] combined=[1,2]", "its type is 0"},
      {"type=1 order=[] values=[1,2] combined=[1,2]", "names no input"},
      {"type=1 order=[0] values=[1,2,3] combined=[1,2]", "3 values, and needs 1 for each of 2"},
      {"type=1 order=[0] values=[1,2] combined=[]", "0 combined extents"},
      {"type=1 order=[0] values=[2,2] combined=[1,2]", "gear 1 is a duplicate of gear 0"},
      {"type=1 order=[0] values=[1,0] combined=[1,2]", "entry 1 of values"},
      {"type=1 order=[0] values=[1,2] combined=[n,2]", "entry 0 of combined"},
  };
  for (size_t i = 0; i < GED_COUNT(cases); i++) {
    char text[512];
    snprintf(text, sizeof text, "%s%s", START "%a, %b = SwitchN %x %s f32[1] f32[2] ", cases[i][0]);
    expect_refusal(text, cases[i][1]);
  }
  expect_refusal(START "%a = SwitchN %x %s f32[1]" TABLE, "2 to 100 gears, and has 1");
  expect_refusal(START "%a, %b = SwitchN %x %x f32[1] f32[2]" TABLE, "must be GearValues");
  expect_refusal(START, "no switch gives it gears");
}

Test(multi_batch, crossed_gears_fail) {
  expect_refusal(START SWITCH_X "%a = Neg %x0\n%b = Add %a %x1",
                 "gear 1 reaches node \"b\", which belongs to another gear");
  expect_refusal(START SWITCH_X "%a = Neg %x0\n%b = Neg %x1 after %a", "reaches node \"b\"");
  expect_refusal(START SWITCH_X "Output \"y\" %x1", "gear 1 reaches output \"y\" without a Merge");
  expect_refusal(START SWITCH_X "%m = Merge %x1 %x0 f32[n]", "belongs to another gear");
  expect_refusal(START SWITCH_X "%a = Neg %x1\n%m = Merge %a %a f32[n]", "input 0 of Merge \"m\"");
  expect_refusal(START SWITCH_X "%a, %b = SwitchN %x0 %s f32[1] f32[1]" TABLE,
                 "reaches node \"a\"");
  EXPECT_ERROR(try_pass(ged_pass_multi_batch,
                        START SWITCH_X "%m = Merge %x0 %x1 f32[n]\n"
                                       "%a, %b = SwitchN %m %s f32[1] f32[2]" TABLE,
                        NULL),
               "waits for what the gears compute");
}
