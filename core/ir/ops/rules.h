/* The rules that the op records name. A shape rule may rely on arity, on the kinds of attributes
 * and on the first input's dtype family; results start as copies of the first input's type. */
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
ged_infer_fn ged_infer_reduce, ged_infer_along_axis, ged_infer_top_k, ged_infer_layer_norm;
ged_infer_fn ged_infer_matmul, ged_infer_mixed_matmul;
ged_flops_fn ged_flops_matmul;
ged_dim_t ged_workspace_top_k(const ged_call_t *call);

/* windows.c */
ged_infer_fn ged_infer_conv, ged_infer_conv_transpose, ged_infer_pool;
ged_flops_fn ged_flops_conv, ged_flops_conv_transpose, ged_flops_pool;

/* indexing.c */
ged_infer_fn ged_infer_concat, ged_infer_pad, ged_infer_gather, ged_infer_gather_elements;
ged_infer_fn ged_infer_gather_nd, ged_infer_scatter_elements, ged_infer_scatter_nd;
ged_infer_fn ged_infer_extents, ged_infer_iota;

/* training.c */
ged_infer_fn ged_infer_covariance, ged_infer_cross_entropy, ged_infer_random, ged_infer_random_part;
ged_infer_fn ged_infer_softmax_gradient, ged_infer_filter_gradient, ged_infer_pool_gradient;
ged_flops_fn ged_flops_filter_gradient, ged_flops_pool_gradient;
ged_dim_t ged_workspace_covariance(const ged_call_t *call);

/* collectives.c */
ged_infer_fn ged_infer_rank, ged_infer_all_gather, ged_infer_halo;
ged_infer_fn ged_infer_reduce_scatter, ged_infer_send_receive;

/* cuts.c */
extern const ged_cut_rule_t ged_cut_elementwise, ged_cut_additive, ged_cut_product,
    ged_cut_quotient;
extern const ged_cut_rule_t ged_cut_expand, ged_cut_reshape, ged_cut_transpose, ged_cut_slice;
extern const ged_cut_rule_t ged_cut_sum, ged_cut_mean, ged_cut_reduction, ged_cut_covariance;
extern const ged_cut_rule_t ged_cut_lines, ged_cut_rows, ged_cut_matmul, ged_cut_window,
    ged_cut_pad;
extern const ged_cut_rule_t ged_cut_gather, ged_cut_elements, ged_cut_tuples, ged_cut_random;

/* Checks that rules share. `problem` continues a sentence whose subject is the inputs' types. */
ged_status_t ged_refuse_inputs(const ged_call_t *call, const char *problem);
ged_status_t ged_need_axis(const ged_type_t *type, int64_t axis);
ged_status_t ged_need_same_dtype(const ged_call_t *call, size_t a, size_t b);
ged_status_t ged_need_count(const ged_call_t *call, int attr, int count);
ged_status_t ged_need_range(const ged_call_t *call, int attr, int64_t least, int64_t most);

/* These are false where no run could pass, and leave the rest to each run. */
bool ged_need_equal(const ged_call_t *call, ged_dim_t a, ged_dim_t b);
bool ged_need_at_most(const ged_call_t *call, ged_dim_t a, ged_dim_t b, const char *reason);
bool ged_need_type(const ged_call_t *call, const ged_type_t *a, const ged_type_t *b);

/* Each value of an attribute is an extent, which may be symbolic. */
ged_status_t ged_need_extents(const ged_call_t *call, int attr);

/* Gives `result` the shape that an attribute lists. */
ged_status_t ged_take_shape(const ged_call_t *call, int attr, ged_type_t *result);
