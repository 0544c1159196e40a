#include "core/target/ascend_ops.h"

#include "core/ir/composites/composites.h"
#include "core/ir/composites/grouped.h"

#define F32 (1U << GED_F32)
#define REALS GED_ASCEND_REALS
#define FLOATS GED_ASCEND_FLOATS
#define NUMBERS GED_ASCEND_NUMBERS
#define BOOLS GED_ASCEND_BOOLS
#define STORED GED_ASCEND_STORED
#define ANY GED_ASCEND_ANY

/* aclnn's limits on a convolution. An unknown number is negative, and so within them all. */
enum { MAX_EXTENT = 1000000, MAX_GROUPS = 65535, MAX_DILATION = 255, MAX_KERNEL = 255 };

/* The mapping may write the pads out, so they count. */
static bool has_short_extents(const ged_call_t *call, const ged_type_t *type) {
  for (int axis = 0; axis < type->rank; axis++) {
    int64_t room = MAX_EXTENT;
    for (int side = GED_WINDOW_BEFORE; side <= GED_WINDOW_AFTER && axis >= 2; side++)
      room -= ged_min(ged_max(call->attrs[side].ints[axis - 2], 0), MAX_EXTENT);
    if (ged_dim_known(type->dims[axis]) && type->dims[axis] > room) return false;
  }
  return true;
}

static int64_t count_groups(const ged_call_t *call, const ged_type_t *result) {
  if (call->op != GED_OP_CONV_FILTER_GRADIENT) return call->attrs[GED_WINDOW_GROUPS].ints[0];
  return result->dims[1] > 0 ? call->inputs[1]->dims[1] / result->dims[1] : 1;
}

static bool is_small_convolution(const ged_call_t *call, const ged_type_t *result) {
  const ged_type_t *filter = call->op == GED_OP_CONV_FILTER_GRADIENT ? result : call->inputs[1];
  for (int axis = 2; axis < filter->rank; axis++)
    if (call->attrs[GED_WINDOW_DILATIONS].ints[axis - 2] > MAX_DILATION ||
        (call->op != GED_OP_CONV && filter->dims[axis] > MAX_KERNEL))
      return false;
  return result->rank <= 4 && count_groups(call, result) <= MAX_GROUPS &&
         has_short_extents(call, call->inputs[0]) && has_short_extents(call, call->inputs[1]) &&
         has_short_extents(call, result);
}

static bool has_few_batches(const ged_call_t *call, const ged_type_t *result) {
  (void)result;
  return call->inputs[0]->rank <= 6;
}

static bool has_wide_labels(const ged_call_t *call, const ged_type_t *result) {
  (void)result;
  return GED_ASCEND_INDICES >> call->inputs[1]->dtype & 1;
}

static bool assigns_or_adds(const ged_call_t *call, const ged_type_t *result) {
  int64_t reduction = call->attrs[GED_SCATTER_REDUCTION].ints[0];
  return reduction == GED_SCATTER_ASSIGN ||
         (reduction == GED_SCATTER_ADD && REALS >> result->dtype & 1);
}

static bool is_within(ged_dim_t extent, int64_t most) { return extent != 0 && extent <= most; }

static bool has_real_inputs(const ged_call_t *call, const ged_type_t *result) {
  for (size_t i = 0; i < call->input_count; i++)
    if (!ged_is_absent(call->inputs[i]) && !(REALS >> call->inputs[i]->dtype & 1)) return false;
  return result->dims[result->rank - 1] != 0;
}

int ged_ascend_rotary_heads(const ged_call_t *call) {
  const ged_type_t *table = call->inputs[1];
  if (call->inputs[0]->rank != 4 || !ged_same_shape(table, call->inputs[2])) return 0;
  if (table->rank < 3 || table->dims[table->rank - 3] == 1) {
    bool by_tokens = table->rank > 1 && table->dims[table->rank - 2] != 1;
    return by_tokens || call->inputs[0]->dims[1] <= call->inputs[0]->dims[2] ? 1 : 2;
  }
  return table->dims[table->rank - 2] == 1 ? 2 : 0;
}

static bool is_small_rotary(const ged_call_t *call, const ged_type_t *result) {
  enum { MAX_WIDTH = 895 };
  int axis = ged_ascend_rotary_heads(call);
  if (!axis || !has_real_inputs(call, result)) return false;
  bool interleaved = *call->attrs->ints;
  return result->dims[3] <= MAX_WIDTH && result->dims[axis] <= GED_ACLNN_ROTARY_COUNT &&
         (!interleaved || call->inputs[1]->rank < 4 || *call->inputs[1]->dims == 1);
}

/* It reads only what an Attention and its gradient share. Each draws dropout's mask for itself, so
 * both must be fused or neither. */
static bool is_plain_attention(const ged_call_t *call, const ged_type_t *result) {
  (void)result;
  enum { MAX_BATCH = 2000000, MAX_HEADS = 256, MAX_TOKENS = 1000000, MAX_WIDTH = 768 };
  const ged_type_t *q = call->inputs[GED_ATTENTION_Q], *k = call->inputs[GED_ATTENTION_K];
  const ged_type_t *v = call->inputs[GED_ATTENTION_V], *mask = call->inputs[GED_ATTENTION_MASK];
  return k->dtype == q->dtype && v->dtype == q->dtype && v->dims[1] == k->dims[1] &&
         q->dims[0] <= MAX_BATCH && q->dims[1] <= MAX_HEADS && q->dims[2] <= MAX_TOKENS &&
         is_within(k->dims[2], MAX_TOKENS) && is_within(q->dims[3], MAX_WIDTH) &&
         (v->dims[3] == q->dims[3] || (v->dims[3] > 0 && v->dims[3] < q->dims[3])) &&
         (ged_is_absent(mask) || mask->dtype == GED_BOOL) &&
         !(call->attrs[GED_ATTENTION_SOFTCAP].real > 0) &&
         call->attrs[GED_ATTENTION_RATIO].real < 1;
}

/* aclnn's bands end at the last key, and ged's start at the first. */
bool ged_ascend_has_plain_window(const ged_call_t *call) {
  const ged_type_t *const *in = call->inputs;
  bool causal =
      *call->attrs[GED_ATTENTION_LEFT].ints < 0 && *call->attrs[GED_ATTENTION_RIGHT].ints == 0;
  return ged_is_absent(in[GED_ATTENTION_MASK]) && ged_is_absent(in[GED_ATTENTION_OFFSET]) &&
         ged_is_absent(in[GED_ATTENTION_KEY_SEGMENTS]) &&
         (causal || in[GED_ATTENTION_Q]->dims[2] == in[GED_ATTENTION_K]->dims[2]);
}

/* aclnn tells a transposed matrix by its strides, which a width of 1 leaves in doubt. The numbers
 * of rows are sorted as f32. */
static bool is_small_grouped_product(const ged_call_t *call, const ged_type_t *result) {
  enum { MAX_GROUPS_OF_ROWS = 1024, MAX_WIDTH = 65535, MAX_ROWS = 1 << 24 };
  const ged_type_t *w = call->op == GED_OP_GROUPED_MATMUL ? call->inputs[GED_GROUPED_W] : result;
  return w->dims[0] <= MAX_GROUPS_OF_ROWS && call->inputs[GED_GROUPED_X]->dims[0] <= MAX_ROWS &&
         w->dims[1] != 1 && is_within(w->dims[1], MAX_WIDTH) && w->dims[2] != 1 &&
         is_within(w->dims[2], MAX_WIDTH);
}

static const struct ged_ascend_limit
    norms = {has_real_inputs, "no f64 among its inputs"},
    rotations = {is_small_rotary, "within [limits](ascend.md#fused-operators)"},
    attentions = {is_plain_attention, "within [limits](ascend.md#fused-operators)"},
    experts = {is_small_grouped_product, "within [limits](ascend.md#fused-operators)"},
    planar = {is_small_convolution, "1 or 2 spatial axes, within [limits](ascend.md#operators)"},
    batches = {has_few_batches, "rank up to 6"}, labels = {has_wide_labels, "labels of i32 or i64"},
    scatters = {assigns_or_adds, "assigning, or adding f32, f16 or bf16"};

/* Integer division and powers are left out, since aclnn's are not the host's. Flow control counts
 * steps in u64, after placement. Importers widen what is listed for f32 alone. */
// clang-format off
const ged_ascend_op_t ged_ascend_ops[GED_OP_COUNT] = {
  [GED_OP_COPY] = {ANY}, [GED_OP_CAST] = {STORED}, [GED_OP_CONCAT] = {ANY}, [GED_OP_PAD] = {ANY},
  [GED_OP_EXTENTS] = {1U << GED_I64}, [GED_OP_IOTA] = {1U << GED_I64}, [GED_OP_SELECT] = {STORED},
  [GED_OP_GATHER] = {STORED}, [GED_OP_GATHER_ELEMENTS] = {STORED}, [GED_OP_GATHER_ND] = {STORED},
  [GED_OP_SCATTER_ELEMENTS] = {STORED, &scatters}, [GED_OP_SCATTER_ND] = {STORED, &scatters},

  [GED_OP_ADD] = {NUMBERS | 1U << GED_U64}, [GED_OP_SUB] = {NUMBERS}, [GED_OP_MUL] = {NUMBERS},
  [GED_OP_MAX] = {NUMBERS}, [GED_OP_MIN] = {NUMBERS}, [GED_OP_NEG] = {NUMBERS},
  [GED_OP_ABS] = {NUMBERS}, [GED_OP_SIGN] = {NUMBERS}, [GED_OP_RELU] = {NUMBERS},
  [GED_OP_DIV] = {FLOATS}, [GED_OP_POW] = {FLOATS}, [GED_OP_IS_NAN] = {FLOATS},
  [GED_OP_EQUAL] = {NUMBERS | BOOLS}, [GED_OP_LESS] = {NUMBERS}, [GED_OP_LESS_EQUAL] = {NUMBERS},
  [GED_OP_NOT] = {BOOLS}, [GED_OP_AND] = {BOOLS}, [GED_OP_OR] = {BOOLS}, [GED_OP_XOR] = {BOOLS},
  [GED_OP_SQRT] = {FLOATS}, [GED_OP_EXP] = {FLOATS}, [GED_OP_LOG] = {FLOATS},
  [GED_OP_TANH] = {REALS}, [GED_OP_SIGMOID] = {REALS}, [GED_OP_SOFTPLUS] = {REALS},
  [GED_OP_ERF] = {REALS}, [GED_OP_GELU] = {REALS}, [GED_OP_GELU_TANH] = {REALS},
  [GED_OP_SIN] = {REALS}, [GED_OP_COS] = {REALS}, [GED_OP_FLOOR] = {REALS}, [GED_OP_CEIL] = {REALS},
  [GED_OP_ROUND] = {REALS}, [GED_OP_SILU] = {REALS}, [GED_OP_SILU_GRADIENT] = {REALS},
  [GED_OP_GELU_GRADIENT] = {REALS}, [GED_OP_GELU_TANH_GRADIENT] = {REALS},

  [GED_OP_REDUCE_SUM] = {NUMBERS}, [GED_OP_REDUCE_MEAN] = {FLOATS},
  [GED_OP_REDUCE_MAX] = {NUMBERS}, [GED_OP_REDUCE_MIN] = {NUMBERS},
  [GED_OP_COVARIANCE] = {F32}, [GED_OP_LAYER_NORM] = {REALS}, [GED_OP_SOFTMAX] = {REALS},
  [GED_OP_LOG_SOFTMAX] = {REALS}, [GED_OP_SOFTMAX_GRADIENT] = {F32},
  [GED_OP_CROSS_ENTROPY] = {F32, &labels}, [GED_OP_CUMSUM] = {NUMBERS},
  [GED_OP_TOP_K] = {REALS | GED_ASCEND_INDICES}, [GED_OP_RANDOM] = {F32}, [GED_OP_RANDOM_PART] = {F32},

  [GED_OP_LAYER_NORM_GRADIENT] = {REALS, &norms}, [GED_OP_RMS_NORM] = {REALS, &norms},
  [GED_OP_RMS_NORM_GRADIENT] = {REALS, &norms}, [GED_OP_ROTARY] = {REALS, &rotations},
  [GED_OP_ROTARY_GRADIENT] = {REALS, &rotations}, [GED_OP_ATTENTION] = {REALS, &attentions},
  [GED_OP_ATTENTION_GRADIENT] = {REALS, &attentions},

  [GED_OP_MATMUL] = {REALS, &batches}, [GED_OP_CONV] = {REALS, &planar},
  [GED_OP_CONV_TRANSPOSE] = {REALS, &planar}, [GED_OP_CONV_FILTER_GRADIENT] = {REALS, &planar},
  [GED_OP_GROUPED_MATMUL] = {REALS, &experts}, [GED_OP_GROUPED_MATMUL_GRADIENT] = {REALS, &experts},
  [GED_OP_MAX_POOL] = {REALS}, [GED_OP_AVG_POOL] = {REALS}, [GED_OP_MAX_POOL_GRADIENT] = {REALS},
};
// clang-format on

/* The layout pass adds copies wherever their values lie, so a copy may be of any rank. */
bool ged_ascend_computes(const ged_call_t *call, const ged_type_t *result) {
  const ged_ascend_op_t *op = &ged_ascend_ops[call->op];
  if (call->op == GED_OP_COPY) return true;
  for (size_t i = 0; i < call->input_count; i++)
    if (call->inputs[i]->rank > GED_ACLNN_MAX_RANK) return false;
  return result->rank <= GED_ACLNN_MAX_RANK &&
         (!call->input_count || ged_op_is(call->op, GED_RANDOM) ||
          op->dtypes >> call->inputs[0]->dtype & 1) &&
         (ged_op_is(call->op, GED_PREDICATE) || op->dtypes >> result->dtype & 1) &&
         (!op->limit || op->limit->admits(call, result));
}
