/* The process, its devices and their contexts. */
#include <stdlib.h>

#include "tests/cann/core/stream.h"

int aclInit(const char *config) {
  ENTER(0);
  (void)config;
  if (cann.initialised) return cann_fail(E_INITIALISED_TWICE, "it was called before");
  cann.initialised = true;
  return 0;
}

int aclFinalize(void) {
  ENTER(NEEDS_INIT | FAILS_LATE);
  cann.initialised = false;
  for (kind_t kind = 0; kind < KINDS; kind++) {
    size_t count = cann_count(kind, -1);
    if (count)
      cann_break_late(RULE_LIFETIME, __func__, "leaked: %s x %zu", cann_kind_names[kind], count);
  }
  return cann_outcome();
}

const char *aclGetRecentErrMsg(void) { return cann_take_message(); }

const char *aclrtGetSocName(void) {
  ENTER_OR(__func__, NEEDS_INIT, NULL);
  return cann.settings.soc;
}

/* The list counts for as long as it ascends among devices that exist. */
static uint32_t visible_devices(void) {
  const char *list = getenv("ASCEND_RT_VISIBLE_DEVICES");
  if (!list) return cann.settings.devices;
  uint32_t count = 0;
  for (long last = -1;; count++) {
    char *end;
    long device = strtol(list, &end, 10);
    if (end == list || device <= last || device >= (long)cann.settings.devices) return count;
    last = device;
    list = end + (*end == ',');
  }
}

int aclrtGetDeviceCount(uint32_t *count) {
  ENTER(NEEDS_INIT);
  *count = visible_devices();
  return 0;
}

static int create_context(int32_t device, context_t **out) {
  if ((uint32_t)device >= visible_devices())
    return cann_fail(E_DEVICE, "there is no device %d", device);
  void *before = cann_current_context;
  context_t *context = cann_create(CONTEXT, sizeof *context);
  context->object.device = device;
  cann_current_context = context->object.handle;
  stream_t *stream;
  int error = cann_stream_create(&stream);
  if (error) {
    cann_destroy(&context->object);
    cann_current_context = before;
    return error;
  }
  stream->is_default = true;
  context->default_stream = stream->object.handle;
  *out = context;
  return 0;
}

static int destroy_context(context_t *context) {
  static const kind_t owned[] = {STREAM, EVENT, MODEL, COMMUNICATOR};
  for (size_t i = 0; i < sizeof owned / sizeof *owned; i++) {
    EACH_OBJECT (object, owned[i])
      REQUIRE(
          object->context != context->object.handle || object->handle == context->default_stream,
          RULE_LIFETIME, E_PARAMETER, "the context still has a live %s", cann_kind_names[owned[i]]);
  }
  cann_stream_destroy(cann_find(context->default_stream, STREAM));
  cann_destroy(&context->object);
  return cann_outcome();
}

static context_t *default_context(int32_t device) {
  EACH_OBJECT (object, CONTEXT)
    if (object->device == device && ((context_t *)object)->references) return (context_t *)object;
  return NULL;
}

int aclrtSetDevice(int32_t device) {
  ENTER(NEEDS_INIT);
  context_t *context = default_context(device);
  if (!context) TRY(create_context(device, &context));
  context->references++;
  cann_current_context = context->object.handle;
  return 0;
}

int aclrtResetDevice(int32_t device) {
  ENTER(NEEDS_INIT | FAILS_LATE);
  context_t *context = default_context(device);
  REQUIRE(context, RULE_LIFETIME, E_DEVICE, "device %d is not set", device);
  if (context->references > 1) {
    context->references--;
    return cann_outcome();
  }
  REQUIRE(cann_count(CONTEXT, device) == 1, RULE_LIFETIME, E_PARAMETER,
          "the device still has a live context");
  REQUIRE(!cann_count(DEVICE_MEMORY, device), RULE_LIFETIME, E_PARAMETER,
          "the device still has live memory");
  return destroy_context(context);
}

int aclrtCreateContext(void **out, int32_t device) {
  ENTER(NEEDS_INIT);
  context_t *context = NULL;
  TRY(create_context(device, &context));
  *out = context->object.handle;
  return 0;
}

int aclrtDestroyContext(void *handle) {
  ENTER(NEEDS_INIT | FAILS_LATE);
  GET(context_t, context, handle, CONTEXT);
  return destroy_context(context);
}

int aclrtSetCurrentContext(void *handle) {
  ENTER(NEEDS_INIT);
  GET(context_t, context, handle, CONTEXT);
  cann_current_context = handle;
  return 0;
}

int aclrtCtxSetSysParamOpt(int option, int64_t value) {
  ENTER(NEEDS_CONTEXT);
  REQUIRE(!option && (value == 0 || value == 1), RULE_LIFETIME, E_PARAMETER, "unknown option");
  cann_context()->deterministic = value;
  return 0;
}

int aclrtSetSysParamOpt(int option, int64_t value) {
  ENTER(NEEDS_INIT);
  REQUIRE(!option && (value == 0 || value == 1), RULE_LIFETIME, E_PARAMETER, "unknown option");
  cann.deterministic = value;
  return 0;
}

/* Streams come and go during each wait, so the next one is sought anew, by its rising handle. */
int aclrtSynchronizeDevice(void) {
  ENTER(NEEDS_CONTEXT | FAILS_LATE);
  int device = cann_context()->object.device, first_error = 0;
  for (uintptr_t last = 0;;) {
    object_t *next = TAILQ_FIRST(&cann.objects[STREAM]);
    while (next && (next->device != device || (uintptr_t)next->handle <= last))
      next = TAILQ_NEXT(next, link);
    if (!next) return first_error ? first_error : cann_outcome();
    last = (uintptr_t)next->handle;
    int error = cann_synchronize((stream_t *)next, -1);
    if (!first_error) first_error = error;
  }
}
