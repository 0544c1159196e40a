/* Starts CANN, opens its devices, and ends both in the order that it asks for. */
#include "runtime/ascend/device.h"

#include <inttypes.h>

#include "core/base/alloc.h"
#include "core/base/log.h"
#include "runtime/ascend/context.h"
#include "runtime/ascend/kernels.h"

void ged_npu_note(const ged_ascend_device_t *npu, ged_status_t status) {
  if (!status) return;
  ged_log(GED_LOG_WARNING, "device_release_failed", GED_FIELDS(GED_NUMBER("device", npu->id)), "%s",
          ged_status_message(status));
  ged_status_free(status);
}

/* All that follows would be lost without it, so it gets a second try. */
void ged_npu_enter_to_release(const ged_ascend_device_t *npu, aclrtContext context) {
  ged_status_t status = ged_npu_enter(npu, context);
  if (!status) return;
  ged_npu_note(npu, status);
  ged_npu_note(npu, ged_npu_enter(npu, context));
}

/* aclnn reads the context's option up to CANN 8.5, and the process's from 9.0. It does so in phase
 * 1, so the option also decides the workspaces that are measured at load. */
ged_status_t ged_npu_create_context(const ged_ascend_device_t *npu, aclrtContext *out) {
  aclrtContext context;
  GED_TRY(GED_CANN(npu->cann, aclrtCreateContext, &context, npu->id));
  *out = context;
  return GED_CANN(npu->cann, aclrtCtxSetSysParamOpt, ACL_OPT_DETERMINISTIC, 1);
}

static ged_status_t open_npu(ged_ascend_device_t *npu) {
  if (npu->context) return GED_OK;
  if (!npu->is_set) GED_TRY(GED_CANN(npu->cann, aclrtSetDevice, npu->id));
  npu->is_set = true;
  GED_TRY(GED_CANN(npu->cann, aclrtSetSysParamOpt, ACL_OPT_DETERMINISTIC, 1));
  aclrtContext context = NULL;
  ged_status_t status = ged_npu_create_context(npu, &context);
  if (!status) status = ged_npu_make_constants(npu);
  if (!status)
    npu->context = context;
  else if (context)
    GED_RELEASE(npu, aclrtDestroyContext, context);
  return status;
}

/* A device that no rank needs is left alone, since other processes may be using it. */
static ged_status_t device_of_rank(ged_device_t *device, uint32_t rank, ged_device_t **out) {
  ged_ascend_devices_t *all = ((ged_ascend_device_t *)device)->all;
  ged_ascend_device_t *npu = &all->npus[rank];
  pthread_mutex_lock(&all->opening);
  ged_status_t status = open_npu(npu);
  pthread_mutex_unlock(&all->opening);
  *out = &npu->common;
  return ged_status_wrap(status, "cannot open device %" PRId32, npu->id);
}

static void close_all(ged_ascend_devices_t *all) {
  for (ged_ascend_device_t *npu = all->npus; npu < all->npus + all->count; npu++) {
    if (npu->context) {
      ged_npu_enter_to_release(npu, npu->context);
      GED_RELEASE(npu, aclrtFree, npu->constants);
      GED_RELEASE(npu, aclrtDestroyContext, npu->context);
    }
    if (npu->is_set) GED_RELEASE(npu, aclrtResetDevice, npu->id);
  }
  if (all->initialised) all->cann.aclFinalize();
  ged_device_close(all->host);
  pthread_mutex_destroy(&all->opening);
  pthread_mutex_destroy(&all->meeting);
  pthread_mutex_destroy(&all->capturing);
  pthread_cond_destroy(&all->changed);
  free(all->npus);
  free(all);
}

static void close_device(ged_device_t *device) { close_all(((ged_ascend_device_t *)device)->all); }

static const ged_backend_t backend = {
    .close = close_device,
    .device_of_rank = device_of_rank,
    .create_context = ged_ascend_create_context,
    .destroy_context = ged_ascend_destroy_context,
    .create_kernels = ged_ascend_create_kernels,
    .destroy_kernels = ged_ascend_destroy_kernels,
    .footprint = ged_ascend_footprint,
    .prepare = ged_ascend_prepare,
    .start = ged_ascend_start,
    .wait = ged_ascend_wait,
    .submit = ged_ascend_submit,
    .synchronize = ged_ascend_finish,
    .run_collective = ged_ascend_carry,
    .wake = ged_ascend_wake,
    .create_device_group = ged_ascend_create_device_group,
    .destroy_device_group = ged_ascend_destroy_device_group,
};

static ged_status_t add_npu(ged_ascend_devices_t *all, unsigned long id, uint32_t present) {
  if (id >= present)
    return ged_error(GED_FAILED_PRECONDITION,
                     "there is no device %lu: CANN finds %" PRIu32 ", numbered from 0", id,
                     present);
  for (uint32_t i = 0; i < all->count; i++)
    if (all->npus[i].id == (int32_t)id) return ged_invalid("device %lu is listed twice", id);
  all->npus[all->count++] = (ged_ascend_device_t){.all = all, &all->cann, (int32_t)id};
  return GED_OK;
}

static ged_status_t add_listed(ged_ascend_devices_t *all, const char *list, uint32_t present) {
  for (;; list++) {
    list += strspn(list, " ");
    if (*list < '0' || *list > '9') break;
    char *end;
    GED_TRY(add_npu(all, strtoul(list, &end, 10), present));
    list = end + strspn(end, " ");
    if (!*list) return GED_OK;
    if (*list != ',') break;
  }
  return ged_invalid("numbers with commas between them are needed, such as \"0,1\"");
}

static ged_status_t add_npus(ged_ascend_devices_t *all, const char *list) {
  uint32_t present = 0;
  GED_TRY(GED_CANN(&all->cann, aclrtGetDeviceCount, &present));
  if (!present)
    return ged_error(GED_FAILED_PRECONDITION, "CANN (%s) finds no device", all->cann.runtime_path);
  all->npus = ged_allocated(calloc(present, sizeof *all->npus));
  if (list && *list)
    return ged_status_wrap(add_listed(all, list, present), "device_ids \"%s\"", list);
  for (uint32_t id = 0; id < present; id++) GED_TRY(add_npu(all, id, present));
  return GED_OK;
}

/* A variant, such as Ascend910B4-1, has the target that its name starts with. Any other SoC gets
 * the largest 910B's: no SoC needs more padding, and loading meets the real memory. */
static ged_status_t find_target(const char *soc, const ged_target_t **out) {
  char name[sizeof "Ascend910B1"];
  snprintf(name, sizeof name, "%s", soc);
  ged_status_t status = ged_target_find(name, out);
  bool found = !status && (*out)->accelerator;
  ged_status_free(status);
  return found ? GED_OK : ged_target_find("Ascend910B1", out);
}

static void describe(ged_ascend_devices_t *all, const char *soc, const ged_target_t *target,
                     char *text, size_t size) {
  FILE *out = ged_allocated(fmemopen(text, size - 1, "w"));
  fprintf(out, "ascend: %s", soc);
  if (strcmp(soc, target->name) != 0) fprintf(out, " as %s", target->name);
  fprintf(out, ", device%s", all->count == 1 ? "" : "s");
  for (uint32_t i = 0; i < all->count; i++)
    fprintf(out, "%c%" PRId32, i ? ',' : ' ', all->npus[i].id);
  char *library = realpath(all->cann.runtime_path, NULL); /* An install is named by its version. */
  if (library) fprintf(out, ", %s", library);
  free(library);
  fclose(out);
}

static ged_status_t open_all(ged_ascend_devices_t *all, const ged_device_options_t *options,
                             ged_status_t (*open_host)(const ged_device_options_t *,
                                                       ged_device_t **)) {
  GED_TRY(ged_cann_load(&all->cann));
  int code = all->cann.aclInit(NULL);
  if (code != ACL_ERROR_REPEAT_INITIALIZE) GED_TRY(ged_cann_status(&all->cann, "aclInit", code));
  all->initialised = true;
  GED_TRY(add_npus(all, options->device_ids));
  GED_TRY(ged_status_wrap(open_npu(all->npus), "cannot open device %" PRId32, all->npus->id));
  const char *soc = all->cann.aclrtGetSocName();
  if (!soc) return ged_error(GED_FAILED_PRECONDITION, "aclrtGetSocName names no SoC");
  const ged_target_t *target;
  GED_TRY(find_target(soc, &target));
  GED_TRY(open_host(options, &all->host));
  all->backend = backend;
  all->backend.create_packed = all->host->backend->create_packed;
  all->backend.destroy_packed = all->host->backend->destroy_packed;
  all->backend.packed_bytes = all->host->backend->packed_bytes;
  all->backend.packed_count = all->host->backend->packed_count;
  for (ged_ascend_device_t *npu = all->npus; npu < all->npus + all->count; npu++) {
    npu->common = (ged_device_t){&all->backend,          all->host,    target,
                                 &npu->memory,           &npu->pinned, options->budget,
                                 .max_ranks = all->count};
    ged_npu_init_memory(npu);
    describe(all, soc, target, npu->common.description, sizeof npu->common.description);
  }
  return GED_OK;
}

ged_status_t ged_ascend_open(const ged_device_options_t *options,
                             ged_status_t (*open_host)(const ged_device_options_t *,
                                                       ged_device_t **),
                             ged_device_t **out) {
  if (options->link)
    return ged_error(GED_UNIMPLEMENTED,
                     "the back end \"ascend\" runs all ranks in one process, and not under MPI");
  ged_ascend_devices_t *all = GED_CALLOC(ged_ascend_devices_t);
  *all = (ged_ascend_devices_t){.opening = PTHREAD_MUTEX_INITIALIZER,
                                .meeting = PTHREAD_MUTEX_INITIALIZER,
                                .changed = PTHREAD_COND_INITIALIZER,
                                .capturing = PTHREAD_MUTEX_INITIALIZER};
  ged_status_t status = open_all(all, options, open_host);
  *out = status ? NULL : &all->npus->common;
  if (status) close_all(all);
  return status;
}
