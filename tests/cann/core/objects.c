/* Handles, which point at nothing readable, and the objects behind them. */
#include <stdlib.h>

#include "tests/cann/core/state.h"

static const size_t max_handles = (size_t)1 << 32;

const char *const cann_kind_names[KINDS] = {
    "context", "stream",    "event",      "device memory", "pinned memory", "model",       "tensor",
    "scalar",  "int array", "bool array", "tensor list",   "executor",      "communicator"};

static char *handles;
static object_t **table;
static size_t issued;

void *cann_create(kind_t kind, size_t size) {
  if (!handles) handles = cann_reserve(max_handles);
  const context_t *context = cann_context();
  object_t *object = cann_alloc(1, size);
  *object = (object_t){.kind = kind, .handle = handles + issued, .context = cann_current_context};
  object->device = context ? context->object.device : 0;
  table = cann_grow(table, issued, sizeof *table);
  table[issued++] = object;
  TAILQ_INSERT_TAIL(&cann.objects[kind], object, link);
  return object;
}

void cann_destroy(object_t *object) {
  bool describes = object->kind >= TENSOR && object->kind <= TENSOR_LIST;
  if (object->users)
    cann_break_late(describes ? RULE_EXECUTOR : RULE_CAPTURE, cann_call_name(),
                    "the %s must outlive the %s that uses it", cann_kind_names[object->kind],
                    describes ? "executor" : "model");
  table[(char *)object->handle - handles] = NULL;
  TAILQ_REMOVE(&cann.objects[object->kind], object, link);
  free(object);
}

object_t *cann_find_any(const void *handle) {
  size_t index = (uintptr_t)handle - (uintptr_t)handles;
  return index < issued ? table[index] : NULL;
}

void *cann_find(const void *handle, kind_t kind) {
  object_t *object = cann_find_any(handle);
  return object && object->kind == kind ? object : NULL;
}

void *cann_get(const void *handle, kind_t kind) {
  void *object = cann_find(handle, kind);
  if (!object)
    cann_break(RULE_LIFETIME, E_HANDLE, "%p is no live %s", handle, cann_kind_names[kind]);
  return object;
}

size_t cann_count(kind_t kind, int device) {
  size_t count = 0;
  EACH_OBJECT (object, kind) count += device < 0 || object->device == device;
  return count;
}

context_t *cann_context(void) { return cann_find(cann_current_context, CONTEXT); }

void cann_use(uses_t *uses, object_t *object) {
  uses->handles = cann_grow(uses->handles, uses->count, sizeof *uses->handles);
  uses->handles[uses->count++] = object->handle;
  object->users++;
}

void cann_drop_uses(uses_t *uses) {
  for (size_t i = 0; i < uses->count; i++) {
    object_t *object = cann_find_any(uses->handles[i]);
    if (object) object->users--;
  }
  free(uses->handles);
  *uses = (uses_t){0};
}
