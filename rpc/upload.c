#include "rpc/upload.h"

#include "core/base/clock.h"

/* A refused upload's memory is freed by a worker, and its whole blobs only once its client has
 * removed them. */
static const int64_t return_ns = 2000000000;
enum { RETRY_MS = 10 };

struct ged_upload {
  int64_t began_ns;     /* When its first bytes were taken in, or 0. */
  ged_handler_t *again; /* After a wait. */
  /* The rest is ged_rpc_offload_upload's. */
  ged_handler_t *work, *then;
  size_t bytes;
  const char *refusal; /* Why the latest try found no room, or NULL. */
};

static struct ged_upload *upload_of(ged_rpc_t *rpc) {
  if (!rpc->upload) rpc->upload = GED_NEW(&rpc->arena, struct ged_upload, 1);
  return rpc->upload;
}

void ged_rpc_upload_advanced(ged_rpc_t *rpc) {
  struct ged_upload *upload = upload_of(rpc);
  if (!upload->began_ns) upload->began_ns = ged_now_ns();
}

static void end_wait(void *data) {
  ged_rpc_t *rpc = data;
  if (!ged_rpc_is_over(rpc)) ged_rpc_fail(rpc, rpc->upload->again(rpc));
  ged_rpc_release(rpc);
}

bool ged_rpc_upload_waits(ged_rpc_t *rpc, ged_handler_t *again) {
  struct ged_upload *upload = upload_of(rpc);
  ged_service_t *service = rpc->service;
  if (!upload->began_ns) return false; /* Its refusal gives no memory back to the others. */
  int64_t now = ged_now_ns();
  if (upload->began_ns >= service->upload_refused_ns ||
      now - service->upload_refused_ns >= return_ns) {
    service->upload_refused_ns = now;
    return false;
  }
  upload->again = again;
  service->dispatcher->set_alarm(service->dispatcher, RETRY_MS, end_wait, ged_rpc_retain(rpc));
  return true;
}

static ged_status_t try_work(ged_rpc_t *rpc) {
  struct ged_upload *upload = rpc->upload;
  ged_status_t status = upload->work(rpc);
  if (ged_status_code(status) != GED_RESOURCE_EXHAUSTED) return status;
  /* The call may end before `tried`, so the text goes where nothing has to free it. */
  upload->refusal = ged_arena_strdup(&rpc->arena, ged_status_message(status));
  ged_status_free(status);
  return GED_OK;
}

static ged_handler_t tried;

static ged_status_t offload(ged_rpc_t *rpc) {
  rpc->upload->refusal = NULL;
  return ged_rpc_offload(rpc, rpc->upload->bytes, try_work, tried);
}

static ged_status_t tried(ged_rpc_t *rpc) {
  const struct ged_upload *upload = rpc->upload;
  if (upload->refusal)
    return ged_rpc_upload_waits(rpc, offload)
               ? GED_OK
               : ged_error(GED_RESOURCE_EXHAUSTED, "%s", upload->refusal);
  if (upload->bytes) ged_rpc_upload_advanced(rpc);
  return upload->then(rpc);
}

ged_status_t ged_rpc_offload_upload(ged_rpc_t *rpc, size_t bytes, ged_handler_t *work,
                                    ged_handler_t *then) {
  struct ged_upload *upload = upload_of(rpc);
  upload->work = work;
  upload->then = then;
  upload->bytes = bytes;
  return offload(rpc);
}
