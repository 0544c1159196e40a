#include "runtime/ascend/driver.h"

#include <strings.h>

#include "core/base/alloc.h"
#include "runtime/ascend/ops/operator.h"

typedef struct {
  ged_driver_t common;
  ged_cann_t cann;
} ascend_driver_t;

static const ged_cann_t *cann_of(const ged_driver_t *driver) {
  return &((const ascend_driver_t *)driver)->cann;
}

#define CALL(name, ...) GED_CANN(cann_of(driver), name, __VA_ARGS__)

static void destroy(ged_driver_t *driver) {
  cann_of(driver)->aclFinalize();
  free(driver);
}

/* Devices and contexts. */

static ged_status_t count_devices(const ged_driver_t *driver, uint32_t *out) {
  return CALL(aclrtGetDeviceCount, out);
}

static ged_status_t close_device(const ged_driver_t *driver, int32_t id) {
  return CALL(aclrtResetDevice, id);
}

/* aclnn reads the context's ACL_OPT_DETERMINISTIC up to CANN 8.5, and the process's from 9.0. It
 * does so in phase 1, so the option also decides the workspaces that are measured at load. */
static ged_status_t open_device(const ged_driver_t *driver, int32_t id) {
  GED_TRY(CALL(aclrtSetDevice, id));
  ged_status_t status = CALL(aclrtSetSysParamOpt, ACL_OPT_DETERMINISTIC, 1);
  if (status) ged_status_free(close_device(driver, id));
  return status;
}

/* A variant, such as Ascend910B4-1, has the target that its name starts with. Any other SoC gets
 * the largest 910B's: no SoC needs more padding, and loading meets the real memory. */
static ged_status_t identify(const ged_driver_t *driver, const char **out_chip,
                             const ged_target_t **out_target) {
  *out_chip = cann_of(driver)->aclrtGetSocName();
  if (!*out_chip) return ged_error(GED_FAILED_PRECONDITION, "aclrtGetSocName names no SoC");
  char name[sizeof "Ascend910B1"];
  snprintf(name, sizeof name, "%s", *out_chip);
  ged_status_t status = ged_target_find(name, out_target);
  bool found = !status && (*out_target)->accelerator;
  ged_status_free(status);
  return found ? GED_OK : ged_target_find("Ascend910B1", out_target);
}

static ged_status_t destroy_context(const ged_driver_t *driver, aclrtContext context) {
  return CALL(aclrtDestroyContext, context);
}

static ged_status_t create_context(const ged_driver_t *driver, int32_t id, aclrtContext *out) {
  aclrtContext context;
  GED_TRY(CALL(aclrtCreateContext, &context, id));
  ged_status_t status = CALL(aclrtCtxSetSysParamOpt, ACL_OPT_DETERMINISTIC, 1);
  if (status) ged_status_free(destroy_context(driver, context));
  *out = status ? NULL : context;
  return status;
}

static ged_status_t make_current(const ged_driver_t *driver, aclrtContext context) {
  return CALL(aclrtSetCurrentContext, context);
}

/* Memory. */

static const int memcpy_kinds[] = {[GED_TO_DEVICE] = ACL_MEMCPY_HOST_TO_DEVICE,
                                   [GED_FROM_DEVICE] = ACL_MEMCPY_DEVICE_TO_HOST,
                                   [GED_WITHIN_DEVICE] = ACL_MEMCPY_DEVICE_TO_DEVICE};

static ged_status_t allocate(const ged_driver_t *driver, size_t bytes, void **out) {
  return CALL(aclrtMalloc, out, bytes, ACL_MEM_MALLOC_HUGE_FIRST);
}

static ged_status_t release(const ged_driver_t *driver, void *memory) {
  return CALL(aclrtFree, memory);
}

static ged_status_t allocate_pinned(const ged_driver_t *driver, size_t bytes, void **out) {
  return CALL(aclrtMallocHost, out, bytes);
}

static ged_status_t release_pinned(const ged_driver_t *driver, void *memory) {
  return CALL(aclrtFreeHost, memory);
}

static ged_status_t measure_memory(const ged_driver_t *driver, size_t *out_free_bytes,
                                   size_t *out_total_bytes) {
  return CALL(aclrtGetMemInfo, ACL_HBM_MEM, out_free_bytes, out_total_bytes);
}

static ged_status_t zero(const ged_driver_t *driver, void *memory, size_t bytes) {
  return CALL(aclrtMemset, memory, bytes, 0, bytes);
}

static ged_status_t copy(const ged_driver_t *driver, ged_direction_t direction, void *to,
                         const void *from, size_t bytes) {
  return CALL(aclrtMemcpy, to, bytes, from, bytes, memcpy_kinds[direction]);
}

static ged_status_t queue_copy(const ged_driver_t *driver, ged_direction_t direction, void *to,
                               const void *from, size_t bytes, aclrtStream stream) {
  return CALL(aclrtMemcpyAsync, to, bytes, from, bytes, memcpy_kinds[direction], stream);
}

static ged_status_t queue_fill(const ged_driver_t *driver, void *memory, uint8_t value,
                               size_t bytes, aclrtStream stream) {
  return CALL(aclrtMemsetAsync, memory, bytes, value, bytes, stream);
}

/* Streams and events. */

static ged_status_t destroy_stream(const ged_driver_t *driver, aclrtStream stream) {
  return CALL(aclrtDestroyStream, stream);
}

static ged_status_t create_stream(const ged_driver_t *driver, aclrtStream *out) {
  GED_TRY(CALL(aclrtCreateStreamWithConfig, out, 0, ACL_STREAM_FAST_LAUNCH));
  ged_status_t status = CALL(aclrtSetStreamFailureMode, *out, ACL_STOP_ON_FAILURE);
  if (status) ged_status_free(destroy_stream(driver, *out));
  return status;
}

static ged_status_t query_stream(const ged_driver_t *driver, aclrtStream stream, bool *out_idle) {
  int state;
  GED_TRY(CALL(aclrtStreamQuery, stream, &state));
  *out_idle = state == ACL_STREAM_STATUS_COMPLETE;
  return GED_OK;
}

static ged_status_t synchronize_stream(const ged_driver_t *driver, aclrtStream stream,
                                       int32_t limit_ms, bool *out_finished) {
  const ged_cann_t *cann = cann_of(driver);
  *out_finished = true;
  if (limit_ms < 0) return CALL(aclrtSynchronizeStream, stream);
  int code = cann->aclrtSynchronizeStreamWithTimeout(stream, limit_ms);
  *out_finished = code != ACL_ERROR_RT_STREAM_SYNC_TIMEOUT;
  if (*out_finished) return ged_cann_status(cann, "aclrtSynchronizeStreamWithTimeout", code);
  cann->aclGetRecentErrMsg(); /* Or the message would be taken for a later failure's. */
  return GED_OK;
}

static ged_status_t abort_stream(const ged_driver_t *driver, aclrtStream stream) {
  return CALL(aclrtStreamAbort, stream);
}

static ged_status_t create_event(const ged_driver_t *driver, bool timed, aclrtEvent *out) {
  return CALL(aclrtCreateEventExWithFlag, out, timed ? ACL_EVENT_TIME_LINE : ACL_EVENT_SYNC);
}

static ged_status_t destroy_event(const ged_driver_t *driver, aclrtEvent event) {
  return CALL(aclrtDestroyEvent, event);
}

static ged_status_t record_event(const ged_driver_t *driver, aclrtEvent event, aclrtStream stream) {
  return CALL(aclrtRecordEvent, event, stream);
}

static ged_status_t wait_event(const ged_driver_t *driver, aclrtStream stream, aclrtEvent event) {
  return CALL(aclrtStreamWaitEvent, stream, event);
}

static ged_status_t elapsed_ms(const ged_driver_t *driver, aclrtEvent start, aclrtEvent end,
                               float *out) {
  return CALL(aclrtEventElapsedTime, out, start, end);
}

/* Capture. CANN continues a full stream of a capture in a new one, so any length fits. */

/* Whatever invalidates a capture counts as a refusal. If it is a real fault, launching the kernels
 * one by one meets it again. */
static bool is_refusal(int code) {
  return code == ACL_ERROR_RT_FEATURE_NOT_SUPPORT || code == ACL_ERROR_RT_NO_STREAM_RESOURCE ||
         code == ACL_ERROR_RT_STREAM_CAPTURE_INVALIDATED;
}

/* The thread-local mode leaves other threads free to copy. */
static ged_status_t begin_capture(const ged_driver_t *driver, aclrtStream stream,
                                  bool *out_refused) {
  int code = cann_of(driver)->aclmdlRICaptureBegin(stream, ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL);
  *out_refused = is_refusal(code);
  return ged_cann_status(cann_of(driver), "aclmdlRICaptureBegin", code);
}

static ged_status_t end_capture(const ged_driver_t *driver, aclrtStream stream, aclmdlRI *out,
                                bool *out_refused) {
  int code = cann_of(driver)->aclmdlRICaptureEnd(stream, out);
  *out_refused = is_refusal(code);
  return ged_cann_status(cann_of(driver), "aclmdlRICaptureEnd", code);
}

static ged_status_t replay_capture(const ged_driver_t *driver, aclmdlRI capture,
                                   aclrtStream stream) {
  return CALL(aclmdlRIExecuteAsync, capture, stream);
}

static ged_status_t destroy_capture(const ged_driver_t *driver, aclmdlRI capture) {
  return CALL(aclmdlRIDestroy, capture);
}

/* Operators. */

enum { HOST_BYTES_PER_CALL = 2048 }; /* An estimate of what CANN keeps for an aclnn call. */

static bool has_operator(const ged_driver_t *driver, const ged_kernel_t *kernel) {
  return ged_aclnn_runs(cann_of(driver), kernel);
}

static ged_status_t prepare_operator(const ged_driver_t *driver, const ged_kernel_t *kernel,
                                     const size_t *output_extents, size_t workspace_bytes,
                                     ged_device_operator_t *out) {
  ged_aclnn_operator_t *op;
  GED_TRY(ged_aclnn_prepare(cann_of(driver), kernel, output_extents, workspace_bytes, &op));
  *out = (ged_device_operator_t){op, ged_aclnn_scratch_bytes(op),
                                 ged_aclnn_call_count(op) * HOST_BYTES_PER_CALL,
                                 ged_aclnn_takes_indices(op)};
  return GED_OK;
}

static void destroy_operator(const ged_device_operator_t *op) { ged_aclnn_destroy(op->handle); }

static ged_status_t launch_operator(const ged_device_operator_t *op, void *const *addresses,
                                    void *scratch, aclrtStream stream) {
  return ged_aclnn_launch(op->handle, addresses, scratch, stream);
}

static ged_status_t check_indices(const ged_device_operator_t *op) {
  return ged_aclnn_check(op->handle);
}

/* Collectives. */

enum { BYTES = HCCL_DATA_TYPE_INT8 };

/* HCCL sums no unsigned type, but the sign makes no difference to the bits. */
static const int summed_types[GED_DTYPE_END] = {
    [GED_F32] = HCCL_DATA_TYPE_FP32,  [GED_I8] = HCCL_DATA_TYPE_INT8,
    [GED_U8] = HCCL_DATA_TYPE_INT8,   [GED_I16] = HCCL_DATA_TYPE_INT16,
    [GED_U16] = HCCL_DATA_TYPE_INT16, [GED_I32] = HCCL_DATA_TYPE_INT32,
    [GED_U32] = HCCL_DATA_TYPE_INT32, [GED_I64] = HCCL_DATA_TYPE_INT64,
    [GED_U64] = HCCL_DATA_TYPE_INT64};

_Static_assert(sizeof(HcclRootInfo) <= sizeof(ged_comm_id_t), "an id holds HCCL's root info");

/* The environment variable takes precedence over HcclSetConfig. */
static ged_status_t create_comm_id(const ged_driver_t *driver, ged_comm_id_t *out) {
  const char *variable = getenv("HCCL_DETERMINISTIC");
  if (variable && strcasecmp(variable, "true") != 0 && strcasecmp(variable, "strict") != 0)
    return ged_error(GED_FAILED_PRECONDITION,
                     "HCCL_DETERMINISTIC is \"%s\", so sums among ranks would differ between runs: "
                     "start ged without that variable",
                     variable);
  GED_TRY(CALL(HcclSetConfig, HCCL_DETERMINISTIC, (HcclConfigValue){1}));
  return CALL(HcclGetRootInfo, (HcclRootInfo *)out->bytes);
}

static ged_status_t create_comm(const ged_driver_t *driver, const ged_comm_id_t *id, uint32_t size,
                                uint32_t index, HcclComm *out) {
  return CALL(HcclCommInitRootInfo, size, (const HcclRootInfo *)id->bytes, index, out);
}

static ged_status_t destroy_comm(const ged_driver_t *driver, HcclComm comm) {
  return CALL(HcclCommDestroy, comm);
}

static ged_status_t all_reduce(const ged_driver_t *driver, const ged_comm_sum_t *sum, HcclComm comm,
                               aclrtStream stream) {
  return CALL(HcclAllReduce, sum->terms, sum->sums, sum->count, summed_types[sum->dtype],
              HCCL_REDUCE_SUM, comm, stream);
}

static ged_status_t reduce_scatter(const ged_driver_t *driver, const ged_comm_sum_t *sum,
                                   HcclComm comm, aclrtStream stream) {
  return CALL(HcclReduceScatter, sum->terms, sum->sums, sum->count, summed_types[sum->dtype],
              HCCL_REDUCE_SUM, comm, stream);
}

static ged_status_t all_gather(const ged_driver_t *driver, void *part, void *whole,
                               size_t part_bytes, HcclComm comm, aclrtStream stream) {
  return CALL(HcclAllGather, part, whole, part_bytes, BYTES, comm, stream);
}

static ged_status_t all_to_all(const ged_driver_t *driver, void *given, void *taken,
                               size_t part_bytes, HcclComm comm, aclrtStream stream) {
  return CALL(HcclAlltoAll, given, part_bytes, BYTES, taken, part_bytes, BYTES, comm, stream);
}

static ged_status_t send_bytes(const ged_driver_t *driver, void *data, size_t bytes, uint32_t to,
                               HcclComm comm, aclrtStream stream) {
  return CALL(HcclSend, data, bytes, BYTES, to, comm, stream);
}

static ged_status_t receive_bytes(const ged_driver_t *driver, void *data, size_t bytes,
                                  uint32_t from, HcclComm comm, aclrtStream stream) {
  return CALL(HcclRecv, data, bytes, BYTES, from, comm, stream);
}

static const ged_driver_t table = {
    .backend_name = "ascend",
    .library_name = "CANN",
    .destroy = destroy,
    .count_devices = count_devices,
    .open_device = open_device,
    .close_device = close_device,
    .identify = identify,
    .create_context = create_context,
    .destroy_context = destroy_context,
    .make_current = make_current,
    .allocate = allocate,
    .release = release,
    .allocate_pinned = allocate_pinned,
    .release_pinned = release_pinned,
    .measure_memory = measure_memory,
    .zero = zero,
    .copy = copy,
    .queue_copy = queue_copy,
    .queue_fill = queue_fill,
    .create_stream = create_stream,
    .destroy_stream = destroy_stream,
    .query_stream = query_stream,
    .synchronize_stream = synchronize_stream,
    .abort_stream = abort_stream,
    .create_event = create_event,
    .destroy_event = destroy_event,
    .record_event = record_event,
    .wait_event = wait_event,
    .elapsed_ms = elapsed_ms,
    .begin_capture = begin_capture,
    .end_capture = end_capture,
    .replay_capture = replay_capture,
    .destroy_capture = destroy_capture,
    .has_operator = has_operator,
    .prepare_operator = prepare_operator,
    .destroy_operator = destroy_operator,
    .launch_operator = launch_operator,
    .check_indices = check_indices,
    .create_comm_id = create_comm_id,
    .create_comm = create_comm,
    .destroy_comm = destroy_comm,
    .all_reduce = all_reduce,
    .reduce_scatter = reduce_scatter,
    .all_gather = all_gather,
    .all_to_all = all_to_all,
    .send = send_bytes,
    .receive = receive_bytes,
};

ged_status_t ged_ascend_create_driver(ged_driver_t **out) {
  ged_cann_t cann;
  GED_TRY(ged_cann_load(&cann));
  int code = cann.aclInit(NULL);
  if (code != ACL_ERROR_REPEAT_INITIALIZE) GED_TRY(ged_cann_status(&cann, "aclInit", code));
  ascend_driver_t *ascend = GED_CALLOC(ascend_driver_t);
  *ascend = (ascend_driver_t){table, cann};
  ged_driver_t *driver = *out = &ascend->common;
  driver->library_path = cann.runtime_path;
  if (!cann.aclrtStreamAbort) driver->abort_stream = NULL;
  if (!cann.aclmdlRICaptureBegin) driver->begin_capture = NULL;
  return GED_OK;
}
