/* Matrix products. */
#include <oneapi/dnnl/dnnl.h>
#include <string.h>

#include "tests/cann/ops/family.h"

enum { CUBE_KEEPS, CUBE_MAY_DROP, CUBE_FLOAT16, CUBE_HF32 };

float *cann_load_for_cube(const call_t *call, const view_t *view) {
  size_t count = cann_elements(view);
  float *values = cann_load(view, F32);
  for (size_t i = 0; i < count && call->cube != CUBE_KEEPS; i++) {
    uint32_t bits;
    if (call->cube == CUBE_FLOAT16) {
      uint16_t half;
      cann_convert(&half, F16, &values[i], F32, 1);
      cann_convert(&values[i], F32, &half, F16, 1);
    } else if (isfinite(values[i])) {
      memcpy(&bits, &values[i], sizeof bits);
      bits &= ~0xFFFU;
      memcpy(&values[i], &bits, sizeof bits);
    }
  }
  return values;
}

void cann_multiply(char a_flag, char b_flag, size_t m, size_t n, size_t k, const float *a,
                   const float *b, float beta, float *c) {
  if (!k && !beta) memset(c, 0, m * n * sizeof *c);
  if (!m || !n || !k) return;
  if (dnnl_sgemm(a_flag, b_flag, m, n, k, 1, a, a_flag == 'T' ? m : k, b, b_flag == 'T' ? k : n,
                 beta, c, n) != dnnl_success)
    abort();
}

/* Both factors as stacks of matrices. */
typedef struct {
  view_t a, b, batch, result;
  int64_t m, n, k;
} product_t;

static const char *describe(const call_t *call, product_t *p) {
  *p = (product_t){call->in[call->in_count - 2], call->in[call->in_count - 1]};
  bool has_rows = p->a.rank > 1, has_columns = p->b.rank > 1;
  if (!has_rows) p->a = cann_broadcast(&p->a, &(view_t){.rank = 2, .dims = {1, p->a.dims[0]}});
  if (!has_columns) p->b.dims[p->b.rank++] = 1;
  p->m = p->a.dims[p->a.rank - 2];
  p->k = p->a.dims[p->a.rank - 1];
  p->n = p->b.dims[p->b.rank - 1];
  NEED(p->k == p->b.dims[p->b.rank - 2], "the inner sizes differ");
  view_t a = p->a, b = p->b;
  a.rank -= 2;
  b.rank -= 2;
  NEED(cann_broadcast_dims(&p->batch, &a) && cann_broadcast_dims(&p->batch, &b),
       "the batches do not broadcast");
  p->result = p->batch;
  if (has_rows) p->result.dims[p->result.rank++] = p->m;
  if (has_columns) p->result.dims[p->result.rank++] = p->n;
  return NULL;
}

static const char *check_product(const call_t *call) {
  const view_t *y = &call->out[0];
  int needed = call->op == OP_Matmul ? 0 : call->op == OP_Mm || call->op == OP_Addmm ? 2 : 3;
  NEED(is_network_float(y->type), "it takes float32, float16 or bf16");
  for (int i = 0; i < call->in_count; i++) {
    const view_t *x = &call->in[i];
    NEED(is_network_float(x->type), "it takes float32, float16 or bf16");
    NEED((x->type == BF16) == (y->type == BF16), "bf16 mixes with no other type");
    if (i < call->in_count - 2) continue;
    NEED(needed ? x->rank == needed : x->rank >= 1 && x->rank <= 6, "a factor has the wrong rank");
  }
  product_t p;
  CHECK(describe(call, &p));
  NEED_OUTPUT(cann_same_dims(y, &p.result));
  if (call->in_count == 3)
    NEED(cann_broadcast_dims(&p.result, &call->in[0]) && cann_same_dims(y, &p.result),
         "the bias does not broadcast to the output");
  return NULL;
}

/* The matrix of `factor` for one member of the batch, and whether it came transposed. */
static float *load_matrix(const call_t *call, const view_t *factor, const view_t *batch,
                          size_t member, char *flag) {
  int last = factor->rank - 1;
  bool transposed = factor->strides[last - 1] == 1;
  view_t matrix = *factor;
  for (int i = last - 2, j = batch->rank - 1; i >= 0; i--, member /= batch->dims[j--])
    if (factor->dims[i] != 1) matrix.offset += member % batch->dims[j] * factor->strides[i];
  matrix.rank = 2;
  for (int i = 0; i < 2; i++) {
    matrix.dims[i ^ transposed] = factor->dims[last - 1 + i];
    matrix.strides[i ^ transposed] = factor->strides[last - 1 + i];
  }
  *flag = transposed ? 'T' : 'N';
  return cann_load_for_cube(call, &matrix);
}

static void add_bias(const call_t *call, float *y) {
  view_t wide = cann_broadcast(&call->in[0], &call->out[0]);
  float *bias = cann_load(&wide, F32);
  double beta = call->scalars[0].real, alpha = call->scalars[1].real;
  for (size_t i = cann_elements(&wide); i--;)
    y[i] = (float)(alpha * y[i] + (beta ? beta * bias[i] : 0));
  free(bias);
}

static const char *run_product(const call_t *call) {
  product_t p;
  describe(call, &p);
  float *y = cann_alloc(cann_elements(&p.result), sizeof *y);
  for (size_t member = 0; member < cann_elements(&p.batch); member++) {
    char a_flag, b_flag;
    float *a = load_matrix(call, &p.a, &p.batch, member, &a_flag);
    float *b = load_matrix(call, &p.b, &p.batch, member, &b_flag);
    cann_multiply(a_flag, b_flag, p.m, p.n, p.k, a, b, 0, y + member * p.m * p.n);
    free(a);
    free(b);
  }
  if (call->in_count == 3) add_bias(call, y);
  cann_store(&call->out[0], F32, y);
  return NULL;
}

const family_t cann_product = {check_product, run_product};
