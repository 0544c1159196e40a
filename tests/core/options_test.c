#include "core/target/options.h"
#include "tests/support/expect.h"

static ged_arena_t arena;
static Ged__V1__BuildOptions message = GED__V1__BUILD_OPTIONS__INIT;
static ged_options_t options;

static void clear(void) { ged_arena_clear(&arena); }
static ged_status_t parse(void) { return ged_options_parse(&message, &arena, &options); }

TestSuite(options, .fini = clear);

Test(options, shapes_as_people_type_them) {
  message.input_shape = " scope/x:0 : 1, 3 ,224, ;\tcount: ;\r\n";
  ASSERT_OK(parse());
  cr_assert_eq(options.input_shape_count, 2);
  const ged_input_shape_t *x = ged_options_input_shape(&options, "scope/x:0");
  cr_assert(x && x->rank == 3);
  cr_expect_arr_eq(x->dims, ((int64_t[]){1, 3, 224}), 3 * sizeof(int64_t));
  cr_expect_eq(ged_options_input_shape(&options, "count")->rank, 0);
  cr_expect_null(ged_options_input_shape(&options, "scope/x"));
}

Test(options, bad_shapes_name_their_fault) {
  static const char *const cases[][2] = {
      {"1,3", "\"1,3\" is not like"},
      {"x:1x3", "axis 0 of \"x\": \"1x3\""},
      {"x:1,,3", "axis 1 of \"x\""},
      {"x:-2", "at least -1"},
      {"x:99999999999999999999", "whole number"},
      {"x:1;x:1", "\"x\" is given twice"},
      {"x:1,1,1,1,1,1,1,1,1,1,1", "rank 11"},
  };
  for (size_t i = 0; i < GED_COUNT(cases); i++) {
    message.input_shape = (char *)cases[i][0];
    EXPECT_ERROR(parse(), cases[i][1]);
  }
}

Test(options, streams) {
  message.soc_version = "ascend910b3";
  message.stream_max_parallel_num = "AIcoreEngine:3, ";
  ASSERT_OK(parse());
  cr_expect_str_eq(options.target->name, "Ascend910B3");
  cr_expect_eq(options.engine_streams[GED_ENGINE_AI_CORE], 3);
  cr_expect_eq(options.engine_streams[GED_ENGINE_AI_CPU], 1);
  message.max_streams = 5000;
  EXPECT_ERROR(parse(), "Ascend910B3 has 1984");
  message.enable_single_stream = true;
  EXPECT_ERROR(parse(), "contradicts");
  message.stream_max_parallel_num = "Cube:1";
  EXPECT_ERROR(parse(), "no engine \"Cube\"");
  message.soc_version = "gpu";
  EXPECT_ERROR(parse(), "host, Ascend910B1");
}

static void expect_gear(size_t gear, const char *name, const int64_t *dims) {
  ged_options_t filled = ged_options_of_gear(&options, gear, &arena);
  const ged_input_shape_t *shape = ged_options_input_shape(&filled, name);
  cr_expect_arr_eq(shape->dims, dims, (size_t)shape->rank * sizeof *dims);
}

Test(options, dynamic_dims_follow_the_typed_order) {
  message.input_shape = "z:-1,7,-1;fixed:3;a:-1";
  message.dynamic_dims = "1,2,3; 4, 5, 6;";
  ASSERT_OK(parse());
  cr_expect_eq(options.gears.count, 2);
  expect_gear(1, "z", (int64_t[]){4, 7, 5});
  expect_gear(1, "a", (int64_t[]){6});
  cr_expect_str_eq(ged_gear_text(&options.gears, 1, &arena), "4,5,6");
}

Test(options, an_image_gear_fills_either_layout) {
  message.input_shape = "nchw:1,3,-1,-1;nhwc:1,-1,-1,3;fixed:2";
  message.dynamic_image_size = "8,9;10,11";
  ASSERT_OK(parse());
  expect_gear(0, "nchw", (int64_t[]){1, 3, 8, 9});
  expect_gear(1, "nhwc", (int64_t[]){1, 10, 11, 3});
}

Test(options, bad_gears_name_their_fault) {
  static char *const cases[][5] = {
      {"x:-1", "1,2", "", "1;2", "dynamic_batch_size and dynamic_dims exclude each other"},
      {"x:-1", "1,2,01", "", "", "dynamic_batch_size: gear \"01\": it is a duplicate"},
      {"x:-1,-1", "", "", "1,2;3", "gear \"3\": its length is 1, and must be 2: a value for each"},
      {"x:1,3,-1,-1", "", "1,2;3,4,5", "", "its length is 3, and must be 2: a height"},
      {"x:1", "1,2", "", "", "input_shape has no -1 to fill"},
      {"", "", "", "1;2", "input_shape has no -1 to fill"},
      {"x:-1,-1", "1,2", "", "", "\"x\" may have -1 only on axis 0"},
      {"x:-1,3,-1,-1", "", "1,2;3,4", "", "\"x\" must be like N,C,-1,-1"},
      {"x:1,-1,-1", "", "1,2;3,4", "", "\"x\" must be like N,C,-1,-1"},
      {"x:-1", "4,", "", "", "must list 2 to 100 gears, and lists 1"},
      {"x:-1", "0,1", "", "", "\"0\" is not a whole number of at least 1"},
      {"x:-1", "1;2", "", "", "\"1;2\" is not a whole number"},
      {"x:-1", "1,,2", "", "", "gear \"\""},
  };
  for (size_t i = 0; i < GED_COUNT(cases); i++) {
    message.input_shape = cases[i][0];
    message.dynamic_batch_size = cases[i][1];
    message.dynamic_image_size = cases[i][2];
    message.dynamic_dims = cases[i][3];
    EXPECT_ERROR(parse(), cases[i][4]);
  }
}

Test(options, a_hundred_gears_are_the_most) {
  message.input_shape = "x:-1";
  for (int gear = 1; gear <= GED_MAX_GEARS; gear++)
    message.dynamic_batch_size =
        ged_arena_printf(&arena, "%s%d,", message.dynamic_batch_size, gear);
  ASSERT_OK(parse());
  message.dynamic_batch_size = ged_arena_printf(&arena, "%s101", message.dynamic_batch_size);
  EXPECT_ERROR(parse(), "and lists 101");
}

Test(options, placement) {
  message.placement = " HOST ";
  ASSERT_OK(parse());
  cr_expect(options.on_host);
  message.placement = "cpu";
  EXPECT_ERROR(parse(), "may be device or host");
}
