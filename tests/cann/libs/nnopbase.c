/* Descriptors, and what a program may do to an executor between its phases. */
#include "tests/cann/ops/executor.h"

static int check_address(const void *data) {
  REQUIRE((uintptr_t)data % 32 == 0, RULE_MEMORY, E_UNALIGNED,
          "the tensor's address, %p, is not 32-byte aligned", data);
  return 0;
}

static int describe(view_t *view, const int64_t *dims, uint64_t rank, const int64_t *strides) {
  int format = view->format;
  REQUIRE(rank <= MAX_RANK, RULE_OPERATOR, E_BAD_ARGUMENT, "the rank is at most 8");
  REQUIRE(cann_item_size(view->type), RULE_OPERATOR, E_BAD_ARGUMENT, "unknown type %d", view->type);
  REQUIRE(format == NCHW || format == NHWC || format == ND || format == NC || format == NCL,
          RULE_OPERATOR, E_BAD_ARGUMENT, "unknown format %d", format);
  REQUIRE(!rank || (dims && strides), RULE_OPERATOR, E_NULL_ARGUMENT, "dims or strides are NULL");
  int64_t last = view->offset;
  for (view->rank = 0; view->rank < (int)rank; view->rank++) {
    int64_t dim = view->dims[view->rank] = dims[view->rank];
    int64_t stride = view->strides[view->rank] = strides[view->rank];
    REQUIRE(dim >= 0 && stride >= 0, RULE_MEMORY, E_BAD_ARGUMENT, "a dim or a stride is negative");
    last += (dim - 1) * stride;
  }
  REQUIRE(view->offset >= 0 && (!cann_elements(view) || last < view->storage), RULE_MEMORY,
          E_BAD_ARGUMENT, "the view reaches outside its storage");
  return check_address(view->data);
}

void *aclCreateTensor(const int64_t *dims, uint64_t rank, int type, const int64_t *strides,
                      int64_t offset, int format, const int64_t *storage, uint64_t storage_rank,
                      void *data) {
  ENTER_OR(__func__, NEEDS_INIT, NULL);
  view_t view = {.type = type, .format = format, .offset = offset, .storage = 1, .data = data};
  for (uint64_t i = 0; i < storage_rank; i++) view.storage *= storage[i];
  if (describe(&view, dims, rank, strides)) return NULL;
  tensor_t *tensor = cann_create(TENSOR, sizeof *tensor);
  view.handle = tensor->object.handle;
  tensor->view = view;
  return tensor->object.handle;
}

void *aclCreateScalar(void *value, int type) {
  ENTER_OR(__func__, NEEDS_INIT, NULL);
  if (!value || !cann_item_size(type)) {
    cann_break(RULE_OPERATOR, E_BAD_ARGUMENT, "no value, or unknown type %d", type);
    return NULL;
  }
  scalar_t *scalar = cann_create(SCALAR, sizeof *scalar);
  scalar->value.type = type;
  cann_convert(&scalar->value.real, F64, value, type, 1);
  cann_convert(&scalar->value.integer, I64, value, type, 1);
  return scalar->object.handle;
}

static void *create_array(kind_t kind, const void *values, int type, uint64_t count) {
  if (count > MAX_RANK) {
    cann_break(RULE_OPERATOR, E_BAD_ARGUMENT, "no operator takes more than 8 entries");
    return NULL;
  }
  array_t *array = cann_create(kind, sizeof *array);
  array->values.count = (int)count;
  cann_convert(array->values.at, I64, values, type, count);
  return array->object.handle;
}

void *aclCreateIntArray(const int64_t *values, uint64_t count) {
  ENTER_OR(__func__, NEEDS_INIT, NULL);
  return create_array(INT_ARRAY, values, I64, count);
}

void *aclCreateBoolArray(const bool *values, uint64_t count) {
  ENTER_OR(__func__, NEEDS_INIT, NULL);
  return create_array(BOOL_ARRAY, values, BOOL, count);
}

void *aclCreateTensorList(const void *const *tensors, uint64_t count) {
  ENTER_OR(__func__, NEEDS_INIT, NULL);
  for (size_t i = 0; i < count; i++)
    if (!cann_get(tensors[i], TENSOR)) return NULL;
  list_t *list = cann_create(TENSOR_LIST, sizeof *list + count * sizeof *tensors);
  for (; list->count < count; list->count++) list->tensors[list->count] = tensors[list->count];
  return list->object.handle;
}

static int destroy(const void *handle, kind_t kind) {
  GET(object_t, object, handle, kind);
  for (size_t i = 0; kind == TENSOR_LIST && i < ((list_t *)object)->count; i++) {
    object_t *tensor = cann_get(((list_t *)object)->tensors[i], TENSOR);
    if (tensor) cann_destroy(tensor);
  }
  cann_destroy(object);
  return cann_outcome();
}

#define DEFINE_DESTROY(name, kind)                                                                 \
  int name(const void *handle) {                                                                   \
    ENTER(NEEDS_INIT | FAILS_LATE);                                                                \
    return destroy(handle, kind);                                                                  \
  }
DEFINE_DESTROY(aclDestroyTensor, TENSOR)
DEFINE_DESTROY(aclDestroyScalar, SCALAR)
DEFINE_DESTROY(aclDestroyIntArray, INT_ARRAY)
DEFINE_DESTROY(aclDestroyBoolArray, BOOL_ARRAY)
DEFINE_DESTROY(aclDestroyTensorList, TENSOR_LIST)

int aclSetAclOpExecutorRepeatable(void *handle) {
  ENTER(NEEDS_INIT);
  GET(executor_t, executor, handle, EXECUTOR);
  if (cann_mix(executor->fingerprint) % 100 < cann.settings.refusals)
    return cann_fail(E_INTERNAL_NULL, "this executor cannot be repeated");
  executor->repeatable = true;
  return 0;
}

int aclDestroyAclOpExecutor(void *handle) {
  ENTER(NEEDS_INIT | FAILS_LATE);
  executor_t *executor = cann_find(handle, EXECUTOR);
  REQUIRE(executor, RULE_EXECUTOR, E_HANDLE, "the executor is stale: a launch frees it");
  cann_executor_destroy(executor);
  return cann_outcome();
}

/* CANN does not say whether absent tensors count, so either numbering passes. */
static bool is_at(const view_t *views, size_t count, size_t index, const void *tensor) {
  for (size_t i = 0, present = 0; i < count; present += views[i++].handle != NULL)
    if (views[i].handle == tensor && (i == index || present == index)) return true;
  return false;
}

static int rebind(void *handle, bool is_output, size_t index, void *moved, void *address) {
  GET(executor_t, executor, handle, EXECUTOR);
  GET(tensor_t, tensor, moved, TENSOR);
  call_t *call = &executor->call;
  view_t *views = is_output ? call->out : call->in;
  size_t count = is_output ? call->out_count : call->in_count;
  REQUIRE(executor->repeatable, RULE_EXECUTOR, E_BAD_ARGUMENT, "the executor is not repeatable");
  REQUIRE(is_at(views, count, index, moved), RULE_EXECUTOR, E_BAD_ARGUMENT,
          "the tensor is not number %zu of the executor's", index);
  TRY(check_address(address));
  tensor->view.data = address;
  for (size_t i = 0; i < count; i++)
    if (views[i].handle == moved) views[i].data = address;
  return 0;
}

int aclSetInputTensorAddr(void *executor, size_t index, void *tensor, void *address) {
  ENTER(NEEDS_INIT);
  return rebind(executor, false, index, tensor, address);
}

int aclSetOutputTensorAddr(void *executor, size_t index, void *tensor, void *address) {
  ENTER(NEEDS_INIT);
  return rebind(executor, true, index, tensor, address);
}
