/* The grouped products of a mixture of experts, as aclnn's GroupedMatmulV4.
 *
 * That operator takes the rows of each group together, and reads where each group ends from device
 * memory. So the rows are sorted by group on the device, and no shape depends on the routing. Rows
 * of no group come last, where the operator neither reads nor writes. Sorts take f32 keys, for
 * which they run on the vector units; core/target/ascend_ops.c keeps the numbers exact in that. */
#include "core/ir/composites/grouped.h"
#include "runtime/ascend/ops/emit.h"

/* The axis of C[m, n] = A[m, k] B[k, n] that the groups divide. */
enum { ALONG_M = 0, ALONG_K = 2 };

typedef struct {
  npu_value_t keys;  /* By row: its group, or no less than the number of groups. */
  npu_value_t order; /* The rows, sorted by their keys. */
  npu_value_t ends;  /* By group: the position in `order` after its last row. */
} routing_t;

static npu_value_t sort_order(npu_script_t *s, npu_value_t keys) {
  npu_value_t order = npu_new(s, npu_retyped(keys->type, GED_I64));
  NPU_CALL(s, Sort, IN(keys), NUMBER(true), NUMBER(0), NUMBER(false), OUT(npu_new(s, keys->type)),
           OUT(order));
  return order;
}

static routing_t route(npu_script_t *s, npu_value_t group, int64_t groups) {
  npu_value_t number = npu_cast(s, group, GED_F32);
  npu_value_t negative = npu_apply(s, GED_OP_LESS, number, npu_constant(s, GED_F32, 0));
  npu_value_t keys = npu_where(s, negative, npu_constant(s, GED_F32, (double)groups), number);
  float *numbers = GED_NEW(s->arena, float, groups);
  for (int64_t i = 0; i < groups; i++) numbers[i] = (float)i;
  npu_value_t column = npu_table(s, (ged_type_t){GED_F32, 2, {groups, 1}}, numbers);
  npu_value_t up_to = npu_apply(s, GED_OP_LESS_EQUAL, keys, column);
  npu_value_t ends = npu_new(s, (ged_type_t){GED_I64, 1, {groups}});
  NPU_CALL(s, ReduceSum, IN(up_to), LIST((int64_t[]){1}, 1), NUMBER(false),
           NUMBER(npu_dtype(GED_I64)), OUT(ends));
  return (routing_t){keys, sort_order(s, keys), ends};
}

/* The sorted products are followed by a row of zeros, which the rows of no group take. */
void npu_grouped_matmul(npu_script_t *s, const ged_operation_t *operation, const npu_value_t *in,
                        npu_value_t *out) {
  ged_type_t type = operation->type;
  int64_t rows = type.dims[0]++, groups = in[GED_GROUPED_W]->type.dims[0];
  routing_t r = route(s, in[GED_GROUPED_GROUP], groups);
  npu_value_t is_grouped =
      npu_apply(s, GED_OP_LESS, r.keys, npu_constant(s, GED_F32, (double)groups));
  npu_value_t places = sort_order(s, npu_cast(s, r.order, GED_F32));
  places = npu_where(s, is_grouped, places, npu_whole(s, rows));

  npu_value_t x = npu_take(s, in[GED_GROUPED_X], 0, r.order), y = npu_new(s, type);
  NPU_CALL(s, GroupedMatmulV4, LISTED_IN(x), LISTED_IN(in[GED_GROUPED_W]), IN(r.ends),
           NUMBER(ALONG_M), LISTED_OUT(npu_slice(s, y, 0, 0, rows)));
  NPU_CALL(s, InplaceFillScalar, OUT(npu_slice(s, y, 0, rows, 1)), REAL_SCALAR(0));
  *out = npu_take(s, y, 0, places);
}

/* The operator writes zeros for a group without rows. */
void npu_grouped_matmul_gradient(npu_script_t *s, const ged_operation_t *operation,
                                 const npu_value_t *in, npu_value_t *out) {
  routing_t r = route(s, in[GED_GROUPED_GROUP], operation->type.dims[0]);
  npu_value_t x = npu_take(s, in[GED_GROUPED_X], 0, r.order);
  npu_value_t dy = npu_take(s, in[GED_GROUPED_DY], 0, r.order);
  *out = npu_new(s, operation->type);
  NPU_CALL(s, GroupedMatmulV4, LISTED_IN(npu_swap_axes(s, x, 0, 1)), LISTED_IN(dy), IN(r.ends),
           NUMBER(ALONG_K), LISTED_OUT(*out));
}
