/* The part of CANN, Huawei's software stack for Ascend devices, that ged calls: its runtime,
 * capture, the aclnn operators and the HCCL collectives.
 *
 * The types, constants and functions are declared here, under CANN's own names, so that no build
 * needs CANN. ged_cann_load finds the libraries at run time, and fills one table of function
 * pointers. GED_CANN calls through that table, and turns a code into a status. Each function is
 * listed once, in an X macro, from which both the table and the names to look up are made. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "core/base/status.h"
#include "runtime/ascend/aclnn.h"

typedef void *aclrtContext, *aclrtStream, *aclrtEvent, *aclmdlRI, *HcclComm;
typedef struct aclTensor aclTensor;
typedef struct aclTensorList aclTensorList;
typedef struct aclScalar aclScalar;
typedef struct aclIntArray aclIntArray;
typedef struct aclBoolArray aclBoolArray;
typedef struct aclOpExecutor aclOpExecutor;

typedef struct {
  char internal[4108];
} HcclRootInfo;

typedef union {
  int32_t value;
} HcclConfigValue;

enum { ACL_STREAM_FAST_LAUNCH = 1 };
enum { ACL_STOP_ON_FAILURE = 1 };
enum { ACL_STREAM_STATUS_COMPLETE = 0 };
enum { ACL_EVENT_SYNC = 1, ACL_EVENT_TIME_LINE = 8 };
enum { ACL_MEM_MALLOC_HUGE_FIRST = 0 };
enum { ACL_HBM_MEM = 1 };
enum { ACL_OPT_DETERMINISTIC = 0 };
enum {
  ACL_MEMCPY_HOST_TO_DEVICE = 1,
  ACL_MEMCPY_DEVICE_TO_HOST = 2,
  ACL_MEMCPY_DEVICE_TO_DEVICE = 3,
};
enum { ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL = 1 };

enum {
  ACL_ERROR_REPEAT_INITIALIZE = 100002,
  ACL_ERROR_RT_FEATURE_NOT_SUPPORT = 207000,
  ACL_ERROR_RT_MEMORY_ALLOCATION = 207001,
  ACL_ERROR_RT_RESOURCE_ALLOC_FAIL = 207005, /* Also for too many streams. */
  ACL_ERROR_RT_NO_EVENT_RESOURCE = 207007,
  ACL_ERROR_RT_NO_STREAM_RESOURCE = 207008,
  ACL_ERROR_RT_STREAM_SYNC_TIMEOUT = 507046,
  ACL_ERROR_RT_STREAM_CAPTURE_INVALIDATED = 507903,
};

enum {
  ACL_FLOAT = 0,
  ACL_FLOAT16 = 1,
  ACL_INT8 = 2,
  ACL_INT32 = 3,
  ACL_UINT8 = 4,
  ACL_INT16 = 6,
  ACL_INT64 = 9,
  ACL_DOUBLE = 11,
  ACL_BOOL = 12,
  ACL_BF16 = 27,
};
enum { ACL_FORMAT_NCHW = 0, ACL_FORMAT_ND = 2 };

/* These are not the numbers of aclnn's types. */
enum {
  HCCL_DATA_TYPE_INT8 = 0,
  HCCL_DATA_TYPE_INT16 = 1,
  HCCL_DATA_TYPE_INT32 = 2,
  HCCL_DATA_TYPE_FP32 = 4,
  HCCL_DATA_TYPE_INT64 = 5,
};
enum { HCCL_REDUCE_SUM = 0 };
enum { HCCL_DETERMINISTIC = 0 };

/* Each list has a function's result, name and parameters. Enumerations and codes are ints. */
// clang-format off
#define GED_CANN_RUNTIME(X) \
  X(int, aclInit, (const char *config_path)) \
  X(int, aclFinalize, (void)) \
  X(const char *, aclGetRecentErrMsg, (void)) \
  X(const char *, aclrtGetSocName, (void)) \
  X(int, aclrtGetDeviceCount, (uint32_t *count)) \
  X(int, aclrtSetDevice, (int32_t device)) \
  X(int, aclrtResetDevice, (int32_t device)) \
  X(int, aclrtCreateContext, (aclrtContext *context, int32_t device)) \
  X(int, aclrtDestroyContext, (aclrtContext context)) \
  X(int, aclrtSetCurrentContext, (aclrtContext context)) \
  X(int, aclrtCtxSetSysParamOpt, (int option, int64_t value)) \
  X(int, aclrtSetSysParamOpt, (int option, int64_t value)) \
  X(int, aclrtCreateStreamWithConfig, (aclrtStream *stream, uint32_t priority, uint32_t flag)) \
  X(int, aclrtDestroyStream, (aclrtStream stream)) \
  X(int, aclrtSynchronizeStream, (aclrtStream stream)) \
  X(int, aclrtSynchronizeStreamWithTimeout, (aclrtStream stream, int32_t milliseconds)) \
  X(int, aclrtStreamQuery, (aclrtStream stream, int *status)) \
  X(int, aclrtSetStreamFailureMode, (aclrtStream stream, uint64_t mode)) \
  X(int, aclrtCreateEventExWithFlag, (aclrtEvent *event, uint32_t flag)) \
  X(int, aclrtDestroyEvent, (aclrtEvent event)) \
  X(int, aclrtRecordEvent, (aclrtEvent event, aclrtStream stream)) \
  X(int, aclrtStreamWaitEvent, (aclrtStream stream, aclrtEvent event)) \
  X(int, aclrtEventElapsedTime, (float *milliseconds, aclrtEvent start, aclrtEvent end)) \
  X(int, aclrtMalloc, (void **memory, size_t bytes, int policy)) \
  X(int, aclrtFree, (void *memory)) \
  X(int, aclrtMallocHost, (void **memory, size_t bytes)) \
  X(int, aclrtFreeHost, (void *memory)) \
  X(int, aclrtGetMemInfo, (int attribute, size_t *free, size_t *total)) \
  X(int, aclrtMemcpy, (void *to, size_t room, const void *from, size_t bytes, int kind)) \
  X(int, aclrtMemcpyAsync, (void *to, size_t room, const void *from, size_t bytes, int kind, \
                            aclrtStream stream)) \
  X(int, aclrtMemset, (void *memory, size_t room, int32_t value, size_t bytes)) \
  X(int, aclrtMemsetAsync, (void *memory, size_t room, int32_t value, size_t bytes, \
                            aclrtStream stream))

/* Older releases lack these, which are then NULL. Those of capture come all or none. */
#define GED_CANN_ABORT(X) \
  X(int, aclrtStreamAbort, (aclrtStream stream))
#define GED_CANN_CAPTURE(X) \
  X(int, aclmdlRICaptureBegin, (aclrtStream stream, int mode)) \
  X(int, aclmdlRICaptureEnd, (aclrtStream stream, aclmdlRI *model)) \
  X(int, aclmdlRIExecuteAsync, (aclmdlRI model, aclrtStream stream)) \
  X(int, aclmdlRIDestroy, (aclmdlRI model))

#define GED_CANN_DESCRIPTORS(X) \
  X(aclTensor *, aclCreateTensor, (const int64_t *dims, uint64_t rank, int dtype, \
                                   const int64_t *strides, int64_t offset, int format, \
                                   const int64_t *storage_dims, uint64_t storage_rank, void *data)) \
  X(aclTensorList *, aclCreateTensorList, (const aclTensor *const *tensors, uint64_t count)) \
  X(aclScalar *, aclCreateScalar, (void *value, int dtype)) \
  X(aclIntArray *, aclCreateIntArray, (const int64_t *values, uint64_t count)) \
  X(aclBoolArray *, aclCreateBoolArray, (const bool *values, uint64_t count)) \
  X(int, aclDestroyTensor, (const aclTensor *tensor)) \
  X(int, aclDestroyTensorList, (const aclTensorList *list)) \
  X(int, aclDestroyScalar, (const aclScalar *scalar)) \
  X(int, aclDestroyIntArray, (const aclIntArray *array)) \
  X(int, aclDestroyBoolArray, (const aclBoolArray *array)) \
  X(int, aclSetAclOpExecutorRepeatable, (aclOpExecutor *executor)) \
  X(int, aclDestroyAclOpExecutor, (aclOpExecutor *executor)) \
  X(int, aclSetInputTensorAddr, (aclOpExecutor *executor, size_t index, aclTensor *tensor, \
                                 void *data)) \
  X(int, aclSetOutputTensorAddr, (aclOpExecutor *executor, size_t index, aclTensor *tensor, \
                                  void *data))

#define GED_CANN_HCCL(X) \
  X(int, HcclSetConfig, (int option, HcclConfigValue value)) \
  X(int, HcclGetRootInfo, (HcclRootInfo *info)) \
  X(int, HcclCommInitRootInfo, (uint32_t ranks, const HcclRootInfo *info, uint32_t rank, \
                                HcclComm *comm)) \
  X(int, HcclCommDestroy, (HcclComm comm)) \
  X(int, HcclAllReduce, (void *send, void *receive, uint64_t count, int dtype, int op, \
                         HcclComm comm, aclrtStream stream)) \
  X(int, HcclAllGather, (void *send, void *receive, uint64_t send_count, int dtype, HcclComm comm, \
                         aclrtStream stream)) \
  X(int, HcclReduceScatter, (void *send, void *receive, uint64_t receive_count, int dtype, int op, \
                             HcclComm comm, aclrtStream stream)) \
  X(int, HcclAlltoAll, (const void *send, uint64_t send_count, int send_dtype, const void *receive, \
                        uint64_t receive_count, int receive_dtype, HcclComm comm, \
                        aclrtStream stream)) \
  X(int, HcclSend, (void *buffer, uint64_t count, int dtype, uint32_t to, HcclComm comm, \
                    aclrtStream stream)) \
  X(int, HcclRecv, (void *buffer, uint64_t count, int dtype, uint32_t from, HcclComm comm, \
                    aclrtStream stream))
// clang-format on

/* An aclnn operator's two phases. The first has parameters of its own; ops/ knows them. Both
 * are NULL for an optional operator that the installation lacks. */
typedef struct {
  void (*plan)(void);
  int32_t (*launch)(void *workspace, uint64_t bytes, aclOpExecutor *executor, aclrtStream stream);
} ged_aclnn_phases_t;

typedef struct {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): the parts of a declaration. */
#define GED_CANN_MEMBER(result, name, parameters) result(*name) parameters;
  GED_CANN_RUNTIME(GED_CANN_MEMBER)
  GED_CANN_ABORT(GED_CANN_MEMBER)
  GED_CANN_CAPTURE(GED_CANN_MEMBER)
  GED_CANN_DESCRIPTORS(GED_CANN_MEMBER)
  GED_CANN_HCCL(GED_CANN_MEMBER)
#undef GED_CANN_MEMBER
  ged_aclnn_phases_t operators[GED_ACLNN_COUNT];
  const char *runtime_path; /* Of the library that has aclInit. */
} ged_cann_t;

/* Loads the libraries for good, under their new names or else their legacy ones, from the dynamic
 * linker's search path or else $ASCEND_HOME_PATH/lib64. It calls nothing in them. The error is
 * GED_FAILED_PRECONDITION, and names the library or the symbol that was sought. */
GED_MUST_USE ged_status_t ged_cann_load(ged_cann_t *out);

/* GED_OK for the code 0. Otherwise a status with the call's name, the code, what that means, and
 * this thread's message from CANN. A lack of memory, streams or events is GED_RESOURCE_EXHAUSTED.
 */
GED_MUST_USE ged_status_t ged_cann_status(const ged_cann_t *cann, const char *call, int code);

/* Calls a function that returns a code, and gives the status. */
#define GED_CANN(cann, name, ...) ged_cann_status(cann, #name, (cann)->name(__VA_ARGS__))
