/* world.h over Open MPI. Its library is loaded only under mpirun, so that no other command waits
 * for it or needs it. Only sends and receives are used: MPI's own reductions do not promise an
 * order of summing. */
#include <dlfcn.h>
#include <mpi.h>

#include "clients/gectl/mpi/world.h"
#include "core/base/alloc.h"

enum { MESSAGE_BYTES = 1 << 30 }; /* MPI counts in int. */

/* clang-format off */
#define EACH_FUNCTION(X)                                                                           \
  X(Abort) X(Comm_rank) X(Comm_set_errhandler) X(Comm_size) X(Error_string) X(Finalize)            \
  X(Get_count) X(Init_thread) X(Irecv) X(Isend) X(Wait)
/* clang-format on */

/* What is used of the library. Open MPI's constants are the addresses of its objects. */
static struct {
#define DECLARE(name) __typeof__(MPI_##name) *(name);
  EACH_FUNCTION(DECLARE)
  MPI_Comm world;
  MPI_Datatype byte;
  MPI_Errhandler errors_return;
  bool joined;
} mpi;

static ged_status_t load(void) {
  void *library = dlopen(GED_MPI_SONAME, RTLD_LAZY | RTLD_GLOBAL); /* Its plug-ins call it. */
  if (!library) return ged_error(GED_FAILED_PRECONDITION, "cannot load Open MPI: %s", dlerror());
#define FIND(name) mpi.name = (__typeof__(mpi.name))dlsym(library, "MPI_" #name);
  EACH_FUNCTION(FIND)
  mpi.world = dlsym(library, "ompi_mpi_comm_world");
  mpi.byte = dlsym(library, "ompi_mpi_byte");
  mpi.errors_return = dlsym(library, "ompi_mpi_errors_return");
  return GED_OK;
}

static ged_status_t check(int code) {
  if (code == MPI_SUCCESS) return GED_OK;
  char text[MPI_MAX_ERROR_STRING];
  int length;
  mpi.Error_string(code, text, &length);
  return ged_error(GED_ABORTED, "%s", text);
}

typedef struct {
  ged_link_message_t part;
  MPI_Request request;
} message_t;

static ged_status_t post(message_t *message) {
  const ged_link_message_t *part = &message->part;
  int bytes = (int)part->bytes, peer = (int)part->peer;
  return check(part->incoming
                   ? mpi.Irecv(part->data, bytes, mpi.byte, peer, 0, mpi.world, &message->request)
                   : mpi.Isend(part->data, bytes, mpi.byte, peer, 0, mpi.world, &message->request));
}

static ged_status_t await(message_t *message) {
  MPI_Status status;
  int bytes;
  GED_TRY(check(mpi.Wait(&message->request, &status)));
  if (!message->part.incoming) return GED_OK;
  GED_TRY(check(mpi.Get_count(&status, mpi.byte, &bytes)));
  if ((size_t)bytes == message->part.bytes) return GED_OK;
  return ged_invalid("%d bytes came, and %zu were due", bytes, message->part.bytes);
}

/* A parcel's last message is never full, so that one of the wrong size always shows. */
static size_t split(const ged_link_message_t *whole, message_t *out) {
  size_t full = whole->bytes / MESSAGE_BYTES;
  for (size_t i = 0; i <= full; i++) {
    out[i].part = *whole;
    if (i) out[i].part.data = (char *)whole->data + i * MESSAGE_BYTES;
    out[i].part.bytes = i < full ? MESSAGE_BYTES : whole->bytes % MESSAGE_BYTES;
  }
  return full + 1;
}

static ged_status_t exchange(const ged_link_message_t *wholes, size_t count) {
  size_t total = 0;
  for (size_t i = 0; i < count; i++) total += wholes[i].bytes / MESSAGE_BYTES + 1;
  message_t *messages = ged_allocated(calloc(total + 1, sizeof *messages));
  for (size_t i = 0, made = 0; i < count; i++) made += split(&wholes[i], messages + made);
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
  GED_TRY(load());
  GED_TRY(check(mpi.Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level)));
  mpi.joined = true;
  GED_TRY(check(mpi.Comm_set_errhandler(mpi.world, mpi.errors_return)));
  if (level < MPI_THREAD_SERIALIZED)
    return ged_error(GED_UNIMPLEMENTED, "this MPI takes calls only from the main thread");
  GED_TRY(check(mpi.Comm_rank(mpi.world, &rank)));
  GED_TRY(check(mpi.Comm_size(mpi.world, &size)));
  link = (ged_link_t){(uint32_t)rank, (uint32_t)size, exchange};
  *out = &link;
  return GED_OK;
}

void ged_mpi_leave(int exit_status) {
  if (mpi.joined && exit_status) mpi.Abort(mpi.world, exit_status);
  if (mpi.joined) mpi.Finalize();
}
