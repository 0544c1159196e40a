/* The table of the aclnn operators that the test double of CANN (tests/cann/README.md) implements.
 *
 * Each row X(name, family, signature) becomes the two exported functions of aclnn<name>
 * (ops/executor.h). The family is the code that checks and computes it (ops/family.h). The
 * signature lists its parameters as P(role, name), and a role such as IN or SCALAR fixes both the C
 * type and the checks of that argument. There are three tables because CANN exports the operators
 * from three libraries. To add an operator, add a row, and a case in its family. */
#pragma once

/* clang-format off */
#define TYPE_IN const void *
#define TYPE_MAYBE_IN const void *
#define TYPE_OUT const void *
#define TYPE_MAYBE_OUT const void *
#define TYPE_LIST const void *
#define TYPE_OUT_LIST const void *
#define TYPE_ABSENT const void *
#define TYPE_SCALAR const void *
#define TYPE_INTS const void *
#define TYPE_MAYBE_INTS const void *
#define TYPE_MASK const void *
#define TYPE_TEXT char *
#define TYPE_FLAG bool
#define TYPE_CUBE int8_t
#define TYPE_INT int
#define TYPE_INT64 int64_t
#define TYPE_UINT64 uint64_t
#define TYPE_REAL double
#define AS_PARAMETER(role, name) TYPE_##role name,

#define SIG_PRODUCT(P) P(IN, a) P(IN, b) P(OUT, y) P(CUBE, cube)
#define SIG_BIASED_PRODUCT(P) P(IN, bias) P(IN, a) P(IN, b) P(SCALAR, beta) P(SCALAR, alpha) \
  P(OUT, y) P(CUBE, cube)
#define SIG_GROUPED(P) P(LIST, x) P(LIST, weight) P(ABSENT, bias) P(ABSENT, scale) \
  P(ABSENT, offset) P(ABSENT, antiquant_scale) P(ABSENT, antiquant_offset) P(ABSENT, token_scale) \
  P(IN, group_list) P(ABSENT, activation_input) P(ABSENT, activation_scale) \
  P(ABSENT, activation_offset) P(INT64, split_item) P(INT64, group_type) P(INT64, list_type) \
  P(INT64, activation) P(OUT_LIST, y) P(ABSENT, activation_out) P(ABSENT, scale_out)
#define SIG_CONVOLUTION(P) P(IN, x) P(IN, w) P(MAYBE_IN, bias) P(INTS, stride) P(INTS, pad) \
  P(INTS, dilation) P(FLAG, transposed) P(INTS, out_pad) P(INT64, groups) P(OUT, y) P(CUBE, cube)
#define SIG_CONVOLUTION_BACKWARD(P) P(IN, dy) P(IN, x) P(IN, w) P(INTS, bias_sizes) \
  P(INTS, stride) P(INTS, pad) P(INTS, dilation) P(FLAG, transposed) P(INTS, out_pad) \
  P(INT, groups) P(MASK, mask) P(CUBE, cube) P(MAYBE_OUT, dx) P(MAYBE_OUT, dw) P(MAYBE_OUT, db)
#define SIG_UNARY(P) P(IN, x) P(OUT, y)
#define SIG_BINARY(P) P(IN, a) P(IN, b) P(OUT, y)
#define SIG_TERNARY(P) P(IN, condition) P(IN, a) P(IN, b) P(OUT, y)
#define SIG_SCALED(P) P(IN, a) P(IN, b) P(SCALAR, alpha) P(OUT, y)
#define SIG_SCALED_SCALAR(P) P(IN, a) P(SCALAR, b) P(SCALAR, alpha) P(OUT, y)
#define SIG_WITH_SCALAR(P) P(IN, a) P(SCALAR, b) P(OUT, y)
#define SIG_WITH_INTEGER(P) P(IN, x) P(INT64, n) P(OUT, y)
#define SIG_GELU_BACKWARD(P) P(IN, dy) P(IN, x) P(TEXT, approximate) P(OUT, dx)
#define SIG_SOFTMAX_BACKWARD(P) P(IN, dy) P(IN, y) P(INT64, dim) P(OUT, dx)
#define SIG_LAYER_NORM(P) P(IN, x) P(INTS, shape) P(MAYBE_IN, w) P(MAYBE_IN, bias) P(REAL, eps) \
  P(OUT, y) P(MAYBE_OUT, mean) P(MAYBE_OUT, rstd)
#define SIG_LAYER_NORM_BACKWARD(P) P(IN, dy) P(IN, x) P(INTS, shape) P(IN, mean) P(IN, rstd) \
  P(MAYBE_IN, w) P(MAYBE_IN, bias) P(MASK, mask) P(MAYBE_OUT, dx) P(MAYBE_OUT, dw) \
  P(MAYBE_OUT, db)
#define SIG_BATCH_NORM(P) P(IN, x) P(MAYBE_IN, w) P(MAYBE_IN, bias) P(MAYBE_OUT, mean) \
  P(MAYBE_OUT, variance) P(FLAG, training) P(REAL, momentum) P(REAL, eps) P(OUT, y) \
  P(OUT, saved_mean) P(OUT, saved_spread)
#define SIG_BATCH_NORM_BACKWARD(P) P(IN, dy) P(IN, x) P(IN, w) P(IN, mean) P(IN, variance) \
  P(IN, saved_mean) P(IN, saved_spread) P(FLAG, training) P(REAL, eps) P(MASK, mask) \
  P(MAYBE_OUT, dx) P(MAYBE_OUT, dw) P(MAYBE_OUT, db)
#define SIG_MAX_POOL(P) P(IN, x) P(INTS, kernel) P(INTS, stride) P(INTS, pad) P(INTS, dilation) \
  P(FLAG, ceiling) P(OUT, y) P(OUT, indices)
#define SIG_MAX_POOL_BACKWARD(P) P(IN, dy) P(IN, x) P(IN, indices) P(INTS, kernel) \
  P(INTS, stride) P(INTS, pad) P(INTS, dilation) P(FLAG, ceiling) P(OUT, dx)
#define SIG_AVERAGE_POOL(P) P(IN, x) P(INTS, kernel) P(INTS, stride) P(INTS, pad) \
  P(FLAG, ceiling) P(FLAG, count_pad) P(INT64, divisor) P(CUBE, cube) P(OUT, y)
#define SIG_AVERAGE_POOL_BACKWARD(P) P(IN, dy) P(IN, x) P(INTS, kernel) P(INTS, stride) \
  P(INTS, pad) P(FLAG, ceiling) P(FLAG, count_pad) P(INT64, divisor) P(CUBE, cube) P(OUT, dx)
#define SIG_TYPED_REDUCTION(P) P(IN, x) P(INTS, dims) P(FLAG, keep) P(INT, type) P(OUT, y)
#define SIG_REDUCTION(P) P(IN, x) P(INTS, dims) P(FLAG, keep) P(OUT, y)
#define SIG_CAST(P) P(IN, x) P(INT, type) P(OUT, y)
#define SIG_WITH_DIMS(P) P(IN, x) P(INTS, dims) P(OUT, y)
#define SIG_CAT(P) P(LIST, xs) P(INT64, dim) P(OUT, y)
#define SIG_SLICE(P) P(IN, x) P(INT64, dim) P(INT64, start) P(INT64, end) P(INT64, step) \
  P(OUT, y)
#define SIG_COPY(P) P(OUT, to) P(IN, from)
#define SIG_FILL(P) P(OUT, x) P(SCALAR, value)
#define SIG_GATHER(P) P(IN, x) P(INT64, dim) P(IN, index) P(OUT, y)
#define SIG_EMBEDDING_BACKWARD(P) P(IN, dy) P(IN, index) P(UINT64, rows) P(UINT64, pad_index) \
  P(FLAG, by_frequency) P(OUT, table)
#define SIG_CUMSUM(P) P(IN, x) P(INT64, dim) P(INT, type) P(OUT, y)
#define SIG_SORT(P) P(IN, x) P(FLAG, stable) P(INT64, dim) P(FLAG, descending) P(OUT, values) \
  P(OUT, indices)
#define SIG_UNIFORM(P) P(OUT, x) P(REAL, from) P(REAL, to) P(IN, seed) P(IN, offset) \
  P(UINT64, added_offset)
#define SIG_DROP_MASK(P) P(INTS, shape) P(REAL, p) P(IN, seed) P(IN, offset) \
  P(INT64, added_offset) P(INT, p_type) P(OUT, mask)
#define SIG_RMS_NORM(P) P(IN, x) P(IN, gamma) P(REAL, eps) P(OUT, y) P(OUT, rstd)
#define SIG_RMS_NORM_GRAD(P) P(IN, dy) P(IN, x) P(IN, rstd) P(IN, gamma) P(OUT, dx) P(OUT, dgamma)
#define SIG_ADAM_W(P) P(OUT, p) P(OUT, m) P(OUT, v) P(IN, beta1_power) P(IN, beta2_power) \
  P(IN, rate) P(IN, decay) P(IN, beta1) P(IN, beta2) P(IN, eps) P(IN, grad) P(MAYBE_IN, v_max) \
  P(FLAG, amsgrad) P(FLAG, maximize)
#define SIG_ROTARY(P) P(IN, x) P(IN, cosine) P(IN, sine) P(INT64, mode) P(OUT, y)
#define SIG_ROTARY_GRAD(P) P(IN, dy) P(IN, cosine) P(IN, sine) P(MAYBE_IN, x) P(INT64, mode) \
  P(OUT, dx) P(OUT, dcos) P(OUT, dsin)
#define ATTENTION_MASKS(P) P(MAYBE_IN, shift) P(MAYBE_IN, drop_mask) P(MAYBE_IN, padding_mask) \
  P(MAYBE_IN, mask)
#define ATTENTION_SETTINGS(P) P(MAYBE_INTS, prefix) P(REAL, scale) P(REAL, keep) \
  P(INT64, pre_tokens) P(INT64, next_tokens) P(INT64, heads) P(TEXT, layout) \
  P(INT64, inner_precise) P(INT64, sparse_mode)
#define SIG_ATTENTION(P) P(IN, q) P(IN, k) P(IN, v) ATTENTION_MASKS(P) ATTENTION_SETTINGS(P) \
  P(OUT, softmax_max) P(OUT, softmax_sum) P(OUT, softmax_out) P(OUT, y)
#define SIG_ATTENTION_GRAD(P) P(IN, q) P(IN, k) P(IN, v) P(IN, dy) ATTENTION_MASKS(P) \
  P(IN, softmax_max) P(IN, softmax_sum) P(MAYBE_IN, softmax_in) P(IN, y) ATTENTION_SETTINGS(P) \
  P(OUT, dq) P(OUT, dk) P(OUT, dv) P(OUT, dshift)

#define MATH_OPERATORS(X) \
  X(Add, arithmetic, SIG_SCALED) \
  X(Sub, arithmetic, SIG_SCALED) \
  X(Adds, arithmetic, SIG_SCALED_SCALAR) \
  X(Subs, arithmetic, SIG_SCALED_SCALAR) \
  X(Mul, arithmetic, SIG_BINARY) \
  X(Div, arithmetic, SIG_BINARY) \
  X(Maximum, arithmetic, SIG_BINARY) \
  X(Minimum, arithmetic, SIG_BINARY) \
  X(PowTensorTensor, arithmetic, SIG_BINARY) \
  X(EqTensor, arithmetic, SIG_BINARY) \
  X(NeTensor, arithmetic, SIG_BINARY) \
  X(LtTensor, arithmetic, SIG_BINARY) \
  X(LeTensor, arithmetic, SIG_BINARY) \
  X(GtTensor, arithmetic, SIG_BINARY) \
  X(GeTensor, arithmetic, SIG_BINARY) \
  X(Muls, arithmetic, SIG_WITH_SCALAR) \
  X(Divs, arithmetic, SIG_WITH_SCALAR) \
  X(PowTensorScalar, arithmetic, SIG_WITH_SCALAR) \
  X(Neg, arithmetic, SIG_UNARY) \
  X(Abs, arithmetic, SIG_UNARY) \
  X(Exp, function, SIG_UNARY) \
  X(Log, function, SIG_UNARY) \
  X(Sqrt, function, SIG_UNARY) \
  X(Rsqrt, function, SIG_UNARY) \
  X(Reciprocal, function, SIG_UNARY) \
  X(Tanh, function, SIG_UNARY) \
  X(Erf, function, SIG_UNARY) \
  X(Sin, function, SIG_UNARY) \
  X(Cos, function, SIG_UNARY) \
  X(Floor, function, SIG_UNARY) \
  X(Ceil, function, SIG_UNARY) \
  X(Round, function, SIG_UNARY) \
  X(TanhBackward, function, SIG_BINARY) \
  X(ReduceSum, reduction, SIG_TYPED_REDUCTION) \
  X(Mean, reduction, SIG_TYPED_REDUCTION) \
  X(Amax, reduction, SIG_REDUCTION) \
  X(Cumsum, cumsum, SIG_CUMSUM) \
  X(Sort, sort, SIG_SORT) \
  X(InplaceUniformTensor, uniform, SIG_UNIFORM) \
  X(DropoutGenMaskV2Tensor, drop_mask, SIG_DROP_MASK) \
  X(Cast, copy, SIG_CAST) \
  X(Permute, permute, SIG_WITH_DIMS) \
  X(Expand, copy, SIG_WITH_DIMS) \
  X(Cat, cat, SIG_CAT) \
  X(Slice, slice, SIG_SLICE) \
  X(InplaceCopy, copy, SIG_COPY) \
  X(SWhere, where, SIG_TERNARY) \
  X(InplaceFillScalar, fill, SIG_FILL)

#define NN_OPERATORS(X) \
  X(Matmul, product, SIG_PRODUCT) \
  X(Mm, product, SIG_PRODUCT) \
  X(BatchMatMul, product, SIG_PRODUCT) \
  X(Addmm, product, SIG_BIASED_PRODUCT) \
  X(Baddbmm, product, SIG_BIASED_PRODUCT) \
  X(Convolution, convolution, SIG_CONVOLUTION) \
  X(ConvolutionBackward, convolution_backward, SIG_CONVOLUTION_BACKWARD) \
  X(Sigmoid, function, SIG_UNARY) \
  X(Relu, arithmetic, SIG_UNARY) \
  X(GeluV2, function, SIG_WITH_INTEGER) \
  X(GeluBackwardV2, function, SIG_GELU_BACKWARD) \
  X(Silu, function, SIG_UNARY) \
  X(SiluBackward, function, SIG_BINARY) \
  X(SigmoidBackward, function, SIG_BINARY) \
  X(ThresholdBackward, function, SIG_SCALED) \
  X(Softmax, softmax, SIG_WITH_INTEGER) \
  X(LogSoftmax, softmax, SIG_WITH_INTEGER) \
  X(SoftmaxBackward, softmax, SIG_SOFTMAX_BACKWARD) \
  X(LogSoftmaxBackward, softmax, SIG_SOFTMAX_BACKWARD) \
  X(LayerNorm, layer_norm, SIG_LAYER_NORM) \
  X(LayerNormBackward, layer_norm_backward, SIG_LAYER_NORM_BACKWARD) \
  X(RmsNorm, rms_norm, SIG_RMS_NORM) \
  X(RmsNormGrad, rms_norm_grad, SIG_RMS_NORM_GRAD) \
  X(ApplyAdamW, adam, SIG_ADAM_W) \
  X(BatchNorm, batch_norm, SIG_BATCH_NORM) \
  X(BatchNormBackward, batch_norm_backward, SIG_BATCH_NORM_BACKWARD) \
  X(MaxPool2dWithIndices, max_pool, SIG_MAX_POOL) \
  X(MaxPool2dWithIndicesBackward, max_pool_backward, SIG_MAX_POOL_BACKWARD) \
  X(AvgPool2d, average_pool, SIG_AVERAGE_POOL) \
  X(AvgPool2dBackward, average_pool, SIG_AVERAGE_POOL_BACKWARD) \
  X(Gather, gather, SIG_GATHER) \
  X(GatherV2, gather, SIG_GATHER) \
  X(Embedding, gather, SIG_BINARY) \
  X(EmbeddingDenseBackward, embedding_backward, SIG_EMBEDDING_BACKWARD)

#define TRANSFORMER_OPERATORS(X) \
  X(FlashAttentionScore, attention, SIG_ATTENTION) \
  X(FlashAttentionScoreGrad, attention, SIG_ATTENTION_GRAD) \
  X(GroupedMatmulV4, grouped, SIG_GROUPED) \
  X(RotaryPositionEmbedding, rotary, SIG_ROTARY) \
  X(RotaryPositionEmbeddingGrad, rotary, SIG_ROTARY_GRAD)
/* clang-format on */
