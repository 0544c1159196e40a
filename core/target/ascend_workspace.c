/* The memory that a plan sets aside for a kernel's masks, statistics, random numbers and sorted
 * rows on Ascend.
 *
 * These are as large as the operands or larger, so the plan must count them. Each figure is the sum
 * of the large temporaries of a recipe in runtime/ascend/ops/. If it were too small, the back end
 * would take scratch memory instead. */
#include "core/ir/composites/composites.h"
#include "core/ir/composites/grouped.h"
#include "core/target/ascend_ops.h"

enum { BATCH, HEADS, TOKENS };
enum { PADDING_BYTES = 4096 }; /* For the alignment of all the temporaries, and the tiny ones. */

#define PRODUCT(...)                                                                               \
  ged_dim_product(call->dims, (ged_dim_t[]){__VA_ARGS__}, GED_COUNT(((ged_dim_t[]){__VA_ARGS__})))

static ged_dim_t add(const ged_call_t *call, ged_dim_t a, ged_dim_t b) {
  return ged_dim_add(call->dims, a, b);
}

/* The larger of `batch` and that of an operand, which may be absent or a scalar. */
static ged_dim_t widen_batch(const ged_call_t *call, ged_dim_t batch, size_t input) {
  const ged_type_t *type = call->inputs[input];
  return type->rank > 1 && type->dims[BATCH] != 1 ? type->dims[BATCH] : batch;
}

/* Each comparison, and each join of two, writes a byte for each query and key. */
static ged_dim_t mask_bytes(const ged_call_t *call, ged_dim_t plane) {
  const ged_type_t *q = call->inputs[GED_ATTENTION_Q], *mask = call->inputs[GED_ATTENTION_MASK];
  int bounds =
      (*call->attrs[GED_ATTENTION_LEFT].ints >= 0) + (*call->attrs[GED_ATTENTION_RIGHT].ints >= 0);
  ged_dim_t batch = widen_batch(call, 1, GED_ATTENTION_OFFSET);
  ged_dim_t planes = PRODUCT(bounds == 2 ? 3 : bounds, batch);
  if (ged_ascend_has_plain_window(call))
    return PRODUCT(
        planes, ged_dim_min(call->dims, plane, (int64_t)GED_ACLNN_TRIANGLE * GED_ACLNN_TRIANGLE));
  if (!ged_is_absent(call->inputs[GED_ATTENTION_KEY_SEGMENTS])) {
    batch = widen_batch(call, widen_batch(call, batch, GED_ATTENTION_QUERY_SEGMENTS),
                        GED_ATTENTION_KEY_SEGMENTS);
    planes = add(call, planes, PRODUCT(bounds ? 2 : 1, batch));
  }
  if (!ged_is_absent(mask))
    planes = add(call, planes,
                 mask->dims[HEADS] == 1 ? widen_batch(call, batch, GED_ATTENTION_MASK)
                                        : PRODUCT(q->dims[BATCH], q->dims[HEADS]));
  return PRODUCT(planes, plane);
}

static ged_dim_t attention_bytes(const ged_call_t *call) {
  enum { ROW_BYTES = 2 * 32 + 16 }; /* Two statistics, and what leads from them to the log-sum. */
  const ged_type_t *q = call->inputs[GED_ATTENTION_Q];
  ged_dim_t heads = PRODUCT(q->dims[BATCH], q->dims[HEADS]);
  ged_dim_t plane = PRODUCT(q->dims[TOKENS], call->inputs[GED_ATTENTION_K]->dims[TOKENS]);
  ged_dim_t bytes = add(call, mask_bytes(call, plane), PRODUCT(heads, q->dims[TOKENS], ROW_BYTES));
  if (!(call->attrs[GED_ATTENTION_RATIO].real > 0)) return bytes;
  ged_dim_t all = *call->attrs[GED_ATTENTION_PLACE_COUNT].ints;
  ged_dim_t drawn = all == heads ? heads : add(call, all, heads);
  return add(call, bytes, ged_dim_div(call->dims, PRODUCT(drawn, plane), 8));
}

/* For each level, the numbers that it takes from, and the indices of those that it takes. */
static ged_dim_t random_part_bytes(const ged_call_t *call) {
  const ged_attr_t *shape = &call->attrs[GED_RANDOM_SHAPE];
  ged_dim_t count = ged_dim_product(call->dims, shape->ints, shape->count), bytes = 0;
  for (int level = call->attrs[GED_RANDOM_RUN].count; level-- > 0;) {
    ged_dim_t run = call->attrs[GED_RANDOM_RUN].ints[level];
    ged_dim_t runs =
        run == count ? 1 : ged_dim_div(call->dims, count, ged_dim_max(call->dims, run, 1));
    count = PRODUCT(runs, call->attrs[GED_RANDOM_PERIOD].ints[level]);
    bytes = add(call, bytes,
                add(call, PRODUCT(count, sizeof(float)), PRODUCT(run, 3 * sizeof(int64_t))));
  }
  return bytes;
}

/* For each row: its sorted operands and result, a comparison with each group, and its keys and
 * places. The result has one row more. */
static ged_dim_t grouped_bytes(const ged_call_t *call) {
  enum { INDEX_BYTES = 48 };
  const ged_type_t *x = call->inputs[GED_GROUPED_X], *other = call->inputs[GED_GROUPED_W];
  ged_dim_t groups = call->op == GED_OP_GROUPED_MATMUL ? other->dims[0] : *call->attrs->ints;
  ged_dim_t widths = add(call, x->dims[1], other->dims[other->rank - 1]);
  ged_dim_t row =
      add(call, PRODUCT(widths, (ged_dim_t)ged_dtype_size(x->dtype)), groups + INDEX_BYTES);
  return add(call, PRODUCT(add(call, x->dims[0], 1), row), PRODUCT(groups, sizeof(int64_t)));
}

ged_dim_t ged_ascend_workspace(const ged_call_t *call) {
  if (call->op == GED_OP_GROUPED_MATMUL || call->op == GED_OP_GROUPED_MATMUL_GRADIENT)
    return add(call, grouped_bytes(call), PADDING_BYTES);
  if (call->op == GED_OP_RANDOM_PART) return add(call, random_part_bytes(call), PADDING_BYTES);
  if (call->op != GED_OP_ATTENTION && call->op != GED_OP_ATTENTION_GRADIENT) return 0;
  return add(call, attention_bytes(call), PADDING_BYTES);
}
