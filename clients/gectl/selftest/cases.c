#include "clients/gectl/selftest/cases.h"

#include "core/target/ascend_ops.h"

#define F32 (1U << GED_F32)
#define REALS GED_ASCEND_REALS
#define FLOATS GED_ASCEND_FLOATS
#define NUMBERS GED_ASCEND_NUMBERS
#define BOOLS GED_ASCEND_BOOLS
#define STORED GED_ASCEND_STORED
#define ANY GED_ASCEND_ANY

// clang-format off
#define UNARY(op, dtypes) {#op, dtypes, "x T[5,13] extreme; y = " #op " x"}
#define BINARY(op, dtypes) {#op, dtypes, "a T[3,5,7] extreme; b T[5,1]; y = " #op " a b"}
#define ORDER(op, dtypes) {#op, dtypes, "a T[3,5,7] extreme; b T[7] 0,1,-2; y = " #op " a b"}
#define REDUCE(op, dtypes) \
  {#op, dtypes, "x T[3,5,7]; e T[9,4] extreme; n i64[2] =0,2; m i64[1] =1; " \
                "y = " #op " x n; y2 = " #op " e m"}
#define HEADS(name, shape) #name "0 T" shape "; " #name " = Transpose " #name "0 perm=[0,2,1,3]; "
#define ATTEND(inputs, attributes) \
  "c f32[] =1; y,y2 = ged.Attention q k v c " inputs " " attributes "; " \
  "y3,y4,y5 = ged.AttentionBackward d q k v y y2 c " inputs " " attributes
#define DRAW(name, key, stream) #name " = ged.RandomUniform " #key " shape=[4096] stream=" #stream "; "
#define VARIABLE(name, shape) #name " = ged.Variable name=" #name " dtype=T shape=" shape "; "

const ged_case_t ged_cases[] = {
  UNARY(Neg, NUMBERS), UNARY(Abs, NUMBERS), UNARY(Sign, NUMBERS), UNARY(Relu, NUMBERS),
  UNARY(Sqrt, FLOATS), UNARY(Exp, FLOATS), UNARY(Log, FLOATS), UNARY(IsNaN, FLOATS),
  UNARY(Tanh, REALS), UNARY(Sigmoid, REALS), UNARY(Softplus, REALS), UNARY(Erf, REALS),
  UNARY(Sin, REALS), UNARY(Cos, REALS), UNARY(Floor, REALS), UNARY(Ceil, REALS),
  {"Round", REALS, "x T[5,13] extreme; y = Round x; odd T[4] 1,3,5,-3; two T[] =2; h = Div odd two; y2 = Round h"},
  {"Silu", REALS, "x T[5,13]; d T[5,13]; y = ged.Silu x; y2 = ged.SiluBackward d x"},
  {"GeluBackward", REALS,
   "x T[5,13]; d T[5,13]; y = ged.GeluBackward d x; y2 = ged.GeluBackward d x approximate=tanh"},
  {"Gelu", REALS, "x T[5,13]; y = Gelu x"},
  {"Gelu, tanh", REALS, "x T[5,13]; y = Gelu x approximate=tanh"},
  BINARY(Add, NUMBERS | 1U << GED_U64), BINARY(Sub, NUMBERS), BINARY(Mul, NUMBERS), BINARY(Div, FLOATS),
  BINARY(Max, NUMBERS), BINARY(Min, NUMBERS),
  {"Pow", FLOATS, "a T[5,7] positive; b T[7]; y = Pow a b; c T[5,7]; d T[7] 2,3,0,-1; y2 = Pow c d"},
  ORDER(Equal, NUMBERS | BOOLS), ORDER(Less, NUMBERS), ORDER(LessOrEqual, NUMBERS),
  UNARY(Not, BOOLS), BINARY(And, BOOLS), BINARY(Or, BOOLS), BINARY(Xor, BOOLS),
  {"Where", STORED, "c bool[5,7]; a T[3,1,7]; b T[5,1]; y = Where c a b"},
  {"Cast", STORED,
   "x T[5,13] extreme; y = Cast x to=1; y2 = Cast x to=7; y3 = Cast x to=9; y4 = Cast x to=3; "
   "f f32[5,13] extreme; y5 = Cast f to=T"},
  {"Add and Mul, mixed", 1U << GED_F16 | 1U << GED_BF16,
   "a f32[5,13]; b T[5,13]; c T[13]; wide = Cast b to=1; y = Add a wide; "
   "n = Neg c; other = Cast n to=1; y2 = Mul a other"},
  {"Fused, in place", FLOATS,
   "x T[8,16]; w T[16]; e = Exp x; n i64[1] =1; s = ReduceMax e n; d = Div e s; r = Mul d w; "
   "m = ReduceMax r n; y = Sub r m"},

  {"Transpose", ANY, "x T[3,5,7]; y = Transpose x perm=[2,0,1]"},
  {"Slice", ANY,
   "x T[6,11]; from i64[2] =1,9; to i64[2] =6,0; n i64[2] =0,1; by i64[2] =2,-3; "
   "y = Slice x from to n by"},
  {"Expand", ANY, "x T[5,1]; n i64[3] =2,5,3; y = Expand x n"},
  {"Concat", ANY, "a T[3,2,5]; b T[3,1,5]; y = Concat a b a axis=1"},
  {"Concat, in place", F32, "a T[2,16]; b T[3,16]; p = Neg a; q = Abs b; y = Concat p a q axis=0"},
  {"Pad", ANY, "x T[3,5]; n i64[4] =1,0,2,3; c T[]; y = Pad x n c"},
  {"Shape, Range", 1U << GED_I64,
   "x f32[?37,?3]; y = Shape x; zero i64[] =0; one i64[] =1; n = Gather y zero; "
   "y2 = Range zero n one"},
  {"Gather", STORED, "x T[3,6,5]; i i64[2,2] 0,-1,4,-6; y = Gather x i axis=1"},
  {"GatherElements", STORED, "x T[4,6]; i i32[3,4] 5,0,-2,1,3; y = GatherElements x i axis=1"},
  {"GatherND", STORED,
   "x T[2,3,4,5]; i i64[2,3,2] 0,3,-1,1,2,-4; y = GatherND x i batch_dims=1"},
  {"ScatterElements", STORED,
   "x T[4,6]; i i64[3,4] 5,0,-1,1,0; u T[3,4]; y = ScatterElements x i u axis=1"},
  {"ScatterND", STORED, "x T[6,3,2]; i i64[4,2] 2,0,-1,1,2,-3; u T[4,2]; y = ScatterND x i u"},
  {"ScatterElements, add", REALS,
   "x T[4,6]; i i64[3,4] 5,0,-1,1,0; u T[3,4]; y = ScatterElements x i u axis=1 reduction=add"},
  {"ScatterND, add", REALS,
   "x T[6,5]; i i64[4,1] 2,-1,2,0; u T[4,5]; y = ScatterND x i u reduction=add"},

  REDUCE(ReduceSum, NUMBERS), REDUCE(ReduceMean, FLOATS),
  REDUCE(ReduceMax, NUMBERS), REDUCE(ReduceMin, NUMBERS),
  {"CumSum", NUMBERS, "x T[3,17,5]; n i64[] =1; y = CumSum x n"},
  {"TopK", REALS | GED_ASCEND_INDICES,
   "x T[5,13] extreme; ties T[4,9] 1,0,1,-2,0; k i64[1] =3; y,y2 = TopK x k; "
   "y3,y4 = TopK ties k axis=0 largest=0"},
  {"Softmax", REALS, "x T[3,17,5]; y = Softmax x axis=1; y2 = Softmax x"},
  {"LogSoftmax", REALS, "x T[5,17]; y = LogSoftmax x"},
  {"SoftmaxBackward", F32, "d T[5,17]; p T[5,17] positive; y = ged.SoftmaxBackward d p axis=1"},
  {"LayerNormalization", REALS, "x T[2,3,24]; g T[24]; b T[24]; y = LayerNormalization x g b"},
  {"LayerNormBackward", REALS,
   "x T[2,3,24]; d T[2,3,24]; g T[24]; y,y2,y3 = ged.LayerNormBackward d x g"},
  {"RMSNormalization", REALS, "x T[2,3,24]; g T[24]; y = RMSNormalization x g"},
  {"RMSNormBackward", REALS,
   "x T[2,3,24]; d T[2,3,24]; g T[24]; r f32[2,3,1] positive; y,y2 = ged.RMSNormBackward d x g r"},
  {"Rotary", REALS,
   HEADS(x, "[2,5,3,16]") "c T[2,1,5,16]; s T[2,1,5,16]; r = ged.Rotary x c s; "
   "y = Transpose r perm=[0,2,1,3]; d T[2,3,5,16]; y2 = ged.RotaryBackward d c s"},
  {"Rotary, interleaved", REALS,
   "x T[2,3,5,16]; c T[5,16]; s T[5,16]; y = ged.Rotary x c s interleaved=1; "
   "y2 = ged.RotaryBackward x c s interleaved=1"},
  {"Attention, causal", REALS,
   HEADS(q, "[2,7,4,4]") HEADS(k, "[2,7,2,4]") HEADS(v, "[2,7,2,4]") HEADS(d, "[2,7,4,4]")
   ATTEND("", "causal=1")},
  {"Attention, hidden rows", REALS,
   "q T[2,2,5,4]; k T[2,2,7,4]; v T[2,2,7,4]; d T[2,2,5,4]; m bool[2,1,1,7] 0,0,0,1,1,0,1,1; "
   ATTEND("m", "window=3")},
  {"Attention, long", 1U << GED_BF16,
   "q T[1,1,2056,2]; k T[1,1,2056,2]; v T[1,1,2056,2]; d T[1,1,2056,2]; " ATTEND("", "causal=1 window=9")
   "; y6 = ged.Attention q k v c causal=1"},

  /* A device has random numbers of its own, so these compare rounded statistics. */
  {"RandomUniform", F32,
   "key i64[2] 7,3; same i64[2] 7,3; next i64[2] 7,4; twelve T[] =12; "
   DRAW(a, key, 1) DRAW(b, same, 1) DRAW(c, key, 2) DRAW(d, next, 1)
   "y = Floor a; y2 = Sub a b; all = Concat a c d axis=0; n i64[2] =3,4096; rows = Reshape all n; "
   "products = Mul rows a; one i64[1] =1; means = ReduceMean products one; "
   "scaled = Mul means twelve; y3 = Round scaled"},
  {"Attention, dropout", F32,
   "q T[2,4,33,4]; k T[2,4,33,4]; v T[2,4,33,4]; d T[2,4,33,4]; ones T[2,4,33,4] 1; "
   "m bool[1,1,1,1] 1; key i64[2] 7,3; c f32[] =1; four T[] =4; "
   "kept = ged.Attention q k ones c m key ratio=0.25 stream=1; share = ReduceMean kept; "
   "scaled = Mul share four; y = Round scaled; "
   "o,sums = ged.Attention q k v c m key ratio=0.25 stream=2; "
   "dq,dk,dv = ged.AttentionBackward d q k v o sums c m key ratio=0.25 stream=2; "
   "forward = Mul d o; backward = Mul dv v; gap = Sub forward backward; y2 = ReduceMean gap"},

  {"BatchNormTraining", F32,
   "x T[4,3,5,5]; g T[3]; b T[3]; y,y2,y3 = ged.BatchNormTraining x g b"},
  {"CrossEntropy", F32, "x T[6,11]; l i64[6] 3,0,-100,10; y,y2 = ged.CrossEntropy x l"},

  {"MatMul", REALS, "a T[9,33]; b T[33,17]; y = MatMul a b"},
  {"MatMul, biased", REALS, "a T[9,3]; b T[3,17]; c T[17]; p = MatMul a b; y = Add p c"},
  {"MatMul, batched", REALS,
   "a T[2,3,5,16]; b T[1,3,7,16]; t = Transpose b perm=[0,1,3,2]; y = MatMul a t"},
  {"GroupedMatMul", REALS,
   "x T[13,5]; w T[4,5,9]; u T[4,9,5]; g i64[13] 3,0,0,-1,3,1,4,0; y = ged.GroupedMatMul x w g; "
   "t = Transpose u perm=[0,2,1]; h i32[13] 2,1; y2 = ged.GroupedMatMul x t h"},
  {"GroupedMatMulBackward", REALS,
   "x T[13,5]; d T[13,9]; g i64[13] 3,0,0,-1,3,1,4,0; y = ged.GroupedMatMulBackward x d g groups=4; "
   "y2 = ged.GroupedMatMulBackward x d g groups=1"},
  {"Conv", REALS,
   "x T[2,4,9,9]; w T[6,2,3,3]; y = Conv x w group=2 pads=[1,1,1,1] strides=[2,1]"},
  {"Conv, uneven pads", REALS, "x T[2,3,11]; w T[4,3,3]; y = Conv x w pads=[0,3] dilations=[2]"},
  {"ConvTranspose", REALS,
   "x T[2,4,5,5]; w T[4,3,3,3]; y = ConvTranspose x w strides=[2,2] pads=[1,1,1,1] "
   "output_padding=[1,0]; y2 = ConvTranspose x w pads=[0,2,1,0]"},
  {"ConvBackwardFilter", REALS,
   "d T[2,6,4,4]; x T[2,4,8,8]; y = ged.ConvBackwardFilter d x filter_shape=[6,2,3,3] group=2 "
   "pads=[1,1,1,1] strides=[2,2]"},
  {"MaxPool", REALS,
   "x T[2,3,9,8] extreme; y = MaxPool x kernel_shape=[3,2] pads=[1,0,1,1] strides=[2,2] "
   "dilations=[1,2]"},
  {"MaxPoolBackward", REALS,
   "d T[2,3,4,4]; x T[2,3,8,8] extreme; ties T[2,3,8,8] 1,0,1,1,-2,0,1; "
   "y = ged.MaxPoolBackward d x kernel_shape=[3,3] pads=[1,1,1,1] strides=[2,2]; "
   "y2 = ged.MaxPoolBackward d ties kernel_shape=[2,2] strides=[2,2]"},
  {"AveragePool", REALS,
   "x T[2,3,8,8]; y = AveragePool x kernel_shape=[3,3] pads=[1,1,1,1] strides=[2,2]; "
   "y2 = AveragePool x kernel_shape=[2,3] pads=[0,2,1,0]"},

  {"Training, SGD", F32,
   VARIABLE(w, "[4,3,3,3]") VARIABLE(speed, "[4,3,3,3]")
   "x T[6,3,4,4]; l i64[6] 3,0,15,10,7; g T[4] positive; b T[4]; ones T[6] 1; "
   "flat i64[2] =6,16; image i64[4] =6,4,2,2; rate T[] positive; c T[] =100; lr = Div rate c; "
   "half T[] positive; three T[] =3; mu = Div half three; zero T[] =0; "
   "h = Conv x w pads=[1,1,1,1]; n,mean,var = ged.BatchNormTraining h g b; r = Relu n; "
   "p = MaxPool r kernel_shape=[2,2] strides=[2,2]; z = Reshape p flat; "
   "y,lse = ged.CrossEntropy z l; dz = ged.CrossEntropyBackward ones z l lse; "
   "dp = Reshape dz image; dr = ged.MaxPoolBackward dp r kernel_shape=[2,2] strides=[2,2]; "
   "dn = ged.ReluBackward dr r; dh,dg,db = ged.BatchNormBackward dn h g mean var; "
   "dw = ged.ConvBackwardFilter dh x filter_shape=[4,3,3,3] pads=[1,1,1,1]; "
   "y2,y3 = ged.ApplyMomentum w dw speed lr mu zero lr; = ged.Assign w y2; = ged.Assign speed y3",
   .iterations = 5},
  {"Training, AdamW", F32,
   VARIABLE(e, "[11,8]") VARIABLE(m, "[11,8]") VARIABLE(v, "[11,8]") VARIABLE(t, "[]")
   "i i64[6] 1,4,4,9,0,10; l i64[6] 3,0,4,1; w T[8,5]; g T[8] positive; b T[8]; ones T[6] 1; "
   "one T[] =1; ten T[] =10; nine T[] =9; beta = Div nine ten; tenth = Div one ten; "
   "lr = Mul tenth tenth; step = Add t one; "
   "h = Gather e i; n = LayerNormalization h g b; a = Gelu n; z = MatMul a w; "
   "y,lse = ged.CrossEntropy z l; dz = ged.CrossEntropyBackward ones z l lse; "
   "wt = Transpose w; da = MatMul dz wt; dn = ged.GeluBackward da n; "
   "dh,dg,db = ged.LayerNormBackward dn h g; de = ged.EmbeddingBackward dh i rows=11; "
   "y2,y3,y4 = ged.ApplyAdam e de m v lr beta beta lr lr step decoupled=1; "
   "= ged.Assign e y2; = ged.Assign m y3; = ged.Assign v y4; = ged.Assign t step",
   .iterations = 5},
  {0},
};
// clang-format on
