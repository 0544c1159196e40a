/* Opens and closes the platform and its devices, and holds the accelerators' ged_backend_t. */
#include "runtime/accelerator/device.h"

#include <inttypes.h>

#include "core/base/alloc.h"
#include "core/base/log.h"
#include "runtime/accelerator/context.h"
#include "runtime/accelerator/kernels.h"

void ged_accelerator_log_failure(const ged_accelerator_t *accelerator, ged_status_t status) {
  if (!status) return;
  ged_log(GED_LOG_WARNING, "device_release_failed",
          GED_FIELDS(GED_NUMBER("device", accelerator->id)), "%s", ged_status_message(status));
  ged_status_free(status);
}

/* All that is to be released would leak without a current context, so this tries twice. */
void ged_accelerator_enter_to_release(const ged_accelerator_t *accelerator,
                                      ged_context_handle_t context) {
  ged_status_t status = ged_accelerator_enter(accelerator, context);
  if (!status) return;
  ged_accelerator_log_failure(accelerator, status);
  ged_accelerator_log_failure(accelerator, ged_accelerator_enter(accelerator, context));
}

static ged_status_t open_accelerator(ged_accelerator_t *accelerator) {
  if (accelerator->context) return GED_OK;
  if (!accelerator->is_open) GED_TRY(GED_DRIVER(accelerator->driver, open_device, accelerator->id));
  accelerator->is_open = true;
  ged_context_handle_t context;
  GED_TRY(GED_DRIVER(accelerator->driver, create_context, accelerator->id, &context));
  ged_status_t status = ged_accelerator_make_constants(accelerator);
  if (!status)
    accelerator->context = context;
  else
    GED_RELEASE(accelerator, destroy_context, context);
  return status;
}

/* A device that no rank needs is left alone, since other processes may be using it. */
static ged_status_t device_of_rank(ged_device_t *device, uint32_t rank, ged_device_t **out) {
  ged_platform_t *platform = ((ged_accelerator_t *)device)->platform;
  ged_accelerator_t *accelerator = &platform->accelerators[rank];
  pthread_mutex_lock(&platform->opening);
  ged_status_t status = open_accelerator(accelerator);
  pthread_mutex_unlock(&platform->opening);
  *out = &accelerator->common;
  return ged_status_wrap(status, "cannot open device %" PRId32, accelerator->id);
}

static void close_platform(ged_platform_t *platform) {
  for (ged_accelerator_t *accelerator = platform->accelerators;
       accelerator < platform->accelerators + platform->count; accelerator++) {
    if (accelerator->context) {
      ged_accelerator_enter_to_release(accelerator, accelerator->context);
      GED_RELEASE(accelerator, release, accelerator->constants);
      GED_RELEASE(accelerator, destroy_context, accelerator->context);
    }
    if (accelerator->is_open) GED_RELEASE(accelerator, close_device, accelerator->id);
  }
  platform->driver->destroy(platform->driver);
  ged_device_close(platform->host);
  pthread_mutex_destroy(&platform->opening);
  pthread_mutex_destroy(&platform->mutex);
  pthread_mutex_destroy(&platform->capturing);
  pthread_cond_destroy(&platform->changed);
  free(platform->accelerators);
  free(platform);
}

static void close_device(ged_device_t *device) {
  close_platform(((ged_accelerator_t *)device)->platform);
}

static const ged_backend_t backend = {
    .close = close_device,
    .device_of_rank = device_of_rank,
    .create_context = ged_accelerator_create_context,
    .destroy_context = ged_accelerator_destroy_context,
    .create_kernels = ged_accelerator_create_kernels,
    .destroy_kernels = ged_accelerator_destroy_kernels,
    .footprint = ged_accelerator_footprint,
    .prepare = ged_accelerator_prepare,
    .start = ged_accelerator_start,
    .wait = ged_accelerator_wait,
    .submit = ged_accelerator_submit,
    .synchronize = ged_accelerator_synchronize,
    .run_collective = ged_accelerator_run_collective,
    .wake = ged_accelerator_wake,
    .create_device_group = ged_accelerator_create_device_group,
    .destroy_device_group = ged_accelerator_destroy_device_group,
};

static ged_status_t add_accelerator(ged_platform_t *platform, unsigned long id, uint32_t present) {
  if (id >= present)
    return ged_error(GED_FAILED_PRECONDITION,
                     "there is no device %lu: %s finds %" PRIu32 ", numbered from 0", id,
                     platform->driver->library_name, present);
  for (uint32_t i = 0; i < platform->count; i++)
    if (platform->accelerators[i].id == (int32_t)id)
      return ged_invalid("device %lu is listed twice", id);
  platform->accelerators[platform->count++] =
      (ged_accelerator_t){.platform = platform, platform->driver, (int32_t)id};
  return GED_OK;
}

static ged_status_t add_listed(ged_platform_t *platform, const char *list, uint32_t present) {
  for (;; list++) {
    list += strspn(list, " ");
    if (*list < '0' || *list > '9') break;
    char *end;
    GED_TRY(add_accelerator(platform, strtoul(list, &end, 10), present));
    list = end + strspn(end, " ");
    if (!*list) return GED_OK;
    if (*list != ',') break;
  }
  return ged_invalid("numbers with commas between them are needed, such as \"0,1\"");
}

static ged_status_t add_accelerators(ged_platform_t *platform, const char *list) {
  uint32_t present = 0;
  GED_TRY(GED_DRIVER(platform->driver, count_devices, &present));
  if (!present)
    return ged_error(GED_FAILED_PRECONDITION, "%s (%s) finds no device",
                     platform->driver->library_name, platform->driver->library_path);
  platform->accelerators = ged_allocated(calloc(present, sizeof *platform->accelerators));
  if (list && *list)
    return ged_status_wrap(add_listed(platform, list, present), "device_ids \"%s\"", list);
  for (uint32_t id = 0; id < present; id++) GED_TRY(add_accelerator(platform, id, present));
  return GED_OK;
}

static void describe(ged_platform_t *platform, const char *chip, const ged_target_t *target,
                     char *text, size_t size) {
  FILE *out = ged_allocated(fmemopen(text, size - 1, "w"));
  fprintf(out, "%s: %s", platform->driver->backend_name, chip);
  if (strcmp(chip, target->name) != 0) fprintf(out, " as %s", target->name);
  fprintf(out, ", device%s", platform->count == 1 ? "" : "s");
  for (uint32_t i = 0; i < platform->count; i++)
    fprintf(out, "%c%" PRId32, i ? ',' : ' ', platform->accelerators[i].id);
  /* The real path of an install shows its version. */
  char *library = realpath(platform->driver->library_path, NULL);
  if (library) fprintf(out, ", %s", library);
  free(library);
  fclose(out);
}

static ged_status_t open_platform(ged_platform_t *platform, const ged_device_options_t *options) {
  GED_TRY(add_accelerators(platform, options->device_ids));
  GED_TRY(ged_status_wrap(open_accelerator(platform->accelerators), "cannot open device %" PRId32,
                          platform->accelerators->id));
  const char *chip;
  const ged_target_t *target;
  GED_TRY(GED_DRIVER(platform->driver, identify, &chip, &target));
  platform->backend = backend;
  platform->backend.create_packed = platform->host->backend->create_packed;
  platform->backend.destroy_packed = platform->host->backend->destroy_packed;
  platform->backend.packed_bytes = platform->host->backend->packed_bytes;
  platform->backend.packed_count = platform->host->backend->packed_count;
  for (ged_accelerator_t *accelerator = platform->accelerators;
       accelerator < platform->accelerators + platform->count; accelerator++) {
    accelerator->common =
        (ged_device_t){&platform->backend,          platform->host,       target,
                       &accelerator->memory,        &accelerator->pinned, options->budget,
                       .max_ranks = platform->count};
    ged_accelerator_init_memory(accelerator);
    describe(platform, chip, target, accelerator->common.description,
             sizeof accelerator->common.description);
  }
  return GED_OK;
}

ged_status_t ged_accelerator_open(ged_driver_t *driver, ged_device_t *host,
                                  const ged_device_options_t *options, ged_device_t **out) {
  ged_platform_t *platform = GED_CALLOC(ged_platform_t);
  *platform = (ged_platform_t){.driver = driver,
                               .host = host,
                               .opening = PTHREAD_MUTEX_INITIALIZER,
                               .mutex = PTHREAD_MUTEX_INITIALIZER,
                               .changed = PTHREAD_COND_INITIALIZER,
                               .capturing = PTHREAD_MUTEX_INITIALIZER};
  ged_status_t status = open_platform(platform, options);
  *out = status ? NULL : &platform->accelerators->common;
  if (status) close_platform(platform);
  return status;
}
