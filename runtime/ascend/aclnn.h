/* The aclnn operators that ged calls. */
#pragma once

// clang-format off
#define GED_ACLNN_OPERATORS(X) \
  X(Abs) X(Add) X(Adds) X(Amax) X(AvgPool2d) X(BatchMatMul) X(Cast) X(Convolution) \
  X(ConvolutionBackward) X(Div) X(Divs) X(EqTensor) X(Erf) X(Exp) X(Gather) X(GatherV2) X(GeluV2) \
  X(InplaceCopy) X(InplaceFillScalar) X(LayerNorm) X(Matmul) X(Mul)
// clang-format on

typedef enum {
#define GED_ACLNN_ENUMERATOR(name) GED_ACLNN_##name,
  GED_ACLNN_OPERATORS(GED_ACLNN_ENUMERATOR)
#undef GED_ACLNN_ENUMERATOR
      GED_ACLNN_COUNT
} ged_aclnn_t;
