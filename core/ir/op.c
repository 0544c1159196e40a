#include "core/ir/op.h"

#include <pthread.h>

#include "core/base/map.h"
#include "core/ir/mesh.h"
#include "core/ir/ops/rules.h"

// clang-format off
#define INT(name) {name, GED_ATTR_INT}
#define INTS(name) {name, GED_ATTR_INTS}
#define REAL(name) {name, GED_ATTR_REAL}
#define GROUP {"group", GED_ATTR_GROUP}
#define SHARD(rule) .sharding = (&ged_sharding_##rule)
#define LEADER (GED_ACCUMULATES | GED_TAKES_EPILOGUE)
#define WINDOW INTS("strides"), INTS("dilations"), INTS("before"), INTS("after")
#define GEARS INT("type"), INTS("order"), INTS("values"), INTS("combined")

#define VIEW(name, rule, ...) \
  {name, 1, 1, 0, GED_ANY_TYPE, GED_LAYOUT_FOLLOW, {__VA_ARGS__}, ged_infer_##rule, ged_view_##rule, \
   SHARD(rule)}
#define MAP_SHARDED(name, inputs, flags, dtypes, rule, split) \
  {name, inputs, 1, GED_ELEMENTWISE | (flags), dtypes, GED_LAYOUT_FOLLOW, \
   .infer = ged_infer_##rule, SHARD(split)}
#define MAP(name, inputs, flags, dtypes, rule) MAP_SHARDED(name, inputs, flags, dtypes, rule, elementwise)
#define LINEAR(name, inputs, flags, split) MAP_SHARDED(name, inputs, flags, GED_NUMBERS, elementwise, split)
#define UNARY(name, dtypes) MAP(name, 1, 0, dtypes, elementwise)
#define BINARY(name, flags, dtypes) MAP(name, 2, flags, dtypes, elementwise)
#define REDUCE(name, dtypes, split) \
  {name, 1, 1, GED_ACCUMULATES, dtypes, GED_LAYOUT_FOLLOW, {INTS("axes")}, ged_infer_reduce, \
   SHARD(split)}
#define ALONG_AXIS(name, flags, dtypes) \
  {name, 1, 1, flags, dtypes, GED_LAYOUT_LINES, {INT("axis")}, ged_infer_along_axis, SHARD(lines)}
#define COMPOSITE(label, inputs, results, types, rule, split) \
  .name = (label), .input_count = (inputs), .result_count = (results), .dtypes = (types), \
  .infer = ged_infer_##rule, .decompose = ged_decompose_##rule, SHARD(split)
#define ACTIVATION(label, inputs, rule) \
  {label, inputs, 1, GED_ELEMENTWISE | GED_HOST_KERNEL, GED_FLOATS, GED_LAYOUT_FOLLOW, \
   .infer = ged_infer_elementwise, .decompose = ged_decompose_##rule, SHARD(elementwise)}
#define ROTARY(label, rule) \
  {label, 3, 1, GED_HOST_KERNEL, GED_FLOATS, GED_LAYOUT_FOLLOW, {INT("interleaved")}, \
   ged_infer_rotary, .decompose = ged_decompose_##rule, SHARD(rotary)}
#define GROUPED \
  .flags = GED_ACCUMULATES | GED_HOST_KERNEL | GED_DECOMPOSES_LATE, .layout = GED_LAYOUT_MATRIX, \
  .flops = ged_flops_grouped_matmul
#define STASH .attrs = {INT("loop"), INT("stash"), INT("depth"), INT("queue")}
#define BATCH_NORM .attrs = {INT("axis"), REAL("epsilon")}
#define ATTENTION .flags = GED_HOST_KERNEL, .layout = GED_LAYOUT_HEADS, .flops = ged_flops_attention, \
  .attrs = {REAL("scale"), REAL("softcap"), INT("left"), INT("right"), REAL("ratio"), INT("stream"), \
            INT("places")}

const ged_op_t ged_ops[GED_OP_COUNT] = {
  [GED_OP_INPUT] = {"Input", 0, 1, GED_BOUNDARY, .attrs = {INT("index")}},
  [GED_OP_WEIGHT] = {"Weight", 0, 1, GED_BOUNDARY, .attrs = {INT("index")}},
  [GED_OP_CONST] = {"Const", 0, 1, GED_BOUNDARY},
  [GED_OP_OUTPUT] = {"Output", 1, 0, GED_BOUNDARY, .attrs = {INT("index")}},
  [GED_OP_VARIABLE] = {"Variable", 0, 1, GED_BOUNDARY},
  [GED_OP_ASSIGN] = {"Assign", 2, 0, GED_BOUNDARY},
  [GED_OP_GET_NEXT] = {"GetNext", 0, GED_VARIADIC, GED_BOUNDARY},
  [GED_OP_COUNTER] = {"Counter", 0, 1, GED_BOUNDARY, .attrs = {INT("index")}},
  [GED_OP_STREAM_SWITCH] = {"StreamSwitch", 2, 0, GED_BOUNDARY | GED_CONTROL,
                            .attrs = {INTS("targets")}},
  [GED_OP_STREAM_ACTIVE] = {"StreamActive", 0, 0, GED_BOUNDARY | GED_CONTROL,
                            .attrs = {INTS("targets")}},
  [GED_OP_MODEL_EXIT] = {"ModelExit", 0, 0, GED_BOUNDARY | GED_CONTROL},
  [GED_OP_CASE] = {"Case", GED_VARIADIC, GED_VARIADIC, GED_BOUNDARY},
  [GED_OP_WHILE] = {"While", GED_VARIADIC, GED_VARIADIC, GED_BOUNDARY, .attrs = {INT("carried")}},
  [GED_OP_STASH] = {"Stash", 1, 0, GED_BOUNDARY, STASH},
  [GED_OP_UNSTASH] = {"Unstash", 0, 1, GED_BOUNDARY, STASH},
  [GED_OP_ITERATION] = {"Iteration", 0, 1, GED_BOUNDARY, .attrs = {INT("count")}},
  [GED_OP_LOOP_STATE] = {"LoopState", 2, 1, GED_BOUNDARY},
  [GED_OP_LOOP_RESULT] = {"LoopResult", 2, 1, GED_BOUNDARY},
  [GED_OP_LOOP_SUM] = {"LoopSum", GED_VARIADIC, 1, GED_BOUNDARY},
  [GED_OP_LOOP_STACK] = {"LoopStack", 2, 1, GED_BOUNDARY},
  [GED_OP_LOOP_END] = {"LoopEnd", 1, 0, GED_BOUNDARY},
  [GED_OP_GEAR_VALUES] = {"GearValues", 0, 1, GED_BOUNDARY},
  [GED_OP_SWITCH_N] = {"SwitchN", GED_VARIADIC, GED_VARIADIC, GED_BOUNDARY, .attrs = {GEARS}},
  [GED_OP_STREAM_SWITCH_N] = {"StreamSwitchN", 1, 1, GED_BOUNDARY, .attrs = {GEARS}},
  [GED_OP_MERGE] = {"Merge", GED_VARIADIC, 1, GED_BOUNDARY},
  [GED_OP_MEASURE] = {"Measure", 1, 0, GED_BOUNDARY, .attrs = {INTS("symbols")}},
  [GED_OP_REQUIRE] = {"Require", 0, 0, GED_BOUNDARY, .attrs = {INT("relation"), INTS("sizes")}},
  [GED_OP_EXTENTS] = {"Extents", 0, 1, .attrs = {INTS("values")}, ged_infer_extents},
  [GED_OP_IOTA] = {"Iota", 0, 1, .attrs = {INT("count")}, ged_infer_iota},
  [GED_OP_FUSED] = {"Fused", GED_VARIADIC, GED_VARIADIC, .layout = GED_LAYOUT_FOLLOW},
  [GED_OP_TRANSFER] = {"Transfer", 1, 1, 0, GED_ANY_TYPE, GED_LAYOUT_ROW_MAJOR,
                       .infer = ged_infer_elementwise},

  [GED_OP_IDENTITY] = {"Identity", 1, 1, 0, GED_ANY_TYPE, GED_LAYOUT_FOLLOW,
                       .infer = ged_infer_elementwise, .view = ged_view_expand, SHARD(additive)},
  [GED_OP_RESHAPE] = VIEW("Reshape", reshape, INTS("shape")),
  [GED_OP_TRANSPOSE] = VIEW("Transpose", transpose, INTS("perm")),
  [GED_OP_SLICE] = VIEW("Slice", slice, INTS("starts"), INTS("steps"), INTS("shape")),
  [GED_OP_EXPAND] = VIEW("Expand", expand, INTS("shape")),

  [GED_OP_COPY] = UNARY("Copy", GED_ANY_TYPE),
  [GED_OP_CAST] = {"Cast", 1, 1, GED_ELEMENTWISE, GED_ANY_TYPE, GED_LAYOUT_FOLLOW, {INT("to")},
                   ged_infer_cast, SHARD(elementwise)},
  [GED_OP_NEG] = LINEAR("Neg", 1, 0, additive),
  [GED_OP_ABS] = UNARY("Abs", GED_NUMBERS),
  [GED_OP_SIGN] = UNARY("Sign", GED_NUMBERS),
  [GED_OP_RELU] = UNARY("Relu", GED_NUMBERS),
  [GED_OP_FLOOR] = UNARY("Floor", GED_FLOATS),
  [GED_OP_CEIL] = UNARY("Ceil", GED_FLOATS),
  [GED_OP_ROUND] = UNARY("Round", GED_FLOATS),
  [GED_OP_SQRT] = UNARY("Sqrt", GED_FLOATS),
  [GED_OP_EXP] = UNARY("Exp", GED_FLOATS),
  [GED_OP_LOG] = UNARY("Log", GED_FLOATS),
  [GED_OP_TANH] = UNARY("Tanh", GED_FLOATS),
  [GED_OP_SIGMOID] = UNARY("Sigmoid", GED_FLOATS),
  [GED_OP_SOFTPLUS] = UNARY("Softplus", GED_FLOATS),
  [GED_OP_ERF] = UNARY("Erf", GED_FLOATS),
  [GED_OP_GELU] = UNARY("Gelu", GED_FLOATS),
  [GED_OP_GELU_TANH] = UNARY("GeluTanh", GED_FLOATS),
  [GED_OP_SIN] = UNARY("Sin", GED_FLOATS),
  [GED_OP_COS] = UNARY("Cos", GED_FLOATS),
  [GED_OP_TAN] = UNARY("Tan", GED_FLOATS),
  [GED_OP_ASIN] = UNARY("Asin", GED_FLOATS),
  [GED_OP_ACOS] = UNARY("Acos", GED_FLOATS),
  [GED_OP_ATAN] = UNARY("Atan", GED_FLOATS),
  [GED_OP_SINH] = UNARY("Sinh", GED_FLOATS),
  [GED_OP_COSH] = UNARY("Cosh", GED_FLOATS),
  [GED_OP_ASINH] = UNARY("Asinh", GED_FLOATS),
  [GED_OP_ACOSH] = UNARY("Acosh", GED_FLOATS),
  [GED_OP_ATANH] = UNARY("Atanh", GED_FLOATS),
  [GED_OP_NOT] = UNARY("Not", GED_INTEGERS | GED_BOOLS),
  [GED_OP_AND] = BINARY("And", GED_COMMUTATIVE, GED_INTEGERS | GED_BOOLS),
  [GED_OP_OR] = BINARY("Or", GED_COMMUTATIVE, GED_INTEGERS | GED_BOOLS),
  [GED_OP_XOR] = BINARY("Xor", GED_COMMUTATIVE, GED_INTEGERS | GED_BOOLS),
  [GED_OP_SHIFT_LEFT] = BINARY("ShiftLeft", 0, GED_UNSIGNED),
  [GED_OP_SHIFT_RIGHT] = BINARY("ShiftRight", 0, GED_UNSIGNED),
  [GED_OP_ADD] = LINEAR("Add", 2, GED_COMMUTATIVE, additive),
  [GED_OP_SUB] = LINEAR("Sub", 2, 0, additive),
  [GED_OP_MUL] = LINEAR("Mul", 2, GED_COMMUTATIVE, product),
  [GED_OP_DIV] = LINEAR("Div", 2, 0, quotient),
  [GED_OP_MOD] = BINARY("Mod", 0, GED_NUMBERS),
  [GED_OP_FMOD] = BINARY("Fmod", 0, GED_NUMBERS),
  [GED_OP_POW] = BINARY("Pow", 0, GED_NUMBERS),
  [GED_OP_MAX] = BINARY("Max", GED_COMMUTATIVE, GED_ANY_TYPE),
  [GED_OP_MIN] = BINARY("Min", GED_COMMUTATIVE, GED_ANY_TYPE),
  [GED_OP_IS_NAN] = MAP("IsNaN", 1, GED_PREDICATE, GED_FLOATS, elementwise),
  [GED_OP_EQUAL] = BINARY("Equal", GED_PREDICATE | GED_COMMUTATIVE, GED_ANY_TYPE),
  [GED_OP_LESS] = BINARY("Less", GED_PREDICATE, GED_ANY_TYPE),
  [GED_OP_LESS_EQUAL] = BINARY("LessEqual", GED_PREDICATE, GED_ANY_TYPE),
  [GED_OP_SELECT] = MAP("Select", 3, 0, GED_BOOLS, select),

  [GED_OP_REDUCE_SUM] = REDUCE("ReduceSum", GED_NUMBERS, sum),
  [GED_OP_REDUCE_MEAN] = REDUCE("ReduceMean", GED_NUMBERS, mean),
  [GED_OP_REDUCE_PROD] = REDUCE("ReduceProd", GED_NUMBERS, reduction),
  [GED_OP_REDUCE_MAX] = REDUCE("ReduceMax", GED_ANY_TYPE, reduction),
  [GED_OP_REDUCE_MIN] = REDUCE("ReduceMin", GED_ANY_TYPE, reduction),
  [GED_OP_COVARIANCE] = {"Covariance", 2, 3, GED_ACCUMULATES, GED_FLOATS, GED_LAYOUT_FOLLOW,
                         {INTS("axes")}, ged_infer_covariance,
                         .workspace = ged_workspace_covariance, SHARD(covariance)},
  [GED_OP_MIXED_REDUCE_SUM] = {"MixedReduceSum", 1, 1, GED_ACCUMULATES, GED_FLOATS, GED_LAYOUT_FOLLOW,
                               {INTS("axes")}, ged_infer_mixed_reduce},
  [GED_OP_MIXED_COVARIANCE] = {"MixedCovariance", 2, 3, GED_ACCUMULATES, GED_FLOATS, GED_LAYOUT_FOLLOW,
                               {INTS("axes")}, ged_infer_mixed_covariance,
                               .workspace = ged_workspace_covariance},

  [GED_OP_SOFTMAX] = ALONG_AXIS("Softmax", LEADER, GED_FLOATS),
  [GED_OP_LOG_SOFTMAX] = ALONG_AXIS("LogSoftmax", LEADER, GED_FLOATS),
  [GED_OP_SOFTMAX_GRADIENT] = {"SoftmaxGradient", 2, 1, LEADER, GED_FLOATS, GED_LAYOUT_LINES,
                               {INT("axis")}, ged_infer_softmax_gradient, SHARD(lines)},
  [GED_OP_CUMSUM] = ALONG_AXIS("CumSum", GED_IRREGULAR, GED_NUMBERS),
  [GED_OP_TOP_K] = {"TopK", 1, 2, GED_IRREGULAR, GED_ANY_TYPE, GED_LAYOUT_FOLLOW,
                    {INT("axis"), INT("k"), INT("largest")}, ged_infer_top_k,
                    .workspace = ged_workspace_top_k, SHARD(lines)},
  [GED_OP_CROSS_ENTROPY] = {"CrossEntropy", 2, 2, GED_ACCUMULATES, GED_FLOATS,
                            GED_LAYOUT_ROW_MAJOR, {INT("ignore_index")}, ged_infer_cross_entropy,
                            SHARD(loss)},

  [GED_OP_MATMUL] = {"MatMul", 2, 1, LEADER, GED_NUMBERS, GED_LAYOUT_MATRIX,
                     .infer = ged_infer_matmul, .flops = ged_flops_matmul, SHARD(matmul)},
  [GED_OP_MIXED_MATMUL] = {"MixedMatMul", 2, 1, LEADER, GED_FLOATS, GED_LAYOUT_MATRIX,
                           .infer = ged_infer_mixed_matmul, .flops = ged_flops_matmul, SHARD(matmul)},
  [GED_OP_ROUNDED_MATMUL] = {"RoundedMatMul", 2, 1, LEADER, GED_FLOATS, GED_LAYOUT_MATRIX,
                             .infer = ged_infer_rounded_matmul, .flops = ged_flops_matmul},
  [GED_OP_CONV] = {"Conv", 2, 1, LEADER, GED_NUMBERS, GED_LAYOUT_IMAGE,
                   {WINDOW, INT("groups")}, ged_infer_conv, .flops = ged_flops_conv, SHARD(window)},
  [GED_OP_CONV_TRANSPOSE] = {"ConvTranspose", 2, 1, LEADER, GED_NUMBERS,
                             GED_LAYOUT_IMAGE, {WINDOW, INT("groups")}, ged_infer_conv_transpose,
                             .flops = ged_flops_conv_transpose, SHARD(window)},
  [GED_OP_MAX_POOL] = {"MaxPool", 1, 1, GED_ACCUMULATES, GED_NUMBERS, GED_LAYOUT_IMAGE,
                       {WINDOW, INTS("kernel")}, ged_infer_pool, .flops = ged_flops_pool,
                       SHARD(window)},
  [GED_OP_AVG_POOL] = {"AvgPool", 1, 1, GED_ACCUMULATES, GED_FLOATS, GED_LAYOUT_IMAGE,
                       {WINDOW, INTS("kernel")}, ged_infer_pool, .flops = ged_flops_pool,
                       SHARD(window)},
  [GED_OP_CONV_FILTER_GRADIENT] = {"ConvFilterGradient", 2, 1, GED_ACCUMULATES, GED_FLOATS,
                                   GED_LAYOUT_FILTER, {WINDOW, INTS("filter")},
                                   ged_infer_filter_gradient, .flops = ged_flops_filter_gradient,
                                   SHARD(window)},
  [GED_OP_MAX_POOL_GRADIENT] = {"MaxPoolGradient", 2, 1, GED_ACCUMULATES, GED_FLOATS,
                                GED_LAYOUT_IMAGES, {WINDOW, INTS("kernel")},
                                ged_infer_pool_gradient, .flops = ged_flops_pool_gradient,
                                SHARD(window)},

  [GED_OP_RANDOM] = {"Random", 1, 1, GED_RANDOM, GED_SIGNED, GED_LAYOUT_ROW_MAJOR,
                     {INTS("shape"), INT("stream")}, ged_infer_random, SHARD(random)},
  [GED_OP_RANDOM_PART] = {"RandomPart", 2, 1, GED_RANDOM, GED_SIGNED, GED_LAYOUT_ROW_MAJOR,
                          {INTS("shape"), INT("stream"), INTS("run"), INTS("period")},
                          ged_infer_random_part, SHARD(random)},

  [GED_OP_CONCAT] = {"Concat", GED_VARIADIC, 1, 0, GED_ANY_TYPE, GED_LAYOUT_FOLLOW, {INT("axis")},
                     ged_infer_concat, SHARD(lines)},
  [GED_OP_PAD] = {"Pad", 2, 1, 0, GED_ANY_TYPE, GED_LAYOUT_FOLLOW, {INTS("before"), INTS("after")},
                  ged_infer_pad, SHARD(pad)},
  [GED_OP_GATHER] = {"Gather", 2, 1, 0, GED_ANY_TYPE, GED_LAYOUT_FOLLOW, {INT("axis")},
                     ged_infer_gather, SHARD(gather)},
  [GED_OP_GATHER_ELEMENTS] = {"GatherElements", 2, 1, 0, GED_ANY_TYPE, GED_LAYOUT_FOLLOW,
                              {INT("axis")}, ged_infer_gather_elements, SHARD(picks)},
  [GED_OP_GATHER_ND] = {"GatherND", 2, 1, 0, GED_ANY_TYPE, GED_LAYOUT_FOLLOW, {INT("batch_dims")},
                        ged_infer_gather_nd, SHARD(tuples)},
  [GED_OP_SCATTER_ELEMENTS] = {"ScatterElements", 3, 1, GED_IRREGULAR | GED_REF, GED_ANY_TYPE,
                               GED_LAYOUT_FOLLOW, {INT("reduction"), INT("axis")},
                               ged_infer_scatter_elements, SHARD(elements)},
  [GED_OP_SCATTER_ND] = {"ScatterND", 3, 1, GED_IRREGULAR | GED_REF, GED_ANY_TYPE,
                         GED_LAYOUT_FOLLOW, {INT("reduction")}, ged_infer_scatter_nd,
                         .flops = ged_flops_scatter_nd, SHARD(tuples)},

  [GED_OP_RANK] = {"Rank", 0, 1, GED_RANDOM, .attrs = {GROUP}, ged_infer_rank},
  [GED_OP_ALL_REDUCE] = {"AllReduce", 1, 1, GED_COLLECTIVE | GED_REF, GED_NUMBERS,
                         GED_LAYOUT_ROW_MAJOR, {GROUP}, ged_infer_elementwise, SHARD(elementwise)},
  [GED_OP_ALL_GATHER] = {"AllGather", 1, 1, GED_COLLECTIVE, GED_ANY_TYPE, GED_LAYOUT_ROW_MAJOR,
                         {INT("ranks"), INT("extent"), GROUP}, ged_infer_all_gather,
                         SHARD(all_gather)},
  [GED_OP_HALO] = {"Halo", 1, 1, GED_COLLECTIVE, GED_ANY_TYPE, GED_LAYOUT_ROW_MAJOR,
                   {INT("ranks"), INT("extent"), INT("target"), INTS("reach"), INT("rows"), GROUP},
                   ged_infer_halo},
  [GED_OP_REDUCE_SCATTER] = {"ReduceScatter", 1, 1, GED_COLLECTIVE, GED_NUMBERS,
                             GED_LAYOUT_ROW_MAJOR, {GROUP}, ged_infer_reduce_scatter,
                             SHARD(exchange)},
  [GED_OP_ALL_TO_ALL] = {"AllToAll", 1, 1, GED_COLLECTIVE, GED_ANY_TYPE, GED_LAYOUT_ROW_MAJOR,
                         {GROUP}, ged_infer_all_to_all, SHARD(exchange)},
  [GED_OP_SEND_RECEIVE] = {"SendReceive", 1, 1, GED_COLLECTIVE, GED_ANY_TYPE, GED_LAYOUT_ROW_MAJOR,
                           {INT("to"), INT("from"), INT("dtype"), INTS("shape")},
                           ged_infer_send_receive},

  [GED_OP_LAYER_NORM] = {COMPOSITE("LayerNorm", 3, 1, GED_FLOATS, layer_norm, row_norm),
                         .flags = GED_HOST_KERNEL, .attrs = {REAL("epsilon")}},
  [GED_OP_LAYER_NORM_GRADIENT] = {COMPOSITE("LayerNormGradient", 5, 3, GED_FLOATS,
                                            layer_norm_gradient, row_norm_gradient),
                                  .flags = GED_HOST_KERNEL, .attrs = {REAL("epsilon")}},
  [GED_OP_RMS_NORM] = {COMPOSITE("RMSNorm", 2, 2, GED_FLOATS, rms_norm, row_norm),
                       .flags = GED_HOST_KERNEL, .attrs = {REAL("epsilon"), INT("to")}},
  [GED_OP_RMS_NORM_GRADIENT] = {COMPOSITE("RMSNormGradient", 4, 2, GED_FLOATS, rms_norm_gradient,
                                          row_norm_gradient), .flags = GED_HOST_KERNEL},
  [GED_OP_BATCH_NORM] = {COMPOSITE("BatchNorm", 5, 1, GED_FLOATS, batch_norm, batch_norm),
                         BATCH_NORM},
  [GED_OP_BATCH_NORM_TRAINING] = {COMPOSITE("BatchNormTraining", 3, 3, GED_FLOATS,
                                            batch_norm_training, channels), BATCH_NORM},
  [GED_OP_BATCH_NORM_GRADIENT] = {COMPOSITE("BatchNormGradient", 5, 3, GED_FLOATS,
                                            batch_norm_gradient, channels), BATCH_NORM},
  [GED_OP_BATCH_NORM_INPUT_GRADIENT] = {COMPOSITE("BatchNormInputGradient", 7, 1, GED_FLOATS,
                                                  batch_norm_input_gradient, channels), BATCH_NORM},
  [GED_OP_RELU_GRADIENT] = {COMPOSITE("ReluGradient", 2, 1, GED_NUMBERS, relu_gradient,
                                      elementwise)},
  [GED_OP_SILU] = ACTIVATION("Silu", 1, silu),
  [GED_OP_SILU_GRADIENT] = ACTIVATION("SiluGradient", 2, silu_gradient),
  [GED_OP_GELU_GRADIENT] = ACTIVATION("GeluGradient", 2, gelu_gradient),
  [GED_OP_GELU_TANH_GRADIENT] = ACTIVATION("GeluTanhGradient", 2, gelu_tanh_gradient),
  [GED_OP_ROTARY] = ROTARY("Rotary", rotary),
  [GED_OP_ROTARY_GRADIENT] = ROTARY("RotaryGradient", rotary_gradient),
  [GED_OP_ATTENTION] = {COMPOSITE("Attention", 9, 2, GED_FLOATS, attention, heads), ATTENTION},
  [GED_OP_ATTENTION_GRADIENT] = {COMPOSITE("AttentionGradient", 12, 3, GED_FLOATS,
                                           attention_gradient, heads), ATTENTION},
  [GED_OP_SGD] = {COMPOSITE("SGD", 7, 2, GED_NUMBERS, sgd, update), .attrs = {INT("nesterov")}},
  [GED_OP_ADAM] = {COMPOSITE("Adam", 11, 4, GED_FLOATS, adam, update),
                   .attrs = {INT("decoupled"), INT("nesterov")}},
  [GED_OP_GROUPED_MATMUL] = {COMPOSITE("GroupedMatMul", 3, 1, GED_FLOATS, grouped_matmul, grouped),
                             GROUPED},
  [GED_OP_GROUPED_MATMUL_GRADIENT] = {COMPOSITE("GroupedMatMulGradient", 3, 1, GED_FLOATS,
                                                grouped_matmul_gradient, grouped),
                                      GROUPED, .attrs = {INT("groups")}},
};
// clang-format on

/* The records by name, since plans name their ops. It lasts as long as the process. */
static ged_map_t ops_by_name;

static void index_ops(void) {
  static ged_arena_t arena;
  for (size_t op = 0; op < GED_OP_COUNT; op++)
    ged_map_put(&ops_by_name, &arena, ged_ops[op].name, (void *)&ged_ops[op]);
}

ged_opcode_t ged_op_find(const char *name) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, index_ops);
  const ged_op_t *op = ged_map_get(&ops_by_name, name);
  return op ? (ged_opcode_t)(op - ged_ops) : GED_OP_COUNT;
}

int ged_op_attr_count(ged_opcode_t op) {
  int count = 0;
  while (count < GED_MAX_ATTRS && ged_ops[op].attrs[count].name) count++;
  return count;
}

bool ged_op_has_group(ged_opcode_t op) {
  int count = ged_op_attr_count(op);
  return count && ged_ops[op].attrs[count - 1].kind == GED_ATTR_GROUP;
}

int ged_written_attr_count(ged_opcode_t op, const ged_attr_t *attrs) {
  int count = ged_op_attr_count(op);
  return count - (ged_op_has_group(op) && attrs[count - 1].count == 0);
}

ged_status_t ged_op_infer(const ged_call_t *call, ged_type_t *results) {
  const ged_op_t *op = &ged_ops[call->op];
  if (!op->infer) return ged_invalid("%s computes nothing", op->name);
  if (op->input_count == GED_VARIADIC ? call->input_count == 0
                                      : call->input_count != (size_t)op->input_count)
    return ged_invalid("%s cannot take %zu inputs", op->name, call->input_count);
  if (call->input_count && !ged_dtype_in(call->inputs[0]->dtype, op->dtypes))
    return ged_error(GED_UNIMPLEMENTED, "%s does not take %s", op->name,
                     ged_dtype_name(call->inputs[0]->dtype));
  for (int attr = 0; attr < ged_op_attr_count(call->op); attr++) {
    if (op->attrs[attr].kind == GED_ATTR_INT) GED_TRY(ged_need_count(call, attr, 1));
    if (op->attrs[attr].kind == GED_ATTR_GROUP) GED_TRY(ged_rank_group_check(&call->attrs[attr]));
  }
  results[0] = call->input_count ? *call->inputs[0] : (ged_type_t){0};
  GED_TRY(op->infer(call, results));
  for (int i = 0; i < op->result_count; i++) GED_TRY(ged_type_check(&results[i]));
  return GED_OK;
}

double ged_op_flops(const ged_call_t *call, const ged_type_t *result) {
  if (ged_ops[call->op].flops) return ged_ops[call->op].flops(call, result);
  int64_t read = call->input_count ? ged_type_elements(call->inputs[0]) : 0;
  int64_t written = ged_type_elements(result);
  return (double)(read > written && !ged_ops[call->op].view ? read : written);
}

bool ged_broadcast(ged_dim_table_t *dims, ged_type_t *shape, const ged_type_t *other) {
  int added = other->rank - shape->rank;
  if (added > 0) {
    memmove(shape->dims + added, shape->dims, (size_t)shape->rank * sizeof(ged_dim_t));
    for (int axis = 0; axis < added; axis++) shape->dims[axis] = 1;
    shape->rank = other->rank;
  }
  ged_dim_t *extents = shape->dims + shape->rank - other->rank;
  for (int axis = 0; axis < other->rank; axis++)
    if (extents[axis] != other->dims[axis] &&
        !ged_dim_broadcast(dims, extents[axis], other->dims[axis], &extents[axis]))
      return false;
  return true;
}
