/* The grouped product, of single tensors and without bias or quantisation. */
#include <string.h>

#include "tests/cann/ops/family.h"

enum { X, WEIGHT, GROUP_LIST, INPUTS };
enum { SPLIT_ITEM, GROUP_TYPE, LIST_TYPE, ACTIVATION };
enum { ALONG_M = 0, ALONG_K = 2 };
enum { ENDS, SIZES };
enum { MAX_GROUPS = 1024, MAX_INNER = 65535 };

/* As the library decides it: from the strides, even of axes of extent 1. */
static bool is_transposed(const view_t *x) {
  const int64_t *dims = x->dims + x->rank - 2, *strides = x->strides + x->rank - 2;
  return strides[0] == 1 && strides[1] == dims[0] &&
         (x->rank == 2 || x->strides[0] == dims[0] * dims[1]);
}

static int64_t inner_extent(const view_t *x) { return x->dims[x->rank - 1 - is_transposed(x)]; }

static const char *check_grouped(const call_t *call) {
  NEED(call->in_count == INPUTS, "the double takes lists of one tensor");
  const view_t *x = &call->in[X], *w = &call->in[WEIGHT], *list = &call->in[GROUP_LIST];
  const view_t *y = &call->out[0];
  NEED(is_network_float(x->type) && w->type == x->type && y->type == x->type,
       "x, weight and out are all float32, float16 or bf16");
  NEED(call->n[SPLIT_ITEM] == 2 || call->n[SPLIT_ITEM] == 3,
       "a single output has splitItem 2 or 3");
  NEED(call->n[GROUP_TYPE] == ALONG_M || call->n[GROUP_TYPE] == ALONG_K, "groupType is 0 or 2");
  NEED(call->n[LIST_TYPE] == ENDS || call->n[LIST_TYPE] == SIZES, "groupListType is 0 or 1");
  NEED(call->n[ACTIVATION] == 0, "only quantised products have an activation");
  int64_t groups = list->dims[0];
  NEED(list->type == I64 && list->rank == 1 && groups >= 1 && groups <= MAX_GROUPS,
       "groupList is an int64 vector of 1 to 1024 entries");
  bool along_k = call->n[GROUP_TYPE] == ALONG_K;
  NEED(x->rank == 2 && w->rank == (along_k ? 2 : 3), "a factor has the wrong rank");
  NEED(is_transposed(x) == along_k, "x is transposed if, and only if, groupType is 2");
  NEED(!along_k || !is_transposed(w), "with groupType 2, weight cannot be transposed");
  NEED(inner_extent(x) <= MAX_INNER && inner_extent(w) <= MAX_INNER,
       "the last axis in memory is below 65536");
  NEED(x->dims[1] == w->dims[w->rank - 2], "the inner sizes differ");
  NEED(along_k || w->dims[0] == groups, "weight has a matrix for each group");
  int64_t dims[] = {groups, x->dims[0], w->dims[w->rank - 1]};
  NEED_OUTPUT(cann_has_dims(y, along_k ? 3 : 2, dims + !along_k));
  return NULL;
}

/* Rows after the last group's are not computed, and may hold anything. */
static const char *multiply(const call_t *call, const float *x, const float *w, const int64_t *list,
                            float *y) {
  bool along_k = call->n[GROUP_TYPE] == ALONG_K;
  int64_t rows = call->in[X].dims[along_k], width = call->in[X].dims[!along_k];
  int64_t n = call->out[0].dims[call->out[0].rank - 1];
  memset(y, POISON, cann_elements(&call->out[0]) * sizeof *y);
  for (int64_t g = 0, first = 0; g < call->in[GROUP_LIST].dims[0]; g++) {
    int64_t count = list[g] - (call->n[LIST_TYPE] == ENDS ? first : 0);
    NEED(count >= 0 && count <= rows - first, "groupList decreases, or exceeds the rows");
    if (along_k)
      cann_multiply('T', 'N', width, n, count, x + first * width, w + first * n, 0,
                    y + g * width * n);
    else
      cann_multiply('N', 'N', count, n, width, x + first * width, w + g * width * n, 0,
                    y + first * n);
    first += count;
  }
  return NULL;
}

static const char *run_grouped(const call_t *call) {
  view_t by_rows = call->in[X];
  if (call->n[GROUP_TYPE] == ALONG_K) cann_move_last(&by_rows, 1);
  float *x = cann_load(&by_rows, F32), *w = cann_load(&call->in[WEIGHT], F32);
  int64_t *list = cann_load(&call->in[GROUP_LIST], I64);
  float *y = cann_alloc(cann_elements(&call->out[0]), sizeof *y);
  const char *complaint = multiply(call, x, w, list, y);
  free(x);
  free(w);
  free(list);
  cann_store(&call->out[0], F32, y);
  return complaint;
}

const family_t cann_grouped = {check_grouped, run_grouped};
