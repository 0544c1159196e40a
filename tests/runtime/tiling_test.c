/* Ops that are cut into several calls of oneDNN agree with their definitions. */
#include "runtime/host/kernels/onednn/tiling.h"
#include "tests/support/harness.h"

enum { TEXT = 2048, LIST = 64 };

static int pick(uint64_t *state, int least, int most) {
  return least + (int)(next_random(state) % (uint64_t)(most - least + 1));
}

static void append(char *list, int value) {
  snprintf(list + strlen(list), LIST - strlen(list), "%s%d", *list ? "," : "", value);
}

/* A convolution with a bias, both its gradients, and a pool of the same window. The last axis has
 * about `width` results. Returns the convolution's flops, with its features as a whole vector. */
static double write_window_ops(char *text, uint64_t seed, int width, int most_channels) {
  char sizes[LIST] = "", taps[LIST] = "", strides[LIST] = "", dilations[LIST] = "",
       before[LIST] = "", after[LIST] = "", ones[LIST] = "";
  int rank = pick(&seed, 1, 3), batch = pick(&seed, 1, 2), groups = pick(&seed, 0, 3);
  groups += !groups;
  int channels = pick(&seed, 1, most_channels), features = pick(&seed, 1, most_channels);
  double flops = 2.0 * batch * groups * channels * (double)ged_max(features, 16);
  for (int axis = 0; axis < rank; axis++) {
    bool last = axis == rank - 1;
    int kernel = pick(&seed, 1, last ? 5 : 2), stride = pick(&seed, 1, 3);
    int dilation = pick(&seed, 0, 2) ? 1 : pick(&seed, 2, last ? width / 8 + 2 : 2);
    int reach = (kernel - 1) * dilation,
        results = last ? pick(&seed, width, 2 * width) : pick(&seed, 1, 3);
    append(sizes, results * stride + reach - pick(&seed, 0, stride - 1));
    append(taps, kernel);
    append(strides, stride);
    append(dilations, dilation);
    append(before, pick(&seed, 0, reach));
    append(after, pick(&seed, 0, reach));
    append(ones, 1);
    flops *= kernel * results;
  }
  char window[5 * LIST];
  snprintf(window, sizeof window, "strides=[%s] dilations=[%s] before=[%s] after=[%s]", strides,
           dilations, before, after);
  snprintf(text, TEXT,
           "%%x = Input f32[%d,%d,%s]\n%%w = %s f32[%d,%d,%s]\n%%b = Weight f32[%d,%s]\n"
           "%%c = Conv %%x %%w %s groups=%d\n%%a = Add %%c %%b\n%%y = Sign %%a\n"
           "%%dx = ConvTranspose %%y %%w %s groups=%d\n"
           "%%dw = ConvFilterGradient %%y %%x %s filter=[%d,%d,%s]\n"
           "%%p = AvgPool %%x strides=[%s] dilations=[%s] before=[%s] after=[%s] kernel=[%s]\n"
           "Output \"a\" %%a\nOutput \"dx\" %%dx\nOutput \"dw\" %%dw\nOutput \"p\" %%p",
           batch, groups * channels, sizes, pick(&seed, 0, 1) ? "Input" : "Weight",
           groups * features, channels, taps, groups * features, ones, window, groups, window,
           groups, window, groups * features, channels, taps, strides, ones, ones, ones,
           rank == 1   ? "3"
           : rank == 2 ? "2,3"
                       : "2,2,3");
  return flops;
}

Test(tiling, window_ops_that_take_too_long) {
  for (uint64_t seed = 0; seed < seed_count(); seed++) {
    char text[TEXT];
    double flops = write_window_ops(text, seed << 32, 6, 40);
    rig_max_call_flops = flops / (double)(2 << seed % 7);
    expect_reference(text, NULL, 1 + (int)(seed / 7 % 2));
  }
}

Test(tiling, wide_convolutions) {
  for (uint64_t seed = 0; seed < seed_count() / 4; seed++) {
    char text[TEXT];
    write_window_ops(text, seed << 32, seed % 2 ? 1100 : 4100, 2);
    expect_reference(text, NULL, 1 + (int)(seed / 2 % 2));
  }
}

Test(tiling, products) {
  static const char *const graphs[] = {
      "%a = Input f32[2,3,37,70]\n%t = Input f32[1,3,45,70]\n%b = Transpose %t perm=[0,1,3,2]\n"
      "%c = Weight f32[45]\n%p = MatMul %a %b\n%y = Add %p %c\nOutput \"y\" %y",
      "%a = Input f32[5,900]\n%b = Input f32[900,7]\n%c = Weight f32[7]\n%p = MatMul %a %b\n"
      "%y = Add %p %c\nOutput \"y\" %y",
      "%a = Input f32[33,300]\n%b = Weight f32[300,270]\n%c = Weight f32[270]\n"
      "%p = MatMul %a %b\n%y = Add %p %c\nOutput \"y\" %y",
      "%a = Input bf16[40,90]\n%b = Input bf16[90,50]\n%y = MatMul %a %b\nOutput \"y\" %y",
  };
  for (size_t i = 0; i < GED_COUNT(graphs); i++) {
    for (int shift = 15; shift < 22; shift += 2) {
      rig_max_call_flops = 1 << shift;
      expect_reference(graphs[i], NULL, 1 + shift / 2 % 2);
    }
  }
}

static ged_tensor_t dense(ged_type_t type, bool image) {
  ged_layout_t layout = (image ? ged_layout_channels_last : ged_layout_row_major)(NULL, &type);
  return ged_tensor(&type, &layout);
}

static ged_problem_t square_product(int64_t side) {
  ged_tensor_t matrix = dense((ged_type_t){GED_F32, 2, {side, side}}, false);
  return (ged_problem_t){GED_PROBLEM_MATMUL, .tensors = {matrix, matrix, matrix}};
}

Test(tiling, only_a_large_product_is_cut_and_its_tiles_are_bounded) {
  for (int64_t side = 1024; side <= 16384; side *= 16) {
    ged_problem_t whole = square_product(side);
    ged_onednn_tiling_t tiling;
    ged_tiling_init(&tiling, &whole, 1, 1e10);
    int64_t total = 0, count = 0;
    for (ged_problem_tile_t tile; ged_tiling_next(&tiling, &tile); count++) {
      int64_t products = ged_type_elements(&tile.problem.tensors[GED_RESULT].type) *
                         tile.problem.tensors[GED_SOURCE].type.dims[1];
      cr_assert_leq(2.0 * (double)products, 1e10);
      total += products;
    }
    cr_expect_eq(total, side * side * side);
    cr_expect_eq(count == 1, side == 1024);
  }
}

Test(tiling, a_long_convolution_has_narrow_tiles) {
  ged_tensor_t image = dense((ged_type_t){GED_F32, 3, {1, 32, 100000}}, true);
  ged_problem_t whole = {
      GED_PROBLEM_CONV,
      .tensors = {dense((ged_type_t){GED_F32, 3, {32, 32, 7}}, false), image, image},
      .window = {{1}, {11}, {7}, {36}, {36}}};
  ged_onednn_tiling_t tiling;
  ged_tiling_init(&tiling, &whole, 2, 1e10);
  for (ged_problem_tile_t tile; ged_tiling_next(&tiling, &tile);) {
    bool padded = tile.problem.window.before[0] || tile.problem.window.after[0];
    cr_assert_leq(tile.problem.tensors[GED_RESULT].type.dims[2], padded ? 128 : 1024);
  }
}
