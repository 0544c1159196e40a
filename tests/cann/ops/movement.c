/* Operators that move, convert or pick elements. */
#include <string.h>

#include "tests/cann/ops/family.h"

static const char *copy(const view_t *to, const view_t *from) {
  cann_store(to, to->type, cann_load(from, to->type));
  return NULL;
}

static const char *check_result(const view_t *out, const view_t *result) {
  NEED(out->type == result->type, "the output's type differs from the input's");
  NEED_OUTPUT(cann_same_dims(out, result));
  return NULL;
}

static const char *check_copy(const call_t *call) {
  const view_t *x = &call->in[0], *y = &call->out[0];
  view_t shape = *y;
  NEED_OUTPUT(cann_broadcast_dims(&shape, x) && cann_same_dims(&shape, y));
  if (call->op == OP_Cast) {
    NEED(call->n[0] == y->type, "dtype differs from the output's type");
    NEED_OUTPUT(cann_same_dims(x, y));
  } else if (call->op == OP_Expand) {
    NEED(x->type == y->type, "the output's type differs from the input's");
    NEED_OUTPUT(cann_has_dims(y, call->ints[0].count, call->ints[0].at));
  }
  return NULL;
}

/* Beyond the range that is documented as exact, it saturates. */
static const char *cast_i32_to_i8(const call_t *call) {
  int32_t *values = cann_load(&call->in[0], I32);
  for (size_t i = cann_elements(&call->in[0]); i--;)
    if (values[i] <= -2048 || values[i] >= 1920) values[i] = values[i] < 0 ? INT8_MIN : INT8_MAX;
  cann_store(&call->out[0], I32, values);
  return NULL;
}

static const char *run_copy(const call_t *call) {
  if (call->op == OP_Cast && call->in[0].type == I32 && call->out[0].type == I8)
    return cast_i32_to_i8(call);
  view_t wide = cann_broadcast(&call->in[0], &call->out[0]);
  return copy(&call->out[0], &wide);
}

const family_t cann_copy = {check_copy, run_copy};

static const char *check_fill(const call_t *call) {
  NEED(cann_is_float(call->out[0].type) || isfinite(call->scalars[0].real),
       "the value does not fit the type");
  return NULL;
}

static const char *run_fill(const call_t *call) {
  const view_t *y = &call->out[0];
  const number_t *value = &call->scalars[0];
  bool real = cann_is_float(value->type);
  size_t count = cann_elements(y), item = cann_item_size(y->type);
  char *values = cann_alloc(count, item);
  cann_convert(values, y->type, real ? (const void *)&value->real : &value->integer,
               real ? F64 : I64, 1);
  for (size_t i = 1; i < count; i++) memcpy(values + i * item, values, item);
  cann_store(y, y->type, values);
  return NULL;
}

const family_t cann_fill = {check_fill, run_fill};

static view_t permuted(const call_t *call) {
  view_t x = call->in[0];
  for (int i = 0; i < x.rank; i++) {
    int axis = axis_of(&x, call->ints[0].at[i]);
    x.dims[i] = call->in[0].dims[axis];
    x.strides[i] = call->in[0].strides[axis];
  }
  return x;
}

static const char *check_permute(const call_t *call) {
  unsigned seen = 0;
  for (int i = 0; i < call->ints[0].count; i++)
    seen |= 1U << (axis_of(&call->in[0], call->ints[0].at[i]) + 1);
  NEED(call->ints[0].count == call->in[0].rank && seen == (2U << call->in[0].rank) - 2,
       "dims is no permutation");
  view_t result = permuted(call);
  return check_result(&call->out[0], &result);
}

static const char *run_permute(const call_t *call) {
  view_t result = permuted(call);
  return copy(&call->out[0], &result);
}

const family_t cann_permute = {check_permute, run_permute};

static int64_t clamp_index(int64_t index, int64_t size) {
  if (index < 0) index += size;
  return index < 0 ? 0 : index > size ? size : index;
}

static view_t sliced(const call_t *call) {
  view_t x = call->in[0];
  int axis = axis_of(&x, call->n[0]);
  int64_t start = clamp_index(call->n[1], x.dims[axis]),
          end = clamp_index(call->n[2], x.dims[axis]);
  x.offset += start * x.strides[axis];
  x.dims[axis] = end > start ? (end - start - 1) / call->n[3] + 1 : 0;
  if (x.dims[axis] > 1) x.strides[axis] *= call->n[3];
  return x;
}

static const char *check_slice(const call_t *call) {
  NEED(call->in[0].rank && axis_of(&call->in[0], call->n[0]) >= 0, "dim is out of range");
  NEED(call->n[3] > 0, "the step must be positive");
  view_t result = sliced(call);
  return check_result(&call->out[0], &result);
}

static const char *run_slice(const call_t *call) {
  view_t result = sliced(call);
  return copy(&call->out[0], &result);
}

const family_t cann_slice = {check_slice, run_slice};

static const char *check_cat(const call_t *call) {
  view_t part = call->out[0];
  int axis = axis_of(&part, call->n[0]);
  NEED(call->in_count && part.rank && axis >= 0, "the list is empty, or dim is out of range");
  int64_t total = 0;
  for (int i = 0; i < call->in_count; i++) {
    total += part.dims[axis] = call->in[i].dims[axis];
    CHECK(check_result(&part, &call->in[i]));
  }
  NEED_OUTPUT(total == call->out[0].dims[axis]);
  return NULL;
}

static const char *run_cat(const call_t *call) {
  view_t part = call->out[0];
  int axis = axis_of(&part, call->n[0]);
  for (int i = 0; i < call->in_count; i++) {
    part.dims[axis] = call->in[i].dims[axis];
    copy(&part, &call->in[i]);
    part.offset += part.dims[axis] * part.strides[axis];
  }
  return NULL;
}

const family_t cann_cat = {check_cat, run_cat};

static const char *check_index_type(const view_t *index) {
  NEED(index->type == I32 || index->type == I64, "indices are int32 or int64");
  return NULL;
}

/* NULL if one is out of range. */
static int64_t *load_indices(const view_t *index, int64_t limit) {
  int64_t *indices = cann_load(index, I64);
  for (size_t i = cann_elements(index); i--;) {
    if (indices[i] >= 0 && indices[i] < limit) continue;
    free(indices);
    return NULL;
  }
  return indices;
}

static const char *check_gather(const call_t *call) {
  const view_t *x = &call->in[0], *index = &call->in[1];
  int axis = axis_of(x, call->n[0]);
  CHECK(check_index_type(index));
  NEED(x->rank && axis >= 0, "dim is out of range");
  NEED(call->op != OP_Embedding || x->rank == 2, "the table is a matrix");
  view_t result = *index;
  result.type = x->type;
  if (call->op == OP_Gather) {
    NEED(index->rank == x->rank, "the indices must have the input's rank");
    for (int i = 0; i < x->rank; i++)
      NEED(i == axis || index->dims[i] <= x->dims[i], "the indices are larger than the input");
    return check_result(&call->out[0], &result);
  }
  result.rank = x->rank - 1 + index->rank;
  NEED_OUTPUT(result.rank <= MAX_RANK);
  for (int i = 0; i < result.rank; i++)
    result.dims[i] = i < axis                 ? x->dims[i]
                     : i < axis + index->rank ? index->dims[i - axis]
                                              : x->dims[i - index->rank + 1];
  return check_result(&call->out[0], &result);
}

/* Reads the input in place, since it may be a large table. */
static const char *run_gather(const call_t *call) {
  const view_t *x = &call->in[0], *index = &call->in[1], *y = &call->out[0];
  int axis = axis_of(x, call->n[0]);
  int64_t *indices = load_indices(index, x->dims[axis]);
  NEED(indices, "an index is out of range");
  bool each = call->op == OP_Gather;
  size_t item = cann_item_size(x->type), count = cann_elements(y), picks = cann_elements(index);
  const char *source = cann_bytes_at(x->data);
  char *values = cann_alloc(count, item);
  for (size_t i = 0; i < count; i++) {
    size_t at = x->offset, rest = i;
    for (int d = x->rank; d--;) {
      size_t size = each ? (size_t)index->dims[d] : d == axis ? picks : (size_t)x->dims[d];
      at += (d == axis ? (size_t)indices[each ? i : rest % size] : rest % size) * x->strides[d];
      rest /= size;
    }
    memcpy(values + i * item, source + at * item, item);
  }
  free(indices);
  cann_store(y, y->type, values);
  return NULL;
}

const family_t cann_gather = {check_gather, run_gather};

static const char *check_embedding_backward(const call_t *call) {
  const view_t *dy = &call->in[0], *index = &call->in[1];
  CHECK(check_index_type(index));
  NEED(is_network_float(dy->type), "it takes float32, float16 or bf16");
  NEED(dy->rank && cann_extent(dy, 0, dy->rank - 1) == cann_elements(index),
       "the gradient has not one row for each index");
  view_t result = {.type = dy->type, .rank = 2, .dims = {call->n[0], dy->dims[dy->rank - 1]}};
  return check_result(&call->out[0], &result);
}

static const char *run_embedding_backward(const call_t *call) {
  size_t rows = call->n[0], width = call->out[0].dims[1], count = cann_elements(&call->in[1]);
  int64_t *indices = load_indices(&call->in[1], call->n[0]);
  NEED(indices, "an index is out of range");
  double *dy = cann_load(&call->in[0], F64), *table = cann_alloc(rows * width, sizeof *table);
  double *uses = cann_alloc(rows, sizeof *uses);
  for (size_t i = 0; i < count; i++) uses[indices[i]]++;
  for (size_t i = 0; i < count; i++)
    for (size_t j = 0; j < width && indices[i] != call->n[1]; j++)
      table[indices[i] * width + j] += dy[i * width + j] / (call->n[2] ? uses[indices[i]] : 1);
  free(uses);
  free(dy);
  free(indices);
  cann_store(&call->out[0], F64, table);
  return NULL;
}

const family_t cann_embedding_backward = {check_embedding_backward, run_embedding_backward};
