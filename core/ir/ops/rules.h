/* The functions that the table of ops (core/ir/op.h) points to, and the checks that they share.
 * Only core/ir includes it. A new op's rules go into the file of its family, and are declared here.
 *
 * A *shape rule* (infer) checks a *call*, an op with its attributes and its inputs' types, and
 * gives its results' types. ged_op_infer has by then checked the number of inputs, the kinds of
 * attributes and the first input's family of types, and has set each result to the first input's
 * type. A *view rule* gives the layout at which a result shares its input's memory, or false if
 * there is none. A *flops rule* counts arithmetic for the cost model. op.h describes sharding rules
 * and decompositions. */
#pragma once
#include "core/ir/op.h"

typedef ged_status_t ged_infer_fn(const ged_call_t *call, ged_type_t *results);
typedef bool ged_view_fn(const ged_call_t *call, const ged_type_t *result,
                         const ged_layout_t *input, ged_layout_t *out);
typedef double ged_flops_fn(const ged_call_t *call, const ged_type_t *result);

/* views.c */
ged_infer_fn ged_infer_reshape, ged_infer_transpose, ged_infer_slice, ged_infer_expand;
ged_view_fn ged_view_reshape, ged_view_transpose, ged_view_slice, ged_view_expand;

/* arithmetic.c */
ged_infer_fn ged_infer_elementwise, ged_infer_cast, ged_infer_select;
ged_infer_fn ged_infer_reduce, ged_infer_along_axis, ged_infer_top_k;
ged_infer_fn ged_infer_matmul, ged_infer_mixed_matmul, ged_infer_rounded_matmul;
ged_infer_fn ged_infer_mixed_reduce, ged_infer_mixed_covariance;
ged_flops_fn ged_flops_matmul;
ged_dim_t ged_workspace_top_k(const ged_call_t *call);

/* windows.c */
ged_infer_fn ged_infer_conv, ged_infer_conv_transpose, ged_infer_pool;
ged_flops_fn ged_flops_conv, ged_flops_conv_transpose, ged_flops_pool;

/* indexing.c */
ged_infer_fn ged_infer_concat, ged_infer_pad, ged_infer_gather, ged_infer_gather_elements;
ged_infer_fn ged_infer_gather_nd, ged_infer_scatter_elements, ged_infer_scatter_nd;
ged_flops_fn ged_flops_scatter_nd;
ged_infer_fn ged_infer_extents, ged_infer_iota;

/* training.c */
ged_infer_fn ged_infer_covariance, ged_infer_cross_entropy, ged_infer_random, ged_infer_random_part;
ged_infer_fn ged_infer_softmax_gradient, ged_infer_filter_gradient, ged_infer_pool_gradient;
ged_flops_fn ged_flops_filter_gradient, ged_flops_pool_gradient;
ged_dim_t ged_workspace_covariance(const ged_call_t *call);

/* collectives.c */
ged_infer_fn ged_infer_rank, ged_infer_all_gather, ged_infer_halo;
ged_infer_fn ged_infer_reduce_scatter, ged_infer_all_to_all, ged_infer_send_receive;

/* ../composites/ */
ged_infer_fn ged_infer_layer_norm, ged_infer_layer_norm_gradient, ged_infer_rms_norm,
    ged_infer_batch_norm, ged_infer_batch_norm_training, ged_infer_batch_norm_gradient,
    ged_infer_batch_norm_input_gradient, ged_infer_relu_gradient, ged_infer_attention,
    ged_infer_attention_gradient, ged_infer_sgd, ged_infer_adam;
ged_decompose_fn ged_decompose_layer_norm, ged_decompose_layer_norm_gradient,
    ged_decompose_rms_norm, ged_decompose_batch_norm, ged_decompose_batch_norm_training,
    ged_decompose_batch_norm_gradient, ged_decompose_batch_norm_input_gradient,
    ged_decompose_relu_gradient, ged_decompose_attention, ged_decompose_attention_gradient,
    ged_decompose_sgd, ged_decompose_adam;
ged_infer_fn ged_infer_rms_norm_gradient, ged_infer_rotary;
ged_decompose_fn ged_decompose_rms_norm_gradient, ged_decompose_rotary,
    ged_decompose_rotary_gradient, ged_decompose_silu, ged_decompose_silu_gradient,
    ged_decompose_gelu_gradient, ged_decompose_gelu_tanh_gradient;
ged_flops_fn ged_flops_attention;

/* ../composites/grouped.c */
ged_infer_fn ged_infer_grouped_matmul, ged_infer_grouped_matmul_gradient;
ged_decompose_fn ged_decompose_grouped_matmul, ged_decompose_grouped_matmul_gradient;
ged_flops_fn ged_flops_grouped_matmul;

/* sharding_rules.c */
extern const ged_sharding_rule_t ged_sharding_grouped, ged_sharding_all_gather,
    ged_sharding_exchange;
extern const ged_sharding_rule_t ged_sharding_elementwise, ged_sharding_additive,
    ged_sharding_product, ged_sharding_quotient;
extern const ged_sharding_rule_t ged_sharding_expand, ged_sharding_reshape, ged_sharding_transpose,
    ged_sharding_slice;
extern const ged_sharding_rule_t ged_sharding_sum, ged_sharding_mean, ged_sharding_reduction,
    ged_sharding_covariance;
extern const ged_sharding_rule_t ged_sharding_lines, ged_sharding_loss, ged_sharding_matmul,
    ged_sharding_window, ged_sharding_pad;
extern const ged_sharding_rule_t ged_sharding_gather, ged_sharding_picks, ged_sharding_elements,
    ged_sharding_tuples, ged_sharding_random, ged_sharding_rotary;
extern const ged_sharding_rule_t ged_sharding_row_norm, ged_sharding_row_norm_gradient,
    ged_sharding_batch_norm, ged_sharding_channels, ged_sharding_heads, ged_sharding_update;

/* The error "<the inputs' types>: <problem>". */
ged_status_t ged_refuse_inputs(const ged_call_t *call, const char *problem);
/* Checks that rules share. In order: the type has that axis; inputs `a` and `b` have one element
 * type; attribute `attr` has `count` values; each of its values is from `least` to `most`. */
ged_status_t ged_need_axis(const ged_type_t *type, int64_t axis);
ged_status_t ged_need_same_dtype(const ged_call_t *call, size_t a, size_t b);
ged_status_t ged_need_count(const ged_call_t *call, int attr, int count);
ged_status_t ged_need_range(const ged_call_t *call, int attr, int64_t least, int64_t most);

/* These demand a relation between dimensions or types. They return false if it holds in no run. One
 * that depends on symbols becomes a requirement (core/ir/dim.h), which each run checks. */
bool ged_need_equal(const ged_call_t *call, ged_dim_t a, ged_dim_t b);
bool ged_need_at_most(const ged_call_t *call, ged_dim_t a, ged_dim_t b, const char *reason);
bool ged_need_type(const ged_call_t *call, const ged_type_t *a, const ged_type_t *b);

/* Checks that each value of an attribute is an extent, which may be symbolic. */
ged_status_t ged_need_extents(const ged_call_t *call, int attr);

/* Gives `result` the shape that an attribute lists. */
ged_status_t ged_take_shape(const ged_call_t *call, int attr, ged_type_t *result);
