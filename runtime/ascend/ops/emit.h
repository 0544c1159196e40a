/* The functions with which each of ged's ops is written as calls of aclnn, CANN's operator library.
 *
 * A *recipe* takes strided views of an op's inputs, appends calls to a *script*, the list of calls
 * for one kernel (script.h), and gives views of the results. The helpers below work like a small
 * tensor library: each appends what calls it needs, and returns a view. Each result is a new
 * row-major temporary, so that no call's output overlaps its inputs, and npu_finish then moves the
 * last ones into the kernel's outputs. To map another op, write a recipe and list it in map.c. */
#pragma once
#include "runtime/ascend/ops/script.h"

/* A recipe. No result of the operation is empty, and an input can be empty only if the op joins or
 * scatters tensors. */
typedef void npu_recipe_fn(npu_script_t *s, const ged_operation_t *operation, const npu_value_t *in,
                           npu_value_t *out);

npu_recipe_fn npu_elementwise;                                       /* elementwise.c */
npu_recipe_fn npu_reduction, npu_covariance, npu_softmax;            /* sums.c */
npu_recipe_fn npu_softmax_gradient, npu_matmul;                      /* sums.c */
npu_recipe_fn npu_cumsum, npu_top_k;                                 /* sums.c */
npu_recipe_fn npu_layer_norm, npu_layer_norm_gradient;               /* norms.c */
npu_recipe_fn npu_rms_norm, npu_rms_norm_gradient;                   /* norms.c */
npu_recipe_fn npu_attention, npu_attention_gradient;                 /* attention.c */
npu_recipe_fn npu_grouped_matmul, npu_grouped_matmul_gradient;       /* grouped.c */
npu_recipe_fn npu_rotary;                                            /* rotary.c */
npu_recipe_fn npu_random;                                            /* random.c */
npu_recipe_fn npu_cross_entropy;                                     /* sums.c */
npu_recipe_fn npu_conv, npu_conv_transpose, npu_filter_gradient;     /* convolutions.c */
npu_recipe_fn npu_max_pool, npu_average_pool, npu_max_pool_gradient; /* pools.c */
npu_recipe_fn npu_concat, npu_pad, npu_sizes;                        /* moves.c */
npu_recipe_fn npu_gather, npu_gather_elements, npu_gather_tuples;    /* indexing.c */
npu_recipe_fn npu_scatter_elements, npu_scatter_tuples;              /* indexing.c */

/* Calls and views: emit.c. */

/* Appends a call. The arguments are those of the operator's GetWorkspaceSize function, in its
 * order, up to an NPU_END, less those that forms.c fixes. */
void npu_call(npu_script_t *s, ged_aclnn_t operator_id, const npu_argument_t *arguments);
#define NPU_CALL(s, name, ...)                                                                     \
  npu_call(s, GED_ACLNN_##name, (const npu_argument_t[]){__VA_ARGS__, {NPU_END}})

/* Copies a view into the script's arena. */
npu_value_t npu_keep(npu_script_t *s, npu_view_t view);
/* A view of one of the kernel's operands. */
npu_value_t npu_operand(npu_script_t *s, size_t index);
/* A new row-major temporary, not yet written. */
npu_value_t npu_new(npu_script_t *s, ged_type_t type);
/* A row-major constant with a copy of those elements. */
npu_value_t npu_table(npu_script_t *s, ged_type_t type, const void *data);
npu_value_t npu_constant(npu_script_t *s, ged_dtype_t dtype, double value); /* Of rank 0. */
npu_value_t npu_whole(npu_script_t *s, int64_t value); /* A constant i64 of rank 0. */
/* x, broadcast to those extents. */
npu_value_t npu_expand(npu_script_t *s, npu_value_t x, ged_type_t shape);
npu_value_t npu_swap_axes(npu_script_t *s, npu_value_t x, int a, int b);
npu_value_t npu_slice(npu_script_t *s, npu_value_t x, int axis, int64_t start, int64_t count);
npu_value_t npu_insert_axis(npu_script_t *s, npu_value_t x, int axis); /* Of extent 1. */
/* Takes index 0 of the axis. */
npu_value_t npu_drop_axis(npu_script_t *s, npu_value_t x, int axis);
bool npu_is_row_major(npu_value_t x);

static inline bool npu_is_empty(npu_value_t x) { return ged_type_elements(&x->type) == 0; }

/* Whether a tensor of rank 4 lies with its second axis inside its third, as the heads of a token do
 * behind a projection. */
static inline bool npu_heads_lie_inside(const ged_tensor_t *x) {
  return x->type.dims[1] > 1 && x->type.dims[2] > 1 && x->strides[1] < x->strides[2];
}

static inline ged_type_t npu_retyped(ged_type_t type, ged_dtype_t dtype) {
  type.dtype = dtype;
  return type;
}

/* Copies: moves.c. */

/* Copies between two views of one type. They may have any element type and rank, and be empty. */
void npu_copy(npu_script_t *s, npu_value_t to, npu_value_t from);
/* A copy of x in a new temporary. */
npu_value_t npu_duplicate(npu_script_t *s, npu_value_t x);
/* These fill a new temporary with a real or an integer value. */
npu_value_t npu_full(npu_script_t *s, ged_type_t type, double value);
npu_value_t npu_full_whole(npu_script_t *s, ged_type_t type, int64_t value);

/* Reshapes x, which is copied unless it is row-major. Only the extents of `shape` count. */
npu_value_t npu_reshape(npu_script_t *s, npu_value_t x, ged_type_t shape);
#define NPU_RESHAPE(s, x, ...)                                                                     \
  npu_reshape(s, x, (ged_type_t){.rank = GED_COUNT(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

/* The same elements at strides that are not negative. */
npu_value_t npu_forwards(npu_script_t *s, npu_value_t x);

/* x with margins of `filling`, one per axis on each side. A negative margin crops. */
npu_value_t npu_frame(npu_script_t *s, npu_value_t x, const int64_t *before, const int64_t *after,
                      double filling);

/* The i64 vector 0, 1, ..., count - 1. */
npu_value_t npu_iota(npu_script_t *s, int64_t count);

/* Arithmetic, which broadcasts: elementwise.c. */

/* An elementwise core op. `b` is NULL if it takes one input. */
npu_value_t npu_apply(npu_script_t *s, ged_opcode_t op, npu_value_t a, npu_value_t b);
/* a != b, as bools. */
npu_value_t npu_differs(npu_script_t *s, npu_value_t a, npu_value_t b);
npu_value_t npu_where(npu_script_t *s, npu_value_t condition, npu_value_t a, npu_value_t b);
npu_value_t npu_plus(npu_script_t *s, npu_value_t x, int64_t term);
npu_value_t npu_times(npu_script_t *s, npu_value_t x, int64_t factor);
npu_value_t npu_cast(npu_script_t *s, npu_value_t x,
                     ged_dtype_t dtype); /* x, if it is of that type. */

/* ReduceSum, ReduceMean or ReduceMax, which keeps the reduced axes at extent 1: sums.c. */
npu_value_t npu_reduce(npu_script_t *s, ged_opcode_t op, npu_value_t x, ged_attr_t axes);

/* Dropout's bit mask: random.c. */

/* A bit for each of the `size` elements of each head that `places` lists, which is 0 with the
 * chance `ratio`. `count` is the number of heads on all ranks. */
npu_value_t npu_drop_mask(npu_script_t *s, npu_value_t key, int64_t stream, double ratio,
                          npu_value_t places, int64_t count, int64_t size);

/* Indices: indexing.c. */

/* The indices, brought within 0 to extent - 1. One that was not sets the script's error_flag. */
npu_value_t npu_confine(npu_script_t *s, npu_value_t indices, int64_t extent);

/* aclnn's Gather: along one axis, element by element. */
npu_value_t npu_pick(npu_script_t *s, npu_value_t x, int axis, npu_value_t indices);

/* aclnn's GatherV2: whole slices along one axis, by a vector. */
npu_value_t npu_take(npu_script_t *s, npu_value_t x, int axis, npu_value_t indices);
