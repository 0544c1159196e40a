/* The core op set, to which every importer lowers, and the *record* that describes each op.
 *
 * A record (ged_op_t; the table is in op.c) holds all that the compiler knows of an op: its shape
 * rule, flags, preferred layout, cost and sharding rule. Passes ask the record and seldom name an
 * op, so a new op needs a record and a kernel, and no change to them. A *composite* op, such as
 * attention, has a decomposition into other ops and needs no kernel; see composites/composites.h.
 * The comment on each opcode gives its (inputs) and then its attributes.
 *
 * Axes are never negative and, except in composites, no input is optional and inputs that hold
 * values share one dtype: importers settle all that. Indices are i32 or i64; a negative one counts
 * from the end, and one out of range fails the run. Attributes that are extents, places or pads may
 * be symbolic. */
#pragma once
#include "core/ir/type.h"

typedef enum {
  /* The graph's boundary. Attribute of Input, Weight and Output: index. */
  GED_OP_INPUT,
  GED_OP_WEIGHT,
  GED_OP_CONST,
  GED_OP_OUTPUT,
  GED_OP_VARIABLE, /* Its value as the step starts. */
  GED_OP_ASSIGN,   /* (variable, value): its value once the step has ended. */
  GED_OP_GET_NEXT, /* The tensors of a queue's next batch. */

  /* The loop over training steps (loop.h), which only the flow control pass makes. Each of the
   * `targets` is a ged_branch_t (graph.h): the program of that loop to go on with. */
  GED_OP_COUNTER,       /* index: like a variable, but the run's own. */
  GED_OP_STREAM_SWITCH, /* (a, b), targets: the first if a < b, else the second. */
  GED_OP_STREAM_ACTIVE, /* targets: one. */
  GED_OP_MODEL_EXIT,

  /* Control flow; see subgraph.h. */
  GED_OP_CASE,  /* (index, arguments...). */
  GED_OP_WHILE, /* (condition, arguments...), carried. */

  /* Tensors that wait for a later iteration of a While; see stash.h. Attributes: GED_STASH_*. */
  GED_OP_STASH, /* (x). */
  GED_OP_UNSTASH,

  /* An accumulation loop, written flat until the graph is deployed; see accumulation.h. */
  GED_OP_ITERATION,   /* count: starts the loop, and gives each iteration's number. */
  GED_OP_LOOP_STATE,  /* (iteration, initial). */
  GED_OP_LOOP_RESULT, /* (state, next). */
  GED_OP_LOOP_SUM,    /* (iteration, term, perhaps an earlier total). */
  GED_OP_LOOP_STACK,  /* (iteration, entry). */
  GED_OP_LOOP_END,    /* (iteration). */

  /* Gears, which are shape buckets; see gears.h. Attributes of both switches: GED_SWITCH_*. */
  GED_OP_GEAR_VALUES,     /* The selector: the values of the run's gear, as an i64 vector. */
  GED_OP_SWITCH_N,        /* (data, selector): result i is the data, in gear i alone. */
  GED_OP_STREAM_SWITCH_N, /* (selector): the number of the run's gear, a scalar i32. */
  GED_OP_MERGE,           /* Whichever of its inputs the run's gear computes. */

  /* Sizes that only a run knows; see sizes.h. */
  GED_OP_MEASURE, /* (x), symbols: gives each symbol the value of an element. */
  GED_OP_REQUIRE, /* relation: a ged_relation_t, sizes: two. */
  GED_OP_EXTENTS, /* values: those, as an i64 vector. */
  GED_OP_IOTA,    /* count: 0, 1, ..., as an i64 vector. */

  GED_OP_FUSED,    /* A fusion group: its body runs as one kernel. */
  GED_OP_TRANSFER, /* A copy between an accelerator's memory and the host's. */

  /* Views of their input. */
  GED_OP_IDENTITY,
  GED_OP_RESHAPE,   /* shape: every extent, with no -1 and with 0 meaning 0. */
  GED_OP_TRANSPOSE, /* perm: the input's axis for each of the result's. */
  GED_OP_SLICE,     /* starts, steps, shape: one per axis, all within the input. */
  GED_OP_EXPAND,    /* shape: the result's, to which the input broadcasts. */

  /* Elementwise, with NumPy's broadcasting. NaN propagates, and integers wrap. */
  GED_OP_COPY,
  GED_OP_CAST, /* to: a ged_dtype_t. */
  GED_OP_NEG,
  GED_OP_ABS,
  GED_OP_SIGN,
  GED_OP_RELU,
  GED_OP_FLOOR,
  GED_OP_CEIL,
  GED_OP_ROUND, /* Ties to even. */
  GED_OP_SQRT,
  GED_OP_EXP,
  GED_OP_LOG,
  GED_OP_TANH,
  GED_OP_SIGMOID,
  GED_OP_SOFTPLUS,
  GED_OP_ERF,
  GED_OP_GELU,
  GED_OP_GELU_TANH,
  GED_OP_SIN,
  GED_OP_COS,
  GED_OP_TAN,
  GED_OP_ASIN,
  GED_OP_ACOS,
  GED_OP_ATAN,
  GED_OP_SINH,
  GED_OP_COSH,
  GED_OP_ASINH,
  GED_OP_ACOSH,
  GED_OP_ATANH,
  GED_OP_NOT, /* Not, And, Or and Xor are logical on bool and bitwise on integers. */
  GED_OP_AND,
  GED_OP_OR,
  GED_OP_XOR,
  GED_OP_SHIFT_LEFT, /* Unsigned. A shift by the width or more gives 0. */
  GED_OP_SHIFT_RIGHT,
  GED_OP_ADD,
  GED_OP_SUB,
  GED_OP_MUL,
  GED_OP_DIV,  /* Integers truncate. Div, Mod and Fmod by the integer 0 fail the run. */
  GED_OP_MOD,  /* The sign is the divisor's. */
  GED_OP_FMOD, /* The sign is the dividend's. */
  GED_OP_POW,
  GED_OP_MAX,
  GED_OP_MIN,
  GED_OP_IS_NAN, /* This and the comparisons give bool. */
  GED_OP_EQUAL,
  GED_OP_LESS,
  GED_OP_LESS_EQUAL,
  GED_OP_SELECT, /* (condition, if true, if false). */

  /* axes: rising; each stays, with extent 1. */
  GED_OP_REDUCE_SUM,
  GED_OP_REDUCE_MEAN,
  GED_OP_REDUCE_PROD,
  GED_OP_REDUCE_MAX,
  GED_OP_REDUCE_MIN,

  /* (a, b) of one type, axes as above: the mean of a, that of b, and their biased covariance. */
  GED_OP_COVARIANCE,

  /* ReduceSum and Covariance, of bf16 inputs and with f32 results. */
  GED_OP_MIXED_REDUCE_SUM,
  GED_OP_MIXED_COVARIANCE,

  /* Along one axis, the first attribute. */
  GED_OP_SOFTMAX,
  GED_OP_LOG_SOFTMAX,
  GED_OP_SOFTMAX_GRADIENT, /* (dy, y), of one type. */
  GED_OP_CUMSUM,           /* Inclusive and forward. */
  GED_OP_TOP_K, /* axis, k, largest: sorted values and their i64 indices; ties go to the first. */

  /* (logits[N, C], labels[N]), ignore_index: each row's loss and its log-sum-exp. A label that is
   * neither ignored nor from 0 to C - 1 fails the run. */
  GED_OP_CROSS_ENTROPY,

  GED_OP_MATMUL,       /* Ranks are equal and at least 2; the leading axes broadcast. */
  GED_OP_MIXED_MATMUL, /* The same, of bf16 inputs and with an f32 result. */
  /* The same, of inputs that are bf16 or are f32 to be rounded to it, and with a bf16 result. */
  GED_OP_ROUNDED_MATMUL,

  /* Windows over x[N, C, 1 to 3 spatial axes]. Attributes: GED_WINDOW_*. */
  GED_OP_CONV,           /* (x, w[M, C / groups, kernel...]). */
  GED_OP_CONV_TRANSPOSE, /* (x, w[C, M / groups, kernel...]). Pads crop; negative ones extend. */
  GED_OP_MAX_POOL,       /* Padding never wins. */
  GED_OP_AVG_POOL,       /* The mean of the elements within x: padding does not count. */

  /* (dy, x), with the forward op's window. That of a convolution's input is a ConvTranspose. */
  GED_OP_CONV_FILTER_GRADIENT,
  GED_OP_MAX_POOL_GRADIENT, /* The first of equal maxima takes it. */

  /* (key i64[2]), shape, stream: f32 in [0, 1), a function of those and the row-major index. */
  GED_OP_RANDOM,
  /* (key, first i64), shape, stream, run, period: a shard of what Random gives. From index `first`
   * on, it takes `run` consecutive numbers out of every `period`. For a shard of a shard, those
   * three are vectors, and each entry takes from what the one before it gives. */
  GED_OP_RANDOM_PART,

  GED_OP_CONCAT, /* axis. */
  GED_OP_PAD,    /* (x, scalar), before, after: one per axis, none negative. */

  /* As in ONNX. (data, indices) with axis, or with batch_dims for GatherND. */
  GED_OP_GATHER,
  GED_OP_GATHER_ELEMENTS,
  GED_OP_GATHER_ND,
  /* As in ONNX. (data, indices, updates), reduction: a ged_scatter_t, then ScatterElements' axis.
   */
  GED_OP_SCATTER_ELEMENTS,
  GED_OP_SCATTER_ND,

  /* Among a group of ranks (mesh.h), which is the last attribute of each; see rows.h too. */
  GED_OP_RANK,       /* This one's number among them, as a scalar i64. */
  GED_OP_ALL_REDUCE, /* The sum over all. */
  GED_OP_ALL_GATHER, /* (x[outer, own share of the rows, inner]), ranks, extent: all the rows. */
  /* Inputs and attributes as AllGather's, then target, reach, rows. It gives only the rows of
   * ged_halo_rows. */
  GED_OP_HALO,
  GED_OP_REDUCE_SCATTER, /* (x[ranks, n]): this rank's row of the sum, [n]. */
  GED_OP_ALL_TO_ALL,     /* (x[ranks, ...]): row i of the result is this rank's row on rank i. */

  /* (x), to, from, dtype, shape: between a pipeline's stages. It sends x to the same replica `to`
   * stages on, and at the same time receives its result from the one `from` stages on. Either may
   * be 0, for nothing, and its tensor is then empty. It may wait for both peers. */
  GED_OP_SEND_RECEIVE,

  /* Composites. composites/composites.h defines their operands and attributes. */
  GED_OP_LAYER_NORM,
  GED_OP_LAYER_NORM_GRADIENT,
  GED_OP_RMS_NORM,
  GED_OP_RMS_NORM_GRADIENT,
  GED_OP_BATCH_NORM,
  GED_OP_BATCH_NORM_TRAINING,
  GED_OP_BATCH_NORM_GRADIENT,
  GED_OP_BATCH_NORM_INPUT_GRADIENT,
  GED_OP_RELU_GRADIENT,
  GED_OP_SILU,
  GED_OP_SILU_GRADIENT,
  GED_OP_GELU_GRADIENT,
  GED_OP_GELU_TANH_GRADIENT,
  GED_OP_ROTARY,
  GED_OP_ROTARY_GRADIENT,
  GED_OP_ATTENTION,
  GED_OP_ATTENTION_GRADIENT,
  GED_OP_SGD,
  GED_OP_ADAM,
  GED_OP_GROUPED_MATMUL, /* These two are in composites/grouped.h. */
  GED_OP_GROUPED_MATMUL_GRADIENT,

  GED_OP_COUNT
} ged_opcode_t;

/* The positions of attributes, for the ops that have several. */
enum { GED_SLICE_STARTS, GED_SLICE_STEPS, GED_SLICE_SHAPE };
enum { GED_TOP_K_AXIS, GED_TOP_K_K, GED_TOP_K_LARGEST };
enum { GED_RANDOM_SHAPE, GED_RANDOM_STREAM, GED_RANDOM_RUN, GED_RANDOM_PERIOD };
enum { GED_RANDOM_STREAMS = 1 << 24, GED_MAX_RANKS = 1 << 16 };
enum { GED_SEND_TO, GED_RECEIVE_FROM, GED_RECEIVE_DTYPE, GED_RECEIVE_SHAPE };
enum { GED_ROWS_RANKS, GED_ROWS_EXTENT, GED_HALO_TARGET, GED_HALO_REACH, GED_HALO_ROWS };
enum { GED_PAD_BEFORE, GED_PAD_AFTER };
enum { GED_SCATTER_REDUCTION, GED_SCATTER_AXIS };

/* The attributes of convolutions and pools. Lists have one entry per spatial axis, and a dilation
 * of 1 is none. */
enum {
  GED_WINDOW_STRIDES,
  GED_WINDOW_DILATIONS,
  GED_WINDOW_BEFORE,
  GED_WINDOW_AFTER,
  GED_WINDOW_GROUPS = 4, /* Convolutions. */
  GED_WINDOW_KERNEL = 4, /* Pools. */
  GED_WINDOW_FILTER = 4, /* ConvFilterGradient: the filter's shape, which implies the groups. */
};

typedef enum {
  GED_SCATTER_ASSIGN,
  GED_SCATTER_ADD,
  GED_SCATTER_MUL,
  GED_SCATTER_MAX,
  GED_SCATTER_MIN,
} ged_scatter_t;

/* The most that a record may declare, and so the length of an array that holds any op's attributes,
 * inputs or results. An op whose count is GED_VARIADIC has no such limit. */
enum { GED_MAX_ATTRS = 7, GED_MAX_INPUTS = 16, GED_MAX_RESULTS = 4, GED_VARIADIC = -1 };

/* An attribute's value: a list of integers, one integer (a list of one), or a real number. */
typedef struct {
  const int64_t *ints;
  int count;
  double real;
} ged_attr_t;

#define GED_INT(value) ((ged_attr_t){.ints = (const int64_t[]){value}, .count = 1})
#define GED_INTS(array, length) ((ged_attr_t){.ints = (array), .count = (int)(length)})
#define GED_REAL(value) ((ged_attr_t){.real = (value)})

/* A group of ranks (mesh.h) is a list too, and comes last. Text and plans leave out an empty one.
 */
typedef enum { GED_ATTR_INT, GED_ATTR_INTS, GED_ATTR_REAL, GED_ATTR_GROUP } ged_attr_kind_t;

/* A *call*: an op with its attributes and its inputs' types. That is all that the op's rules see,
 * so they serve a graph's node and a plan's task alike. */
typedef struct {
  ged_opcode_t op;
  const ged_type_t *const *inputs;
  size_t input_count;
  const ged_attr_t *attrs;
  ged_dim_table_t *dims; /* NULL if every extent is known. */
} ged_call_t;

/* A record's flags. */
enum {
  GED_BOUNDARY = 1 << 0,       /* No kernel: it names a value that enters or leaves. */
  GED_ELEMENTWISE = 1 << 1,    /* Each result depends only on the inputs at its own index. */
  GED_COMMUTATIVE = 1 << 2,    /* Its two inputs may swap. */
  GED_TAKES_EPILOGUE = 1 << 3, /* May lead a fusion group of elementwise ops. */
  GED_PREDICATE = 1 << 4,      /* Its result is bool, whatever its inputs are. */
  GED_ACCUMULATES = 1 << 5,    /* Each result combines many elements. */
  GED_IRREGULAR = 1 << 6,      /* Sorts or scatters, which vector units do not. */
  GED_RANDOM = 1 << 7,         /* Never folded or computed at load, whatever its inputs are. */
  GED_COLLECTIVE = 1 << 8,     /* Every rank must issue it, so it is never folded or fused. */
  GED_CONTROL = 1 << 9,        /* A boundary that ends a program, and says what follows it. */
  GED_HOST_KERNEL = 1 << 10,   /* A composite that the host computes without decomposing it. */
  GED_REF = 1 << 25, /* Its result is its first input, changed; so it may take that one's place. */
  /* A composite whose parts would need whole inputs. It is sharded first, and then decomposed. */
  GED_DECOMPOSES_LATE = 1 << 26,
};

/* The layouts at which an op's kernels are fast. Every kernel is correct at any layout. */
typedef enum {
  GED_LAYOUT_ROW_MAJOR, /* Inputs and results. */
  GED_LAYOUT_FOLLOW,    /* Inputs are free, and results order their axes as the inputs do. */
  GED_LAYOUT_LINES,     /* Inputs and the result are dense, with the op's axis innermost. */
  GED_LAYOUT_MATRIX,    /* Inputs are row-major, or so with the last two axes swapped. */
  GED_LAYOUT_IMAGE,     /* The first input and the result are channels-last. */
  GED_LAYOUT_IMAGES,    /* Every input and the result are channels-last. */
  GED_LAYOUT_FILTER,    /* Every input is channels-last, and the result is row-major. */
  GED_LAYOUT_HEADS, /* Inputs are free. Results order heads and tokens as the third input does. */
} ged_layout_rule_t;

/* An op's sharding rule labels the axes of its operands. Where an input is split over ranks along a
 * labelled axis, so is every operand that has that label, and each rank applies the op to its
 * shares. A label that a result lacks is reduced. Labels from GED_WINDOW_LABEL on mark the axes
 * along which a convolution's or a pool's window slides, so their extents may differ between
 * operands. So may attention's heads, of which keys can have fewer. GED_INDEXED_LABEL marks the
 * axis that indices select from, such as a table's rows, a loss's classes or a mixture's experts.
 */
enum {
  GED_NO_LABEL = -1,
  GED_HEADS_LABEL = GED_MAX_RANK + 1,
  GED_INDEXED_LABEL,
  GED_WINDOW_LABEL = 2 * GED_MAX_RANK
};

typedef struct {
  const ged_call_t *call;
  const ged_type_t *result; /* The first. */
  size_t operand;           /* The one to label: the inputs are numbered first, then the results. */
  const ged_type_t *type;   /* That operand's. */
  int labels[GED_MAX_RANK]; /* They start as GED_NO_LABEL. */
} ged_operand_axes_t;

/* How the ranks' results of a reduction make the whole. */
typedef enum {
  GED_COMBINE_NONE,
  GED_COMBINE_SUM,
  GED_COMBINE_MEAN,
  GED_COMBINE_AGAIN, /* By the op itself. */
  GED_COMBINE_COVARIANCE,
  GED_COMBINE_SCATTER, /* As a sum, if it adds. */
  GED_COMBINE_LOOKUP,  /* As a sum, in which a rank gives zeros for the rows that it lacks. */
  GED_COMBINE_CLASSES, /* As a loss, whose log-sum-exp is over all ranks' classes. */
} ged_combine_t;

typedef struct {
  void (*label)(ged_operand_axes_t *axes); /* NULL for a reshape, which goes by element order. */
  ged_combine_t combine;
  /* In which inputs the op is linear: in all together (Add), in each alone (Mul), or in the first
   * (Div). A sum over ranks that such an input awaits may be done on the result instead. */
  enum { GED_NOT_LINEAR, GED_LINEAR_IN_ALL, GED_LINEAR_IN_EACH, GED_LINEAR_IN_FIRST } linear;
} ged_sharding_rule_t;

struct ged_builder;
struct ged_node;
struct ged_value;

/* Emits ops that compute a composite node's results, and puts those in `results`. */
typedef void ged_decompose_fn(struct ged_builder *b, const struct ged_node *node,
                              struct ged_value **results);

/* An op's record. */
typedef struct {
  const char *name;
  int input_count; /* GED_VARIADIC: one or more. */
  int result_count;
  unsigned flags;
  unsigned dtypes; /* The families that the first input may be of. */
  ged_layout_rule_t layout;
  struct {
    const char *name;
    ged_attr_kind_t kind;
  } attrs[GED_MAX_ATTRS];

  /* Checks a call and gives its results' types. NULL where the node states them. */
  ged_status_t (*infer)(const ged_call_t *call, ged_type_t *results);

  /* For a view: the result's layout within the input's storage. False if it needs a copy. */
  bool (*view)(const ged_call_t *call, const ged_type_t *result, const ged_layout_t *input,
               ged_layout_t *out);

  /* Arithmetic operations, where that is not one per element. */
  double (*flops)(const ged_call_t *call, const ged_type_t *result);

  /* Scratch bytes, if it needs any. */
  ged_dim_t (*workspace)(const ged_call_t *call);

  const ged_sharding_rule_t *sharding; /* NULL if it needs whole inputs. */

  ged_decompose_fn *decompose; /* A composite's definition. NULL for any other op. */
} ged_op_t;

extern const ged_op_t ged_ops[GED_OP_COUNT];

/* The opcode of the op with that name, or GED_OP_COUNT if there is none. */
ged_opcode_t ged_op_find(const char *name);
int ged_op_attr_count(ged_opcode_t op);
bool ged_op_has_group(ged_opcode_t op);
/* How many of these attributes text and plans hold. */
int ged_written_attr_count(ged_opcode_t op, const ged_attr_t *attrs);

static inline bool ged_op_is(ged_opcode_t op, unsigned flags) { return ged_ops[op].flags & flags; }

static inline bool ged_is_attention(ged_opcode_t op) {
  return op == GED_OP_ATTENTION || op == GED_OP_ATTENTION_GRADIENT;
}

/* Whether an op is a composite that no plan may hold, since the host has no kernel for it. */
static inline bool ged_op_lacks_kernel(ged_opcode_t op) {
  return ged_ops[op].decompose && !ged_op_is(op, GED_HOST_KERNEL);
}

/* Checks arity, attributes, dtypes and shapes, and gives the results' types. A call that passes is
 * safe to compute, in runs that meet the requirements which it leaves pending in call->dims.
 * The op is neither a boundary nor Fused. */
GED_MUST_USE ged_status_t ged_op_infer(const ged_call_t *call, ged_type_t *results);

/* The arithmetic operations of a checked call of known shapes. */
double ged_op_flops(const ged_call_t *call, const ged_type_t *result);

/* Makes `shape` the broadcast of itself and `other`. False if they never broadcast. */
bool ged_broadcast(ged_dim_table_t *dims, ged_type_t *shape, const ged_type_t *other);

/* Into how many pieces, at most, Covariance cuts the `count` elements that it reduces to one
 * element of a result. Its workspace holds three f64 sums for each piece of each such element. */
ged_dim_t ged_covariance_runs(ged_dim_table_t *dims, ged_dim_t count);
