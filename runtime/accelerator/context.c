/* Starts contexts, and waits for them to end. */
#include "runtime/accelerator/context.h"

#include "core/base/alloc.h"
#include "runtime/collective/rendezvous.h"

ged_context_t *ged_accelerator_create_context(ged_device_t *device) {
  ged_accelerator_context_t *context = GED_CALLOC(ged_accelerator_context_t);
  *context = (ged_accelerator_context_t){
      {device}, (ged_accelerator_t *)device, {(ged_accelerator_t *)device}};
  return &context->common;
}

static void set_state(ged_accelerator_context_t *context, unsigned state) {
  ged_platform_t *platform = context->accelerator->platform;
  pthread_mutex_lock(&platform->mutex);
  context->state = state;
  pthread_cond_broadcast(&platform->changed);
  pthread_mutex_unlock(&platform->mutex);
}

void ged_accelerator_destroy_context(ged_context_t *common) {
  ged_accelerator_context_t *context = (ged_accelerator_context_t *)common;
  if (context->has_thread) {
    set_state(context, GED_RUN_NEVER_AGAIN);
    pthread_join(context->thread, NULL);
  }
  ged_stream_set_close(&context->own);
  ged_region_free(common->device, &context->host_scratch);
  free(context);
}

/* What was queued before a failure on the host still runs, and may have failed earlier. */
static ged_status_t run(ged_accelerator_context_t *context) {
  ged_context_t *common = &context->common;
  context->stream_set = common->communicator ? ged_device_group_stream_set(context) : &context->own;
  ged_status_t status = GED_OK;
  for (bool done = false; !done && !status;) status = context->issue(context->data, true, &done);
  ged_status_t earlier = ged_accelerator_synchronize(common);
  if (!earlier) return status;
  ged_status_free(status);
  return earlier;
}

/* False once the context is being destroyed. */
static bool await_start(ged_accelerator_context_t *context) {
  ged_platform_t *platform = context->accelerator->platform;
  pthread_mutex_lock(&platform->mutex);
  while (context->state != GED_RUN_ASKED && context->state != GED_RUN_NEVER_AGAIN)
    pthread_cond_wait(&platform->changed, &platform->mutex);
  bool asked = context->state == GED_RUN_ASKED;
  if (asked) context->state = GED_RUN_GOING;
  pthread_mutex_unlock(&platform->mutex);
  return asked;
}

static void *serve(void *argument) {
  ged_accelerator_context_t *context = argument;
  while (await_start(context)) {
    context->status = run(context);
    set_state(context, GED_RUN_ENDED);
  }
  return NULL;
}

void ged_accelerator_start(ged_context_t *common, ged_issue_fn issue, void *data) {
  ged_accelerator_context_t *context = (ged_accelerator_context_t *)common;
  context->issue = issue;
  context->data = data;
  if (!common->communicator) {
    context->status = run(context);
    set_state(context, GED_RUN_ENDED);
    return;
  }
  int error = context->has_thread ? 0 : pthread_create(&context->thread, NULL, serve, context);
  context->has_thread = !error;
  if (error)
    context->status =
        ged_error(GED_RESOURCE_EXHAUSTED, "cannot start a thread: %s", strerror(error));
  set_state(context, error ? GED_RUN_ENDED : GED_RUN_ASKED);
}

static bool can_go_on(const ged_accelerator_context_t *context) {
  if (context->state == GED_RUN_NONE) return false;
  return !context->stalled || context->comm_call_count ||
         ged_communicator_released(context->common.communicator, context->common.rank);
}

/* False if it is too early to say. */
static bool find_ended(ged_context_t *const *contexts, size_t count, size_t *out_index) {
  bool going = false;
  for (*out_index = 0; *out_index < count; ++*out_index) {
    const ged_accelerator_context_t *context = (ged_accelerator_context_t *)contexts[*out_index];
    if (context->state == GED_RUN_ENDED) return true;
    going |= can_go_on(context);
  }
  return !going;
}

ged_status_t ged_accelerator_wait(ged_context_t *const *contexts, size_t count, size_t *out_index) {
  ged_platform_t *platform = ((ged_accelerator_context_t *)*contexts)->accelerator->platform;
  pthread_mutex_lock(&platform->mutex);
  while (!find_ended(contexts, count, out_index))
    pthread_cond_wait(&platform->changed, &platform->mutex);
  ged_accelerator_context_t *ended =
      *out_index < count ? (ged_accelerator_context_t *)contexts[*out_index] : NULL;
  if (ended) ended->state = GED_RUN_NONE;
  pthread_mutex_unlock(&platform->mutex);
  return ended ? ended->status : GED_OK;
}

/* The ranks of a plan for the host wait among its threads. */
void ged_accelerator_wake(ged_device_t *device) {
  ged_platform_t *platform = ((ged_accelerator_t *)device)->platform;
  pthread_mutex_lock(&platform->mutex);
  pthread_cond_broadcast(&platform->changed);
  pthread_mutex_unlock(&platform->mutex);
  platform->host->backend->wake(platform->host);
}
