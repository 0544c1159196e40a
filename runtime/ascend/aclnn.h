/* The list of the aclnn operators that ged calls. aclnn is the library of ready-made kernels in
 * CANN, Huawei's software stack for Ascend devices.
 *
 * Each operator has two functions. Phase 1, aclnnNameGetWorkspaceSize, takes the tensors and other
 * arguments, and gives a workspace size and an aclOpExecutor. Phase 2, aclnnName, queues that on a
 * stream. An entry here has the name, and the form of phase 1's parameters, which ops/forms.c
 * defines. The enumeration and the symbols that cann.c loads are made from this list, so a new
 * operator of a known form takes one line. */
#pragma once

// clang-format off
#define GED_ACLNN_REQUIRED(X) \
  X(Abs, UNARY) \
  X(Add, SCALED) \
  X(Adds, SCALED_SCALAR) \
  X(Amax, EXTREME) \
  X(AvgPool2d, AVERAGE_POOL) \
  X(Cast, CAST) \
  X(Convolution, CONVOLUTION) \
  X(ConvolutionBackward, CONVOLUTION_GRADIENT) \
  X(Div, BINARY) \
  X(EmbeddingDenseBackward, EMBEDDING_GRADIENT) \
  X(EqTensor, BINARY) \
  X(Erf, UNARY) \
  X(Exp, UNARY) \
  X(Gather, GATHER) \
  X(GatherV2, GATHER) \
  X(GeluV2, NUMBERED) \
  X(InplaceCopy, COPY) \
  X(InplaceFillScalar, FILL) \
  X(LayerNorm, LAYER_NORM) \
  X(LeTensor, BINARY) \
  X(Log, UNARY) \
  X(LogSoftmax, NUMBERED) \
  X(LtTensor, BINARY) \
  X(Matmul, PRODUCT) \
  X(Maximum, BINARY) \
  X(Mean, REDUCTION) \
  X(Minimum, BINARY) \
  X(Mul, BINARY) \
  X(Muls, SCALAR) \
  X(NeTensor, BINARY) \
  X(Neg, UNARY) \
  X(PowTensorTensor, BINARY) \
  X(ReduceSum, REDUCTION) \
  X(Relu, UNARY) \
  X(SWhere, TERNARY) \
  X(Sigmoid, UNARY) \
  X(Softmax, NUMBERED) \
  X(SoftmaxBackward, LINE_GRADIENT) \
  X(Sqrt, UNARY) \
  X(Sub, SCALED) \
  X(Tanh, UNARY)

/* An installation may lack these, and the host then computes the kernels that need them. */
#define GED_ACLNN_OPTIONAL(X) \
  X(Addmm, BIASED_PRODUCT) \
  X(ApplyAdamW, ADAM) \
  X(Ceil, UNARY) \
  X(Cos, UNARY) \
  X(Cumsum, SCAN) \
  X(DropoutGenMaskV2Tensor, DROP_MASK) \
  X(FlashAttentionScore, ATTENTION) \
  X(FlashAttentionScoreGrad, ATTENTION_GRADIENT) \
  X(Floor, UNARY) \
  X(GeluBackwardV2, GELU_GRADIENT) \
  X(GroupedMatmulV4, GROUPED_PRODUCT) \
  X(InplaceUniformTensor, UNIFORM) \
  X(LayerNormBackward, LAYER_NORM_GRADIENT) \
  X(RmsNorm, RMS_NORM) \
  X(RmsNormGrad, RMS_NORM_GRADIENT) \
  X(RotaryPositionEmbedding, ROTARY) \
  X(RotaryPositionEmbeddingGrad, ROTARY_GRADIENT) \
  X(Round, UNARY) \
  X(Silu, UNARY) \
  X(SiluBackward, BINARY) \
  X(Sin, UNARY) \
  X(Sort, SORT)

#define GED_ACLNN_OPERATORS(X) GED_ACLNN_REQUIRED(X) GED_ACLNN_OPTIONAL(X)
// clang-format on

typedef enum {
#define GED_ACLNN_ENUMERATOR(name, form) GED_ACLNN_##name,
  GED_ACLNN_OPERATORS(GED_ACLNN_ENUMERATOR)
#undef GED_ACLNN_ENUMERATOR
      GED_ACLNN_COUNT
} ged_aclnn_t;

/* Such as "aclnnAdd". */
extern const char *const ged_aclnn_names[GED_ACLNN_COUNT];
