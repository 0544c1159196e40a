/* The functions and constants of Huawei's CANN that the test double of CANN (tests/cann/README.md)
 * exports: those of the runtime (acl*), the operators (aclnn*) and the collectives (Hccl*).
 *
 * The Ascend back end has its own declarations of these calls, and finds them with dlsym. This
 * second set is kept apart on purpose, so that a mistake in one shows as a failing test instead of
 * being shared. Handles are void pointers. A function that returns int gives 0 or one of the codes
 * below, whose numbers are CANN's. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tests/cann/operators.h"

enum {
  E_UNINITIALISED = 100001,
  E_INITIALISED_TWICE = 100002,
  E_PARAMETER = 107000,
  E_DEVICE = 107001,
  E_NO_CONTEXT = 107002,
  E_OTHER_CONTEXT = 107003,
  E_UNALIGNED = 107008,
  E_HANDLE = 107017,
  E_UNCAPTURED_WORK = 107024,
  E_NOT_JOINED = 107025,
  E_STREAM_CAPTURING = 107027,
  E_EVENT_CAPTURED = 107028,
  E_NOT_CAPTURING = 107029,
  E_CAPTURE_MODE = 107030,
  E_DEFAULT_STREAM = 107031,
  E_WRONG_STREAM = 107036,
  E_WRONG_THREAD = 107038,
  E_COPY_WOULD_BLOCK = 107041,
  E_NULL_ARGUMENT = 161001,
  E_BAD_ARGUMENT = 161002,
  E_UNSUPPORTED = 207000,
  E_MEMORY = 207001,
  E_ALLOCATION = 207005,
  E_NO_EVENTS = 207007,
  E_NO_STREAMS = 207008,
  E_RUNTIME_CALL = 361001,
  E_STREAM_FULL = 507002,
  E_MODEL = 507011,
  E_CORE_FAULT = 507015,
  E_VECTOR_FAULT = 507035,
  E_TIMEOUT = 507046,
  E_INVALIDATED = 507903,
  E_INTERNAL_NULL = 561103,
  E_NO_OPP_PATH = 561107,
};
enum { HCCL_PARAMETER = 1, HCCL_NULL = 2, HCCL_INTERNAL = 4, HCCL_UNSUPPORTED, HCCL_TIMEOUT = 9 };

/* CANN's numbers for element types, tensor formats, directions of a copy, flags of an event, modes
 * of a capture and reductions. */
enum { F32, F16, I8, I32, U8, I16 = 6, U16, U32, I64, U64, F64, BOOL, BF16 = 27 };
enum { NCHW, NHWC, ND, NC = 35, NCL = 47 };
enum { HOST_TO_HOST, HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE, ANY_DIRECTION };
enum { EVENT_SYNC = 1, EVENT_TIME_LINE = 8, EVENT_EXTERNAL = 0x20 };
enum { CAPTURE_GLOBAL, CAPTURE_THREAD_LOCAL, CAPTURE_RELAXED };
enum { HCCL_SUM, HCCL_PRODUCT, HCCL_MAX, HCCL_MIN };

typedef struct {
  char bytes[4108];
} HcclRootInfo;

typedef union {
  int32_t value;
} HcclConfigValue;

int aclInit(const char *config);
int aclFinalize(void);
const char *aclGetRecentErrMsg(void);
const char *aclrtGetSocName(void);
int aclrtGetDeviceCount(uint32_t *count);
int aclrtSetDevice(int32_t device);
int aclrtResetDevice(int32_t device);
int aclrtSynchronizeDevice(void);
int aclrtCreateContext(void **out, int32_t device);
int aclrtDestroyContext(void *handle);
int aclrtSetCurrentContext(void *handle);
int aclrtCtxSetSysParamOpt(int option, int64_t value);
int aclrtSetSysParamOpt(int option, int64_t value);

int aclrtCreateStream(void **out);
int aclrtCreateStreamWithConfig(void **out, uint32_t priority, uint32_t flags);
int aclrtDestroyStream(void *handle);
int aclrtSynchronizeStream(void *handle);
int aclrtSynchronizeStreamWithTimeout(void *handle, int32_t ms);
int aclrtStreamQuery(void *handle, int *busy);
int aclrtSetStreamFailureMode(void *handle, uint64_t mode);
int aclrtLaunchHostFunc(void *stream, void (*function)(void *), void *argument);

int aclrtCreateEventExWithFlag(void **out, uint32_t flags);
int aclrtCreateEventWithFlag(void **out, uint32_t flags);
int aclrtDestroyEvent(void *handle);
int aclrtRecordEvent(void *handle, void *on);
int aclrtResetEvent(void *handle, void *on);
int aclrtStreamWaitEvent(void *on, void *handle);
int aclrtSynchronizeEvent(void *handle);
int aclrtQueryEventStatus(void *handle, int *status);
int aclrtEventElapsedTime(float *ms, void *start, void *end);

int aclrtMalloc(void **out, size_t size, int policy);
int aclrtFree(void *address);
int aclrtMallocHost(void **out, size_t size);
int aclrtFreeHost(void *address);
int aclrtGetMemInfo(int attribute, size_t *available, size_t *total);
int aclrtMemcpy(void *to, size_t room, const void *from, size_t size, int kind);
int aclrtMemcpyAsync(void *to, size_t room, const void *from, size_t size, int kind, void *on);
int aclrtMemset(void *to, size_t room, int32_t value, size_t size);
int aclrtMemsetAsync(void *to, size_t room, int32_t value, size_t size, void *on);

int aclmdlRICaptureBegin(void *on, int mode);
int aclmdlRICaptureEnd(void *on, void **out);
int aclmdlRICaptureGetInfo(void *on, int *status, void **out);
int aclmdlRIExecuteAsync(void *handle, void *on);
int aclmdlRIDestroy(void *handle);

void *aclCreateTensor(const int64_t *dims, uint64_t rank, int type, const int64_t *strides,
                      int64_t offset, int format, const int64_t *storage, uint64_t storage_rank,
                      void *data);
void *aclCreateScalar(void *value, int type);
void *aclCreateIntArray(const int64_t *values, uint64_t count);
void *aclCreateBoolArray(const bool *values, uint64_t count);
void *aclCreateTensorList(const void *const *tensors, uint64_t count);
int aclDestroyTensor(const void *handle);
int aclDestroyScalar(const void *handle);
int aclDestroyIntArray(const void *handle);
int aclDestroyBoolArray(const void *handle);
int aclDestroyTensorList(const void *handle);
int aclSetAclOpExecutorRepeatable(void *handle);
int aclDestroyAclOpExecutor(void *handle);
int aclSetInputTensorAddr(void *executor, size_t index, void *tensor, void *address);
int aclSetOutputTensorAddr(void *executor, size_t index, void *tensor, void *address);

#define DECLARE_OPERATOR(name, family, signature)                                                  \
  int aclnn##name##GetWorkspaceSize(signature(AS_PARAMETER) uint64_t *size, void **executor);      \
  int aclnn##name(void *workspace, uint64_t size, void *executor, void *stream);
MATH_OPERATORS(DECLARE_OPERATOR)
NN_OPERATORS(DECLARE_OPERATOR)
TRANSFORMER_OPERATORS(DECLARE_OPERATOR)

int HcclSetConfig(int option, HcclConfigValue value);
int HcclGetRootInfo(HcclRootInfo *info);
int HcclCommInitRootInfo(uint32_t ranks, const HcclRootInfo *info, uint32_t rank, void **out);
int HcclCommInitAll(uint32_t ranks, int32_t *devices, void **out);
int HcclCommDestroy(void *handle);
int HcclAllReduce(void *send, void *receive, uint64_t count, int type, int op, void *comm,
                  void *on);
int HcclAllGather(void *send, void *receive, uint64_t count, int type, void *comm, void *on);
int HcclReduceScatter(void *send, void *receive, uint64_t count, int type, int op, void *comm,
                      void *on);
int HcclAlltoAll(const void *send, uint64_t count, int type, const void *receive,
                 uint64_t receive_count, int receive_type, void *comm, void *on);
int HcclBroadcast(void *buffer, uint64_t count, int type, uint32_t root, void *comm, void *on);
int HcclSend(void *buffer, uint64_t count, int type, uint32_t to, void *comm, void *on);
int HcclRecv(void *buffer, uint64_t count, int type, uint32_t from, void *comm, void *on);
