#include "clients/gectl/launch.h"

#include <stdlib.h>
#include <unistd.h>

#include "clients/gectl/mpi/world.h"
#include "core/api/message.h"
#include "core/base/map.h"
#include "core/os/machine.h"

/* 0 unless mpirun has set it. */
static long launcher_count(const char *variable) {
  const char *text = getenv(variable);
  return text ? strtol(text, NULL, 10) : 0;
}

static long process_count(void) { return launcher_count("OMPI_COMM_WORLD_SIZE"); }

ged_status_t ged_launch_check(const ged_invocation_t *invocation) {
  if (invocation->plan || process_count() < 2) return GED_OK;
  return ged_error(GED_FAILED_PRECONDITION,
                   "under mpirun, run needs --plan: first compile the model with --devices %ld",
                   process_count());
}

typedef struct {
  uint64_t plan, weights, request;
} fingerprint_t;

static fingerprint_t fingerprint(const ged_plan_t *plan, const ged_file_t *weights,
                                 const Ged__V1__RunGraphRequest *request) {
  size_t size;
  const uint8_t *file = ged_plan_file(plan, &size);
  fingerprint_t print = {ged_hash(0, file, size)};
  for (size_t i = 0; i < ged_plan_message(plan)->n_weights; i++)
    print.weights = ged_hash(print.weights, weights[i].data, weights[i].size);
  ged_arena_t scratch = {0};
  ProtobufCBinaryData packed = ged_message_pack(&scratch, &request->base);
  print.request = ged_hash(0, packed.data, packed.len);
  ged_arena_clear(&scratch);
  return print;
}

static ged_status_t pass(const ged_link_t *link, uint32_t peer, bool incoming, void *data,
                         size_t bytes) {
  return link->exchange(&(ged_link_message_t){peer, incoming, data, bytes}, 1);
}

/* Rank 0 compares, and starts no step until it has. */
static ged_status_t compare(const ged_link_t *link, fingerprint_t own) {
  if (link->rank) return pass(link, 0, false, &own, sizeof own);
  for (uint32_t rank = 1; rank < link->size; rank++) {
    fingerprint_t other;
    GED_TRY(pass(link, rank, true, &other, sizeof other));
    const char *what = other.plan != own.plan         ? "plans"
                       : other.weights != own.weights ? "weights"
                       : other.request != own.request ? "inputs or flags"
                                                      : NULL;
    if (what)
      return ged_error(GED_FAILED_PRECONDITION, "ranks 0 and %u have different %s", rank, what);
  }
  return GED_OK;
}

/* mpirun may have bound the process to fewer CPUs than its share. */
static uint32_t share_of_cpus(void) {
  long neighbours = launcher_count("OMPI_COMM_WORLD_LOCAL_SIZE");
  long share =
      ged_min(sysconf(_SC_NPROCESSORS_ONLN), ged_machine_cpu_quota()) / ged_max(neighbours, 1);
  share = ged_min(share, ged_machine_cpus());
  return share > 1 ? (uint32_t)share : 1;
}

ged_status_t ged_launch_join(ged_invocation_t *invocation, const ged_plan_t *plan,
                             const ged_file_t *weights, const Ged__V1__RunGraphRequest *request,
                             const ged_link_t **out) {
  const Ged__V1__Deployment *deployment = ged_plan_message(plan)->deployment;
  long ranks = deployment ? (long)deployment->n_ranks : 1, processes = process_count();
  *out = NULL;
  if (processes && processes != ranks)
    return ged_error(GED_FAILED_PRECONDITION, "%s needs mpirun -n %ld, not -n %ld",
                     invocation->plan, ranks, processes);
  if (processes < 2) return GED_OK;
  GED_TRY(ged_mpi_join(out));
  if (!invocation->threads) invocation->threads = share_of_cpus();
  return compare(*out, fingerprint(plan, weights, request));
}

static ged_status_t send_output(const ged_link_t *link, const Ged__V1__Tensor *tensor) {
  ged_type_t type;
  GED_TRY(ged_type_make(tensor->dtype, tensor->dims, tensor->n_dims, &type));
  GED_TRY(pass(link, 0, false, &type, sizeof type));
  return pass(link, 0, false, tensor->data.data, tensor->data.len);
}

static ged_status_t receive_output(const ged_link_t *link, uint32_t speaker, ged_arena_t *arena,
                                   Ged__V1__Tensor **tensor) {
  ged_type_t type;
  void *data;
  GED_TRY(pass(link, speaker, true, &type, sizeof type));
  size_t bytes = (size_t)ged_type_bytes(&type);
  GED_TRY(ged_arena_try_alloc(arena, bytes, (*tensor)->name, &data));
  *tensor = ged_tensor_new(arena, (*tensor)->name, &type);
  (*tensor)->data = (ProtobufCBinaryData){bytes, data};
  return pass(link, speaker, true, data, bytes);
}

ged_status_t ged_launch_collect(const ged_link_t *link, const Ged__V1__Plan *plan,
                                Ged__V1__RunGraphResponse *response, ged_arena_t *arena) {
  uint32_t speaker = 0;
  while (!plan->deployment->ranks[speaker]->returns_results) speaker++;
  for (size_t i = 0; speaker && i < response->n_outputs; i++) {
    if (link->rank == speaker) GED_TRY(send_output(link, response->outputs[i]));
    if (link->rank == 0) GED_TRY(receive_output(link, speaker, arena, &response->outputs[i]));
  }
  return GED_OK;
}
