/* Communicators come and go here. */
#include <stdlib.h>
#include <string.h>

#include "tests/cann/core/group.h"

/* A root's information is its number, over and over, so that a short copy shows. */
enum { WORDS = sizeof(HcclRootInfo) / sizeof(uint32_t) };

static struct { group_t *forming; } * roots;
static uint32_t root_count;

int HcclSetConfig(int option, HcclConfigValue value) {
  ENTER(NEEDS_INIT);
  REQUIRE(!option && (uint32_t)value.value <= 2, RULE_COLLECTIVE, HCCL_PARAMETER, "unknown option");
  cann.deterministic_sums = value.value;
  return 0;
}

int HcclGetRootInfo(HcclRootInfo *info) {
  ENTER(NEEDS_CONTEXT);
  roots = cann_grow(roots, root_count, sizeof *roots);
  roots[root_count++].forming = NULL;
  for (size_t i = 0; i < WORDS; i++)
    memcpy(info->bytes + i * sizeof root_count, &root_count, sizeof root_count);
  return 0;
}

static int join(group_t *group, uint32_t rank, int device) {
  for (uint32_t i = 0; i < group->size; i++)
    REQUIRE(!group->ranks[i] || (i != rank && group->ranks[i]->object.device != device),
            RULE_COLLECTIVE, HCCL_PARAMETER, "rank %u or device %d has joined already", rank,
            device);
  communicator_t *comm = group->ranks[rank] = cann_create(COMMUNICATOR, sizeof *comm);
  comm->object.device = device;
  comm->group = group;
  comm->rank = rank;
  group->joined++;
  group->live++;
  return 0;
}

static void leave(communicator_t *comm) {
  group_t *group = comm->group;
  cann_forget_calls(group);
  group->ranks[comm->rank] = NULL;
  group->broken = true;
  if (!--group->live) free(group);
  cann_destroy(&comm->object);
  cann_notify_all();
}

static group_t *create_group(uint32_t size) {
  group_t *group = cann_alloc(1, sizeof *group);
  const char *variable = getenv("HCCL_DETERMINISTIC");
  group->size = size;
  group->deterministic = variable ? strcasecmp(variable, "false") != 0 : cann.deterministic_sums;
  return group;
}

static bool await_ranks(const group_t *group) {
  double end = cann_now_ms() + cann.settings.patience_ms;
  cann_notify_all();
  while (group->joined < group->size && !group->broken && cann_now_ms() < end) cann_await(10);
  return group->joined == group->size;
}

int HcclCommInitRootInfo(uint32_t ranks, const HcclRootInfo *info, uint32_t rank, void **out) {
  ENTER(NEEDS_CONTEXT | FAILS_LATE);
  REQUIRE(info && out, RULE_COLLECTIVE, HCCL_NULL, "an argument is NULL");
  uint32_t root;
  memcpy(&root, info->bytes, sizeof root);
  REQUIRE(root && root <= root_count &&
              !memcmp(info->bytes, info->bytes + sizeof root, sizeof *info - sizeof root),
          RULE_COLLECTIVE, HCCL_PARAMETER, "the root's information is not whole");
  REQUIRE(rank < ranks && ranks <= MAX_DEVICES, RULE_COLLECTIVE, HCCL_PARAMETER, "bad rank");
  if (!roots[root - 1].forming) roots[root - 1].forming = create_group(ranks);
  group_t *group = roots[root - 1].forming;
  REQUIRE(group->size == ranks, RULE_COLLECTIVE, HCCL_PARAMETER, "the ranks differ on their count");
  TRY(join(group, rank, cann_context()->object.device));
  int error = cann_outcome();
  group->failed |= error != 0;
  if (!await_ranks(group))
    error = cann_break(RULE_COLLECTIVE, HCCL_TIMEOUT, "the ranks did not all join at once");
  else if (!error && group->failed)
    error = cann_fail(HCCL_TIMEOUT, "another rank failed to join");
  if (roots[root - 1].forming == group) roots[root - 1].forming = NULL;
  *out = error ? NULL : group->ranks[rank]->object.handle;
  if (error) leave(group->ranks[rank]);
  return error;
}

int HcclCommInitAll(uint32_t ranks, int32_t *devices, void **out) {
  ENTER(NEEDS_INIT);
  REQUIRE(devices && out, RULE_COLLECTIVE, HCCL_NULL, "an argument is NULL");
  uint32_t seen = 0;
  for (uint32_t i = 0; i < ranks; i++) {
    REQUIRE((uint32_t)devices[i] < cann.settings.devices && !(seen >> devices[i] & 1),
            RULE_COLLECTIVE, HCCL_PARAMETER, "device %d is unknown or repeated", devices[i]);
    seen |= 1U << devices[i];
  }
  REQUIRE(ranks, RULE_COLLECTIVE, HCCL_PARAMETER, "there are no ranks");
  group_t *group = create_group(ranks);
  for (uint32_t i = 0; i < ranks; i++) {
    join(group, i, devices[i]);
    group->ranks[i]->object.context = NULL; /* Its first call decides. */
    out[i] = group->ranks[i]->object.handle;
  }
  return 0;
}

int HcclCommDestroy(void *handle) {
  ENTER(NEEDS_INIT | FAILS_LATE);
  communicator_t *comm = cann_get(handle, COMMUNICATOR);
  if (!comm) return HCCL_PARAMETER;
  leave(comm);
  return cann_outcome();
}
