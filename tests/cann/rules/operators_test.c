/* Rules 11 to 13: executors, workspaces, and the checks and traps of operators. */
#include <math.h>
#include <stdlib.h>

#include "tests/cann/rules/program.h"

#define VALUES(...) (const float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / sizeof(float)
#define REFUSED(words, ...) BREAKS(PLAN(__VA_ARGS__), E_BAD_ARGUMENT, 13, words)

static char *block_of(const float *values, size_t count) {
  char *block = device_block(BLOCK);
  OK(aclrtMemcpy(block, BLOCK, values, count * sizeof *values, HOST_TO_DEVICE));
  return block;
}

static void expect_values(const char *block, const float *expected, size_t count) {
  float actual[BLOCK / sizeof(float)];
  OK(aclrtSynchronizeDevice());
  OK(aclrtMemcpy(actual, sizeof actual, block, count * sizeof *actual, DEVICE_TO_HOST));
  for (size_t i = 0; i < count; i++)
    cr_assert(actual[i] == expected[i] || fabsf(actual[i] / expected[i] - 1) < 1e-6F,
              "%zu: %.9g, not %.9g", i, actual[i], expected[i]);
}

static void *mask(bool dx, bool dw, bool db) { return aclCreateBoolArray((bool[]){dx, dw, db}, 3); }

PROGRAM(operators, a_launch_frees_the_executor) {
  RUN(Neg, stream_a, FLOATS(4), FLOATS(4));
  BREAKS(LAUNCH(Neg, stream_a), E_HANDLE, 11, "stale");
  BREAKS(aclDestroyAclOpExecutor(executor), E_HANDLE, 11, "stale");
  OK(PLAN(Neg, FLOATS(4), FLOATS(4)));
  BREAKS(LAUNCH(Abs, stream_a), E_BAD_ARGUMENT, 11, "another operator's");
}

PROGRAM(operators, a_repeatable_executor_is_rebound) {
  char *first = device_block(BLOCK), *second = device_block(BLOCK);
  void *x = tensor_at(block_of(VALUES(1, 2)), F32, ND, DIMS(2));
  void *y = tensor_at(first, F32, ND, DIMS(2));
  OK(PLAN(Neg, x, y));
  BREAKS(aclSetOutputTensorAddr(executor, 0, y, second), E_BAD_ARGUMENT, 11, "not repeatable");
  OK(aclSetAclOpExecutorRepeatable(executor));
  OK(LAUNCH(Neg, stream_a));
  BREAKS(aclSetOutputTensorAddr(executor, 1, y, second), E_BAD_ARGUMENT, 11, "not number 1");
  BREAKS(aclSetOutputTensorAddr(executor, 0, y, second + 4), E_UNALIGNED, 6, "32-byte");
  OK(aclSetInputTensorAddr(executor, 0, x, first));
  OK(aclSetOutputTensorAddr(executor, 0, y, second));
  OK(LAUNCH(Neg, stream_a));
  expect_values(first, VALUES(-1, -2));
  expect_values(second, VALUES(1, 2));
  BREAKS(aclDestroyTensor(x), 0, 11, "must outlive the executor");
  OK(aclDestroyAclOpExecutor(executor));
  OK(aclDestroyTensor(y));
}

static void *launch_here(void *unused) {
  OK(aclrtSetDevice(0));
  BREAKS(LAUNCH(Neg, stream_a), E_BAD_ARGUMENT, 11, "another thread");
  return unused;
}

PROGRAM(operators, one_thread_runs_both_phases) {
  OK(PLAN(Neg, FLOATS(4), FLOATS(4)));
  on_thread(launch_here, NULL);
}

PROGRAM(operators, a_list_takes_its_tensors_with_it) {
  const void *x = FLOATS(4);
  OK(aclDestroyTensorList(aclCreateTensorList(&x, 1)));
  BREAKS(aclDestroyTensor(x), E_HANDLE, 2, "no live tensor");
}

PROGRAM(operators, workspaces_and_refusals_vary) {
  cann_configure("refusals=25");
  int refusals = 0, changes = 0;
  for (int64_t n = 1; n <= 64; n++) {
    uint64_t before = workspace_size;
    OK(PLAN(Neg, FLOATS(n), FLOATS(n)));
    cr_assert(workspace_size);
    changes += workspace_size != before;
    refusals += aclSetAclOpExecutorRepeatable(executor) != 0;
  }
  cr_assert(changes > 50 && refusals > 0 && refusals < 32);
}

PROGRAM(operators, workspaces_are_checked_poisoned_and_busy) {
  char *x = device_block(1 << 17), *work = device_block(1 << 17);
  void *input = tensor_at(x, F32, ND, DIMS(4));
  OK(PLAN(Neg, input, FLOATS(4)));
  OK(aclSetAclOpExecutorRepeatable(executor));
  BREAKS(aclnnNeg(NULL, workspace_size, executor, stream_a), E_PARAMETER, 12, "asked for");
  BREAKS(aclnnNeg(work, workspace_size - 1, executor, stream_a), E_PARAMETER, 12, "asked for");
  BREAKS(aclnnNeg(x, workspace_size, executor, stream_a), E_PARAMETER, 12, "overlaps");
  BREAKS(aclnnNeg(work + 32, workspace_size, executor, stream_a), E_UNALIGNED, 6, "64-byte");
  OK(aclrtMemset(work, 1, 0, 1));
  OK(aclnnNeg(work, workspace_size, executor, stream_a));
  OK(PLAN(Neg, input, FLOATS(4)));
  OK(aclnnNeg(work, workspace_size, executor, stream_b));
  BREAKS(aclrtSynchronizeDevice(), 0, 5, "not ordered");
  cr_assert_eq(first_byte(work), 0xFF);
}

PROGRAM(operators, ranks_types_shapes_and_aliases) {
  void *x = FLOATS(2, 2), *integers = new_tensor(I32, ND, DIMS(2, 2));
  BREAKS(!FLOATS(1, 1, 1, 1, 1, 1, 1, 1, 1), true, 13, "at most 8");
  BREAKS(PLAN(Neg, NULL, x), E_NULL_ARGUMENT, 13, "x is NULL");
  REFUSED("wrong shape", Neg, x, FLOATS(4));
  REFUSED("broadcast", Mul, x, FLOATS(3), FLOATS(2, 2));
  REFUSED("cannot hold", Mul, x, x, integers);
  REFUSED("aliased", Div, x, FLOATS(2), x);
  REFUSED("its own elements", Neg, x,
          aclCreateTensor(DIMS(2, 2), F32, (int64_t[]){0, 1}, 0, ND, DIMS(2), device_block(8)));
}

PROGRAM(operators, traps_of_single_operators) {
  void *x = FLOATS(2, 2), *integers = new_tensor(I32, ND, DIMS(2, 2));
  REFUSED("rank", Matmul, FLOATS(1, 1, 1, 1, 1, 2, 2), x, FLOATS(1, 1, 1, 1, 1, 2, 2), 0);
  REFUSED("rank", BatchMatMul, x, x, FLOATS(2, 2), 0);
  REFUSED("bf16", Matmul, x, new_tensor(BF16, ND, DIMS(2, 2)), FLOATS(2, 2), 0);
  REFUSED("positive", Slice, x, 0, 1, 0, -1, FLOATS(1, 2));
  REFUSED("bool or uint8", SWhere, integers, x, x, FLOATS(2, 2));
  REFUSED("int32 or int64", GatherV2, x, 0, FLOATS(2), FLOATS(2, 2));
  REFUSED("approximate", GeluBackwardV2, x, x, "erf", FLOATS(2, 2));
  REFUSED("keep reduced axes", LayerNorm, x, INTS(2), NULL, NULL, 1e-5, FLOATS(2, 2), FLOATS(2),
          NULL);
  unsetenv("ASCEND_OPP_PATH");
  cr_assert_eq(PLAN(Neg, x, FLOATS(2, 2)), E_NO_OPP_PATH);
}

PROGRAM(operators, traps_of_images) {
  void *x = IMAGE(1, 1, 2, 2), *y = IMAGE(1, 1, 2, 2), *w = IMAGE(1, 1, 1, 1);
  void *ones = INTS(1, 1), *zeros = INTS(0, 0), *plain = FLOATS(1, 1, 2, 2);
  void *longs = new_tensor(I64, ND, DIMS(1, 1, 2, 2));
  REFUSED("NCHW", Convolution, plain, w, NULL, ones, zeros, ones, false, zeros, 1, y, 0);
  REFUSED("bias is ND", Convolution, x, w, IMAGE(1), ones, zeros, ones, false, zeros, 1, y, 0);
  REFUSED("outPad", Convolution, x, w, NULL, ones, zeros, ones, false, ones, 1, y, 0);
  REFUSED("three entries", ConvolutionBackward, x, x, w, INTS(1), ones, zeros, ones, false, zeros,
          1, aclCreateBoolArray((bool[]){true}, 1), 0, y, NULL, NULL);
  REFUSED("is NULL", ConvolutionBackward, x, x, w, INTS(1), ones, zeros, ones, false, zeros, 1,
          mask(true, true, false), 0, y, NULL, NULL);
  REFUSED("NCHW", AvgPool2d, plain, ones, ones, zeros, false, false, 0, 0, y);
  REFUSED("HF32", AvgPool2d, x, ones, ones, zeros, false, false, 0, 1, y);
  REFUSED("dilation", MaxPool2dWithIndices, x, ones, ones, zeros, INTS(2, 2), false, y, longs);
  REFUSED("half", MaxPool2dWithIndices, x, ones, ones, ones, ones, false, y, longs);
  REFUSED("int32", MaxPool2dWithIndicesBackward, x, x, longs, ones, ones, zeros, ones, false, y);
  REFUSED("by rank", BatchNorm, plain, NULL, NULL, NULL, NULL, true, 0, 0, y, FLOATS(1), FLOATS(1));
}

PROGRAM(operators, bad_values_fail_on_the_device) {
  RUN(GatherV2, stream_a, FLOATS(2), 0, new_tensor(I32, ND, DIMS(1)), FLOATS(1));
  BREAKS(aclrtSynchronizeStream(stream_a), E_VECTOR_FAULT, 13, "out of range");
  RUN(MaxPool2dWithIndices, stream_a, IMAGE(1, 1, 1, 1), INTS(1), INTS(1), INTS(0), INTS(1), false,
      IMAGE(1, 1, 1, 1), new_tensor(I32, ND, DIMS(1, 1, 1, 1)));
  BREAKS(aclrtSynchronizeStream(stream_a), E_VECTOR_FAULT, 13, "NaN");
}

PROGRAM(operators, the_saved_spread_depends_on_the_soc) {
  char *spread = device_block(BLOCK);
  OK(aclrtSetSysParamOpt(0, 1));
  for (int is_950 = 0; is_950 < 2; is_950++) {
    RUN(BatchNorm, stream_a, tensor_at(block_of(VALUES(1, 5)), F32, NC, DIMS(2, 1)), NULL, NULL,
        NULL, NULL, true, 0.1, 0, new_tensor(F32, NC, DIMS(2, 1)), FLOATS(1),
        tensor_at(spread, F32, ND, DIMS(1)));
    expect_values(spread, VALUES(is_950 ? 0.5F : 4));
    cann_configure("soc=Ascend950");
  }
}

PROGRAM(operators, the_cube_drops_precision_when_allowed) {
  char *y = device_block(BLOCK);
  for (int8_t cube = 0; cube < 4; cube++) {
    RUN(Mm, stream_a, tensor_at(block_of(VALUES(1.0001F)), F32, ND, DIMS(1, 1)),
        tensor_at(block_of(VALUES(2)), F32, ND, DIMS(1, 1)), tensor_at(y, F32, ND, DIMS(1, 1)),
        cube);
    expect_values(y, VALUES(cube ? 2 : 2.0002F));
  }
}

PROGRAM(operators, halves_round_to_even) {
  char *x = block_of(VALUES(2049, 2051, -0x1p-24F, 0x1p-25F, 65519, 65520)),
       *y = device_block(BLOCK);
  void *half = new_tensor(F16, ND, DIMS(6));
  RUN(Cast, stream_a, tensor_at(x, F32, ND, DIMS(6)), F16, half);
  RUN(Cast, stream_a, half, F32, tensor_at(y, F32, ND, DIMS(6)));
  expect_values(y, VALUES(2048, 2052, -0x1p-24F, 0, 65504, INFINITY));
}

PROGRAM(operators, four_pads_are_top_bottom_left_right) {
  char *y = device_block(BLOCK);
  RUN(Convolution, stream_a, tensor_at(block_of(VALUES(1, 2, 3, 4)), F32, NCHW, DIMS(1, 1, 2, 2)),
      tensor_at(block_of(VALUES(1, 10)), F32, NCHW, DIMS(1, 1, 1, 2)), NULL, INTS(1, 1),
      INTS(0, 1, 1, 0), INTS(1, 1), false, INTS(0, 0), 1, tensor_at(y, F32, NCHW, DIMS(1, 1, 3, 2)),
      0);
  expect_values(y, VALUES(10, 21, 30, 43, 0, 0));
}

static void *one(const void *tensor) { return aclCreateTensorList(&tensor, 1); }

#define GROUPED(x, w, ends, axis, y)                                                               \
  GroupedMatmulV4, one(x), one(w), NULL, NULL, NULL, NULL, NULL, NULL, ends, NULL, NULL, NULL, 3,  \
      axis, 0, 0, one(y), NULL, NULL
#define WITH(macro, ...) macro(__VA_ARGS__)

static void *two_ends(int64_t first, int64_t second) {
  char *block = device_block(BLOCK);
  OK(aclrtMemcpy(block, BLOCK, (int64_t[]){first, second}, 2 * sizeof first, HOST_TO_DEVICE));
  return tensor_at(block, I64, ND, DIMS(2));
}

PROGRAM(operators, a_grouped_product_has_limits) {
  void *ends = two_ends(1, 2), *x = FLOATS(3, 2), *w = FLOATS(2, 2, 4), *y = FLOATS(3, 4);
  WITH(REFUSED, "only if, groupType is 2", GROUPED(x, FLOATS(2, 4), ends, 2, FLOATS(2, 3, 4)));
  WITH(REFUSED, "a matrix for each group", GROUPED(x, FLOATS(3, 2, 4), ends, 0, y));
  WITH(REFUSED, "int64 vector", GROUPED(x, w, new_tensor(I32, ND, DIMS(2)), 0, y));
  WITH(REFUSED, "1 to 1024", GROUPED(x, FLOATS(1025, 2, 4), new_tensor(I64, ND, DIMS(1025)), 0, y));
  WITH(REFUSED, "below 65536", GROUPED(x, FLOATS(2, 2, 65536), ends, 0, FLOATS(3, 65536)));
  WITH(REFUSED, "all float32", GROUPED(x, w, ends, 0, new_tensor(F16, ND, DIMS(3, 4))));
  OK(WITH(PLAN, GROUPED(x, w, two_ends(2, 1), 0, y)));
  OK(LAUNCH(GroupedMatmulV4, stream_a));
  cr_assert_neq(aclrtSynchronizeStream(stream_a), 0);
  BROKE(13, "groupList decreases");
}
