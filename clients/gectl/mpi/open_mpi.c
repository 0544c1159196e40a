/* Only sends and receives are used: MPI's own reductions do not promise an order of summing. */
#include <mpi.h>

#include "clients/gectl/mpi/world.h"
#include "core/base/alloc.h"

enum { MESSAGE_BYTES = 1 << 30 }; /* MPI counts in int. */

static ged_status_t check(int code) {
  if (code == MPI_SUCCESS) return GED_OK;
  char text[MPI_MAX_ERROR_STRING];
  int length;
  MPI_Error_string(code, text, &length);
  return ged_error(GED_ABORTED, "%s", text);
}

typedef struct {
  ged_parcel_t part;
  MPI_Request request;
} message_t;

static ged_status_t post(message_t *message) {
  const ged_parcel_t *part = &message->part;
  int bytes = (int)part->bytes, peer = (int)part->peer;
  return check(
      part->incoming
          ? MPI_Irecv(part->data, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &message->request)
          : MPI_Isend(part->data, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &message->request));
}

static ged_status_t await(message_t *message) {
  MPI_Status status;
  int bytes;
  GED_TRY(check(MPI_Wait(&message->request, &status)));
  if (!message->part.incoming) return GED_OK;
  GED_TRY(check(MPI_Get_count(&status, MPI_BYTE, &bytes)));
  if ((size_t)bytes == message->part.bytes) return GED_OK;
  return ged_invalid("%d bytes came, and %zu were due", bytes, message->part.bytes);
}

/* A parcel's last message is never full, so that one of the wrong size always shows. */
static size_t split(const ged_parcel_t *parcel, message_t *out) {
  size_t full = parcel->bytes / MESSAGE_BYTES;
  for (size_t i = 0; i <= full; i++) {
    out[i].part = *parcel;
    if (i) out[i].part.data = (char *)parcel->data + i * MESSAGE_BYTES;
    out[i].part.bytes = i < full ? MESSAGE_BYTES : parcel->bytes % MESSAGE_BYTES;
  }
  return full + 1;
}

static ged_status_t exchange(const ged_parcel_t *parcels, size_t count) {
  size_t total = 0;
  for (size_t i = 0; i < count; i++) total += parcels[i].bytes / MESSAGE_BYTES + 1;
  message_t *messages = ged_allocated(calloc(total + 1, sizeof *messages));
  for (size_t i = 0, made = 0; i < count; i++) made += split(&parcels[i], messages + made);
  ged_status_t status = GED_OK;
  for (size_t i = 0; i < total && !status; i++) status = post(&messages[i]);
  for (size_t i = 0; i < total && !status; i++)
    status = ged_status_wrap(await(&messages[i]), "with rank %u", messages[i].part.peer);
  free(messages);
  return status;
}

ged_status_t ged_mpi_join(const ged_link_t **out) {
  static ged_link_t link;
  int level, rank, size;
  GED_TRY(check(MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level)));
  GED_TRY(check(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN)));
  if (level < MPI_THREAD_SERIALIZED)
    return ged_error(GED_UNIMPLEMENTED, "this MPI takes calls only from the main thread");
  GED_TRY(check(MPI_Comm_rank(MPI_COMM_WORLD, &rank)));
  GED_TRY(check(MPI_Comm_size(MPI_COMM_WORLD, &size)));
  link = (ged_link_t){(uint32_t)rank, (uint32_t)size, exchange};
  *out = &link;
  return GED_OK;
}

void ged_mpi_leave(int exit_status) {
  int joined;
  MPI_Initialized(&joined);
  if (joined && exit_status) MPI_Abort(MPI_COMM_WORLD, exit_status);
  if (joined) MPI_Finalize();
}
