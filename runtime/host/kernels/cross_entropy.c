/* The CPU kernel of CrossEntropy. From logits [rows, classes] and a label for each row, it gives
 * each row's loss and the logarithm of its sum of exponentials, which the gradient needs. The
 * probabilities are never written, as they would be as large as the logits. */
#include <math.h>

#include "core/ir/data_checks.h"
#include "runtime/host/kernels/kernel.h"

enum { LOGITS, LABELS, LOSS, LOG_SUM };

typedef struct {
  const ged_tensor_t *operands;
  int64_t ignored;
  const ged_simd_t *simd;
} loss_t;

/* The sum of e^(x - *most) over the row at `offset`, where *most is set to the largest x. */
static double sum_exp(const loss_t *loss, const void *data, int64_t offset, double *most) {
  const ged_tensor_t *logits = &loss->operands[LOGITS];
  ged_dtype_t dtype = logits->type.dtype;
  int64_t classes = logits->type.dims[1], stride = logits->strides[1];
  double total = 0;
  if (dtype == GED_F32 && stride == 1 && classes <= GED_LONGEST_ROW) {
    float largest;
    total = loss->simd->sum_exp(classes, (const float *)data + offset, &largest);
    *most = largest;
    return total;
  }
  *most = -INFINITY;
  for (int64_t i = 0; i < classes && !ged_must_stop(1); i++)
    *most = fmax(*most, ged_get_real(dtype, data, offset + i * stride));
  for (int64_t i = 0; i < classes && !ged_must_stop(1); i++)
    total += exp(ged_get_real(dtype, data, offset + i * stride) - *most);
  return total;
}

static ged_status_t run_rows(const void *state, const ged_phase_thread_t *thread) {
  const loss_t *loss = state;
  const ged_tensor_t *operands = loss->operands, *logits = &operands[LOGITS],
                     *labels = &operands[LABELS];
  void *const *addresses = thread->addresses;
  ged_dtype_t dtype = logits->type.dtype;
  ged_range_t range = ged_thread_range(thread, logits->type.dims[0]);
  for (int64_t row = range.first; row < range.end && !ged_must_stop(1 + logits->type.dims[1]);
       row++) {
    int64_t label = ged_get_int(labels->type.dtype, addresses[LABELS], row * labels->strides[0]);
    if (label != loss->ignored && (label < 0 || label >= logits->type.dims[1]))
      return ged_bad_label(label, row, logits->type.dims[1]);
    int64_t offset = row * logits->strides[0];
    double most, rest = log(sum_exp(loss, addresses[LOGITS], offset, &most)), value = 0;
    if (label != loss->ignored)
      value =
          most - ged_get_real(dtype, addresses[LOGITS], offset + label * logits->strides[1]) + rest;
    ged_set_real(dtype, addresses[LOSS], row * operands[LOSS].strides[0], value);
    ged_set_real(dtype, addresses[LOG_SUM], row * operands[LOG_SUM].strides[0], most + rest);
  }
  return GED_OK;
}

ged_status_t ged_prepare_cross_entropy(ged_kernel_builder_t *builder) {
  const ged_kernel_t *kernel = builder->kernel;
  loss_t *loss = GED_NEW(builder->arena, loss_t, 1);
  *loss = (loss_t){kernel->operands, kernel->operations->attrs[0].ints[0], builder->simd};
  ged_add_phase(builder, run_rows, loss, ged_type_elements(&kernel->operands[LOGITS].type), 0);
  return GED_OK;
}
