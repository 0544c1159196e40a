#include <stdlib.h>

#include "tests/support/expect.h"
#include "tests/support/ir_text/parse.h"

static ged_graph_t *graph;

static void create(void) { graph = ged_graph_create(&(ged_graph_env_t){0}); }
static void destroy(void) { ged_graph_destroy(graph); }

TestSuite(graph, .init = create, .fini = destroy);

Test(graph, text_round_trips) {
  const char *text = "%\"x \\22é\" = Input f32[batch,4]\n"
                     "%c = Const i64[2] [-9007199254740993,2]\n"
                     "%t = Transpose %\"x \\22é\" after %c perm=[1,0] label=\"side\"\n"
                     "%v, %i = TopK %t axis=0 k=2 largest=1\n"
                     "Output \"best\" %i\n";
  ASSERT_OK(ged_graph_parse(graph, text));
  ASSERT_OK(ged_graph_check(graph));
  char *printed = ged_graph_text(graph, GED_TEXT_BRIEF);
  cr_expect_str_eq(printed, text);
  free(printed);
}

Test(graph, shape_rules_carry_symbols) {
  ASSERT_OK(ged_graph_parse(
      graph, "%x = Input f32[n,3,h,8]\n%w = Weight f32[5,3,3,3]\n"
             "%y = Conv %x %w strides=[2,1] dilations=[1,1] before=[1,1] after=[1,1] groups=1\n"
             "%z = Concat %y %y axis=0"));
  cr_expect_str_eq(ged_type_text(graph->dims, &graph->root.last->outputs->type).text,
                   "f32[(n*2),5,((h+1)/2),8]");
}

Test(graph, shape_rules_refuse_with_the_figures) {
  static const char *const cases[][2] = {
      {"Add %x %v", "f32[2,3], f32[4]: the shapes do not broadcast"},
      {"Add %x %i", "element types differ"},
      {"Exp %i", "Exp does not take i64"},
      {"Add %x", "cannot take 1 inputs"},
      {"MatMul %x %x", "inner extents differ"},
      {"Reshape %x shape=[7]", "cannot reshape f32[2,3] to f32[7]"},
      {"Reshape %x shape=[-1]", "extent -1"},
      {"Expand %v shape=[4611686018427387904,4]", "overflows"},
      {"Transpose %x perm=[1,1]", "axis 1 twice"},
      {"Slice %v starts=[1] steps=[2] shape=[3]", "not within axis 0"},
      {"Softmax %x axis=2", "no axis 2"},
      {"Concat %x %v axis=0", "cannot join"},
      {"Gather %x %v axis=0", "must be i32 or i64"},
      {"GatherElements %x %i axis=0", "ranks differ"},
      {"ScatterND %x %i %v reduction=0", "not what the indices select"},
      {"Expand %v shape=[n,4]", "the size n is not defined"},
      {"Input f32[(n*2)]", "the size n is not defined"},
      {"Weight f32[n]", "a known shape"},
      {"Input f32[\"\\ff\"]", "a name in UTF-8"},
      {"Weight f32[2]\n%y = Weight f32[3]", "weight \"y\" is both f32[2] and f32[3]"},
      {"Neg %i\nMeasure %y symbols=[m,n]\n%z = Input f32[(n+1)]", "the computed size n"},
      {"Transfer %x", "no op Transfer"},
      {"Frobnicate %x", "no op Frobnicate"},
      {"Neg %nothing", "%nothing is not defined"},
  };
  for (size_t i = 0; i < GED_COUNT(cases); i++) {
    const char *text = ged_arena_printf(
        &graph->arena, "%%x = Input f32[2,3]\n%%v = Input f32[4]\n%%i = Input i64[2]\n%%y = %s",
        cases[i][0]);
    EXPECT_ERROR(ged_graph_parse(graph, text), cases[i][1]);
  }
}

Test(graph, refused_control_flow_leaves_no_node_behind) {
  EXPECT_ERROR(ged_graph_parse(graph, "%go = Input bool[]\n%x = Input f32[]\n"
                                      "%y = While %go %x carried=1 {\n%a = Input f32[]\n"
                                      "%b = Less %a %a\nOutput \"go\" %b\nOutput \"y\" %b\n}"),
               "only extents may change");
  EXPECT_ERROR(ged_graph_parse(graph, "%i = Input i32[]\n%y = Case %i {\n%a = Const f32[] [1]\n"
                                      "Output \"y\" %a\n} {\n}"),
               "the branches have 1 and 0 results");
  cr_expect_eq(graph->root.size, 3);
  ASSERT_OK(ged_graph_check(graph));
}

Test(graph, the_check_finds_a_use_before_its_definition) {
  ASSERT_OK(ged_graph_parse(graph, "%x = Input f32[1]\n%y = Neg %x"));
  ged_node_move(graph->root.last, &graph->root, graph->root.first);
  EXPECT_ERROR(ged_graph_check(graph), "node \"y\" (Neg): input 0 is not defined before it");
}
