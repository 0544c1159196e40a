/* The parameters of each operator's phase 1. */
#include "runtime/ascend/ops/binding.h"

typedef enum {
  UNARY,
  BINARY,
  TERNARY,
  SCALAR,
  SCALED,
  SCALED_SCALAR,
  NUMBERED,
  CAST,
  COPY,
  FILL,
  GATHER,
  EXTREME,
  REDUCTION,
  PRODUCT,
  LINE_GRADIENT,
  LAYER_NORM,
  AVERAGE_POOL,
  CONVOLUTION,
  CONVOLUTION_GRADIENT,
  BIASED_PRODUCT,
  GROUPED_PRODUCT,
  SCAN,
  SORT,
  UNIFORM,
  DROP_MASK,
  GELU_GRADIENT,
  LAYER_NORM_GRADIENT,
  RMS_NORM,
  RMS_NORM_GRADIENT,
  ROTARY,
  ROTARY_GRADIENT,
  ATTENTION,
  ATTENTION_GRADIENT,
  ADAM,
  EMBEDDING_GRADIENT,
} form_t;

#define FORM(name, form) form,
static const form_t forms[GED_ACLNN_COUNT] = {GED_ACLNN_OPERATORS(FORM)};

typedef const aclTensor *tensor_t;
typedef const aclScalar *scalar_t;
typedef const aclIntArray *list_t;

/* Phase 1 as a function of those parameters, which all end alike. */
#define PLAN(...) ((int32_t(*)(__VA_ARGS__, uint64_t *, aclOpExecutor **))plan)
#define RESULTS &binding->workspace_bytes, &binding->op_executor

/* Argument i, as a descriptor, an integer, a real number and a text. */
#define D(i) binding->slots[i].descriptor
#define N(i) binding->call->arguments[i].integer
#define R(i) binding->call->arguments[i].real
#define T(i) (char *)binding->call->arguments[i].text

/* Four tensors, and four arguments from i on. */
#define TENSORS tensor_t, tensor_t, tensor_t, tensor_t
#define D4(i) D(i), D((i) + 1), D((i) + 2), D((i) + 3)

/* What both attention operators take between their inputs and their outputs. */
#define SETTINGS list_t, double, double, int64_t, int64_t, int64_t, char *, int64_t, int64_t
#define SETTINGS_AT(i)                                                                             \
  D(i), R((i) + 1), R((i) + 2), N((i) + 3), N((i) + 4), N((i) + 5), T((i) + 6), N((i) + 7),        \
      N((i) + 8)

/* The call has x, the weight, the groups' ends, the axis that they divide, and the result. There is
 * no bias, quantisation or activation. */
static int plan_grouped_product(npu_binding_t *binding, void (*plan)(void)) {
  enum { ONE_OUTPUT = 3, LIST_OF_ENDS = 0, NO_ACTIVATION = 0 };
  typedef const aclTensorList *tensors_t;
  return PLAN(tensors_t, tensors_t, tensors_t, tensors_t, tensors_t, tensors_t, tensors_t,
              tensors_t, tensor_t, tensors_t, tensors_t, tensors_t, int64_t, int64_t, int64_t,
              int64_t, tensors_t, tensors_t,
              tensors_t)(D(0), D(1), NULL, NULL, NULL, NULL, NULL, NULL, D(2), NULL, NULL, NULL,
                         ONE_OUTPUT, N(3), LIST_OF_ENDS, NO_ACTIVATION, D(4), NULL, NULL, RESULTS);
}

int npu_plan(npu_binding_t *binding) {
  void (*plan)(void) = binding->cann->operators[binding->call->operator_id].plan;
  switch (forms[binding->call->operator_id]) {
  case UNARY:
  case COPY: return PLAN(tensor_t, tensor_t)(D(0), D(1), RESULTS);
  case BINARY: return PLAN(tensor_t, tensor_t, tensor_t)(D(0), D(1), D(2), RESULTS);
  case TERNARY:
    return PLAN(tensor_t, tensor_t, tensor_t, tensor_t)(D(0), D(1), D(2), D(3), RESULTS);
  case SCALAR: return PLAN(tensor_t, scalar_t, tensor_t)(D(0), D(1), D(2), RESULTS);
  case SCALED: return PLAN(tensor_t, tensor_t, scalar_t, tensor_t)(D(0), D(1), D(2), D(3), RESULTS);
  case SCALED_SCALAR:
    return PLAN(tensor_t, scalar_t, scalar_t, tensor_t)(D(0), D(1), D(2), D(3), RESULTS);
  case NUMBERED: return PLAN(tensor_t, int64_t, tensor_t)(D(0), N(1), D(2), RESULTS);
  case CAST: return PLAN(tensor_t, int, tensor_t)(D(0), (int)N(1), D(2), RESULTS);
  case FILL: return PLAN(tensor_t, scalar_t)(D(0), D(1), RESULTS);
  case GATHER: return PLAN(tensor_t, int64_t, tensor_t, tensor_t)(D(0), N(1), D(2), D(3), RESULTS);
  case EXTREME: return PLAN(tensor_t, list_t, bool, tensor_t)(D(0), D(1), N(2), D(3), RESULTS);
  case REDUCTION:
    return PLAN(tensor_t, list_t, bool, int, tensor_t)(D(0), D(1), N(2), (int)N(3), D(4), RESULTS);
  case PRODUCT:
    return PLAN(tensor_t, tensor_t, tensor_t, int8_t)(D(0), D(1), D(2), (int8_t)N(3), RESULTS);
  case LINE_GRADIENT:
    return PLAN(tensor_t, tensor_t, int64_t, tensor_t)(D(0), D(1), N(2), D(3), RESULTS);
  case LAYER_NORM:
    return PLAN(tensor_t, list_t, tensor_t, tensor_t, double, tensor_t, tensor_t,
                tensor_t)(D(0), D(1), D(2), D(3), R(4), D(5), D(6), D(7), RESULTS);
  case AVERAGE_POOL:
    return PLAN(tensor_t, list_t, list_t, list_t, bool, bool, int64_t, int8_t,
                tensor_t)(D(0), D(1), D(2), D(3), N(4), N(5), N(6), (int8_t)N(7), D(8), RESULTS);
  case CONVOLUTION:
    return PLAN(tensor_t, tensor_t, tensor_t, list_t, list_t, list_t, bool, list_t, int64_t,
                tensor_t, int8_t)(D(0), D(1), D(2), D(3), D(4), D(5), N(6), D(7), N(8), D(9),
                                  (int8_t)N(10), RESULTS);
  case CONVOLUTION_GRADIENT:
    return PLAN(tensor_t, tensor_t, tensor_t, list_t, list_t, list_t, list_t, bool, list_t, int,
                const aclBoolArray *, int8_t, tensor_t, tensor_t,
                tensor_t)(D(0), D(1), D(2), D(3), D(4), D(5), D(6), N(7), D(8), (int)N(9), D(10),
                          (int8_t)N(11), D(12), D(13), D(14), RESULTS);
  case BIASED_PRODUCT:
    return PLAN(tensor_t, tensor_t, tensor_t, scalar_t, scalar_t, tensor_t,
                int8_t)(D4(0), D(4), D(5), (int8_t)N(6), RESULTS);
  case GROUPED_PRODUCT: return plan_grouped_product(binding, plan);
  case SCAN: return PLAN(tensor_t, int64_t, int, tensor_t)(D(0), N(1), (int)N(2), D(3), RESULTS);
  case SORT:
    return PLAN(tensor_t, bool, int64_t, bool, tensor_t, tensor_t)(D(0), N(1), N(2), N(3), D(4),
                                                                   D(5), RESULTS);
  case UNIFORM:
    return PLAN(tensor_t, double, double, tensor_t, tensor_t,
                uint64_t)(D(0), R(1), R(2), D(3), D(4), (uint64_t)N(5), RESULTS);
  case DROP_MASK:
    return PLAN(list_t, double, tensor_t, tensor_t, int64_t, int,
                tensor_t)(D(0), R(1), D(2), D(3), N(4), (int)N(5), D(6), RESULTS);
  case GELU_GRADIENT:
    return PLAN(tensor_t, tensor_t, char *, tensor_t)(D(0), D(1), T(2), D(3), RESULTS);
  case LAYER_NORM_GRADIENT:
    return PLAN(tensor_t, tensor_t, list_t, TENSORS, const aclBoolArray *, tensor_t, tensor_t,
                tensor_t)(D4(0), D4(4), D(8), D(9), D(10), RESULTS);
  case RMS_NORM:
    return PLAN(tensor_t, tensor_t, double, tensor_t, tensor_t)(D(0), D(1), R(2), D(3), D(4),
                                                                RESULTS);
  case RMS_NORM_GRADIENT: return PLAN(TENSORS, tensor_t, tensor_t)(D4(0), D(4), D(5), RESULTS);
  case ROTARY:
    return PLAN(tensor_t, tensor_t, tensor_t, int64_t, tensor_t)(D(0), D(1), D(2), N(3), D(4),
                                                                 RESULTS);
  case ROTARY_GRADIENT:
    return PLAN(TENSORS, int64_t, tensor_t, tensor_t, tensor_t)(D4(0), N(4), D(5), D(6), D(7),
                                                                RESULTS);
  case ATTENTION:
    return PLAN(tensor_t, tensor_t, tensor_t, TENSORS, SETTINGS,
                TENSORS)(D(0), D(1), D(2), D4(3), SETTINGS_AT(7), D4(16), RESULTS);
  case ATTENTION_GRADIENT:
    return PLAN(TENSORS, TENSORS, TENSORS, SETTINGS, TENSORS)(D4(0), D4(4), D4(8), SETTINGS_AT(12),
                                                              D4(21), RESULTS);
  case ADAM:
    return PLAN(TENSORS, TENSORS, TENSORS, bool, bool)(D4(0), D4(4), D4(8), N(12), N(13), RESULTS);
  case EMBEDDING_GRADIENT:
  default:
    return PLAN(tensor_t, tensor_t, uint64_t, uint64_t, bool,
                tensor_t)(D(0), D(1), (uint64_t)N(2), (uint64_t)N(3), N(4), D(5), RESULTS);
  }
}
