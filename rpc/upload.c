#include "rpc/upload.h"

#include "core/clock.h"

/* A refused upload's memory is freed by a worker, and its whole blobs only once its client has
 * removed them. */
static const int64_t return_ns = 2000000000;
enum { RETRY_MS = 10 };

struct ged_upload {
  ged_handler_t *work, *then;
  size_t bytes;
  const char *refusal; /* Why the latest try found no room, or NULL. */
  int64_t began_ns;    /* When its first bytes were taken in, or 0. */
};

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

static void try_again(void *data) {
  ged_rpc_t *rpc = data;
  ged_rpc_fail(rpc, ged_rpc_offload(rpc, rpc->upload->bytes, try_work, tried));
  ged_rpc_release(rpc);
}

static ged_status_t tried(ged_rpc_t *rpc) {
  struct ged_upload *upload = rpc->upload;
  ged_service_t *service = rpc->service;
  const char *refusal = upload->refusal;
  upload->refusal = NULL;
  int64_t now = ged_now_ns();
  if (!refusal) {
    if (!upload->began_ns && upload->bytes) upload->began_ns = now;
    return upload->then(rpc);
  }
  if (upload->began_ns && upload->began_ns < service->upload_refused_ns &&
      now - service->upload_refused_ns < return_ns) {
    service->executor->set_alarm(service->executor, RETRY_MS, try_again, ged_rpc_retain(rpc));
    return GED_OK;
  }
  if (upload->began_ns) service->upload_refused_ns = now; /* If not, it has nothing to give back. */
  return ged_error(GED_RESOURCE_EXHAUSTED, "%s", refusal);
}

ged_status_t ged_rpc_offload_upload(ged_rpc_t *rpc, size_t bytes, ged_handler_t *work,
                                    ged_handler_t *then) {
  if (!rpc->upload) rpc->upload = GED_NEW(&rpc->arena, struct ged_upload, 1);
  *rpc->upload = (struct ged_upload){work, then, bytes, .began_ns = rpc->upload->began_ns};
  return ged_rpc_offload(rpc, bytes, try_work, tried);
}
