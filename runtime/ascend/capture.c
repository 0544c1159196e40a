#include "runtime/ascend/capture.h"

#include "core/base/alloc.h"
#include "core/base/log.h"

/* A While's body alternates between the regions of what it carries, so one capture is too few. */
enum { MAX_VARIANTS = 4 };

typedef struct ged_capture {
  LIST_ENTRY(ged_capture) link;
  const ged_acl_context_t *acl_context;
  const ged_ascend_device_t *npu;
  aclrtContext context;
  const ged_ascend_kernels_t *set;
  size_t first, end; /* Its range of tasks. */
  ged_arena_t memory;
  char **bases;
  size_t base_count;
  aclmdlRI model; /* CANN continues a full stream of it in a new one, so any length fits. */
} capture_t;

static void destroy(capture_t *capture) {
  if (capture->model) {
    ged_npu_enter_to_release(capture->npu, capture->context);
    GED_RELEASE(capture->npu, aclmdlRIDestroy, capture->model);
  }
  ged_arena_clear(&capture->memory);
  free(capture);
}

typedef struct {
  const ged_acl_context_t *acl_context;
  const ged_ascend_kernels_t *set;
  const char *base;
  size_t bytes;
} ending_t;

static bool depends_on(const capture_t *capture, const ending_t *ending) {
  for (size_t i = 0; i < capture->base_count && ending->bytes; i++)
    if ((uintptr_t)capture->bases[i] - (uintptr_t)ending->base < ending->bytes) return true;
  return capture->acl_context == ending->acl_context || capture->set == ending->set;
}

static void drop(ged_ascend_devices_t *all, const ending_t *ending) {
  pthread_mutex_lock(&all->capturing);
  for (capture_t *capture = LIST_FIRST(&all->captures), *next; capture; capture = next) {
    next = LIST_NEXT(capture, link);
    if (!depends_on(capture, ending)) continue;
    LIST_REMOVE(capture, link);
    destroy(capture);
  }
  pthread_mutex_unlock(&all->capturing);
}

void ged_captures_drop_acl_context(const ged_acl_context_t *acl_context) {
  drop(acl_context->npu->all, &(ending_t){acl_context});
}

void ged_captures_drop_kernels(const ged_ascend_kernels_t *set) {
  drop(set->npu->all, &(ending_t){.set = set});
}

void ged_captures_drop_users(ged_ascend_devices_t *all, const char *base, size_t bytes) {
  drop(all, &(ending_t){.base = base, bytes});
}

/* No other thread can drop what it finds, since that uses only what the run does. */
static capture_t *find(const ged_acl_context_t *acl_context, const ged_device_program_t *work,
                       size_t *out_variants) {
  ged_ascend_devices_t *all = acl_context->npu->all;
  capture_t *capture;
  *out_variants = 0;
  pthread_mutex_lock(&all->capturing);
  LIST_FOREACH(capture, &all->captures, link) {
    if (capture->acl_context != acl_context || capture->set != ged_kernels_of(work)) continue;
    if (capture->first != work->range.first || capture->end != work->range.end) continue;
    if (memcmp(capture->bases, work->bases, capture->base_count * sizeof *work->bases) == 0) break;
    ++*out_variants;
  }
  pthread_mutex_unlock(&all->capturing);
  return capture;
}

static bool is_refusal(int code) {
  return code == ACL_ERROR_RT_FEATURE_NOT_SUPPORT || code == ACL_ERROR_RT_NO_STREAM_RESOURCE ||
         code == ACL_ERROR_RT_STREAM_CAPTURE_INVALIDATED;
}

/* Whatever invalidates a capture is taken for a refusal. If it is a real fault, launching meets it
 * again. The mode leaves other threads free to copy. */
static ged_status_t make_model(capture_t *capture, const ged_passage_t *passage,
                               bool *out_refused) {
  const ged_cann_t *cann = capture->npu->cann;
  aclrtStream stream = *capture->acl_context->streams.handles;
  int code = cann->aclmdlRICaptureBegin(stream, ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL);
  *out_refused = is_refusal(code);
  GED_TRY(ged_cann_status(cann, "aclmdlRICaptureBegin", code));
  ged_status_t status = ged_passage_queue(passage);
  code = cann->aclmdlRICaptureEnd(stream, &capture->model);
  *out_refused = is_refusal(code);
  ged_status_t ended = ged_cann_status(cann, "aclmdlRICaptureEnd", code);
  if (!status) return ended;
  ged_status_free(ended);
  return status;
}

static capture_t *create(const ged_acl_context_t *acl_context, const ged_device_program_t *work) {
  capture_t *capture = GED_CALLOC(capture_t);
  *capture = (capture_t){.acl_context = acl_context,
                         acl_context->npu,
                         acl_context->context,
                         ged_kernels_of(work),
                         work->range.first,
                         work->range.end};
  capture->base_count = work->message->n_buffers + work->message->stream_count;
  capture->bases =
      ged_arena_copy(&capture->memory, work->bases, capture->base_count * sizeof *work->bases);
  return capture;
}

/* *out stays NULL if CANN refuses. */
static ged_status_t record(ged_ascend_context_t *context, const ged_device_program_t *work,
                           capture_t **out) {
  capture_t *capture = create(context->acl_context, work);
  bool refused;
  ged_status_t status =
      make_model(capture, &(ged_passage_t){context, work, GED_EVENTS_CAPTURED}, &refused);
  if (status) {
    destroy(capture);
    if (!refused) return status;
    ged_log(GED_LOG_INFO, "capture_refused", GED_FIELDS(GED_TEXT("program", work->message->name)),
            "a program is launched kernel by kernel: %s", ged_status_message(status));
    ged_status_free(status);
    ged_kernels_of(work)->never_captured = true;
    return GED_OK;
  }
  ged_ascend_devices_t *all = context->npu->all;
  pthread_mutex_lock(&all->capturing);
  LIST_INSERT_HEAD(&all->captures, capture, link);
  pthread_mutex_unlock(&all->capturing);
  *out = capture;
  return GED_OK;
}

ged_status_t ged_capture_replay(ged_ascend_context_t *context, const ged_device_program_t *work,
                                bool *out_replayed) {
  const ged_acl_context_t *acl_context = context->acl_context;
  size_t variants;
  capture_t *capture = find(acl_context, work, &variants);
  if (!capture && variants < MAX_VARIANTS) GED_TRY(record(context, work, &capture));
  *out_replayed = capture;
  if (!capture) return GED_OK;
  if (ged_kernels_of(work)->takes_indices) ged_indices_expect(context->acl_context, work);
  return GED_CANN(acl_context->npu->cann, aclmdlRIExecuteAsync, capture->model,
                  *acl_context->streams.handles);
}
