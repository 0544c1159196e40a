#include "core/plan/plan.h"

#include <endian.h>
#include <inttypes.h>
#include <pthread.h>
#include <string.h>

#include "core/base/digest.h"
#include "core/base/wire.h"
#include "core/plan/task.h"
#include "core/verify/verify.h"

/* Version 2 added fields, and means the same by those of version 1. */
enum { FIRST_VERSION = 1, FORMAT_VERSION = 2 };
static const char magic[8] = "GEDPLAN\n";

/* Before the message in a plan file. Numbers are little-endian. */
typedef struct {
  char magic[8];
  uint64_t version;
  uint64_t message_bytes;
  ged_digest_t checksum; /* Of the message. */
} header_t;

struct ged_plan {
  atomic_size_t references;
  ged_arena_t arena; /* Holds this, the message and the file. */
  const Ged__V1__Plan *message;
  const uint8_t *file;
  size_t file_size;
  bool needs_group;
  pthread_mutex_t memo_lock; /* Guards `memo`, and `arena` once the plan is shared. */
  const void *memo;
};

static bool has_own_collectives(const Ged__V1__Plan *message) {
  for (size_t i = 0; i < message->n_programs && !message->deployment; i++)
    for (size_t j = 0; j < message->programs[i]->n_tasks; j++)
      if (ged_task_collective(message->programs[i]->tasks[j]) != GED_OP_COUNT) return true;
  return false;
}

bool ged_plan_needs_group(const ged_plan_t *plan) { return plan->needs_group; }

static ged_plan_t *adopt(ged_arena_t *arena, const Ged__V1__Plan *message, const void *file,
                         size_t file_size) {
  ged_plan_t *plan = GED_NEW(arena, ged_plan_t, 1);
  *plan = (ged_plan_t){
      1, *arena, message, file, file_size, has_own_collectives(message), PTHREAD_MUTEX_INITIALIZER};
  *arena = (ged_arena_t){.budget = arena->budget};
  return plan;
}

ged_status_t ged_plan_create(const Ged__V1__Plan *message, ged_arena_t *arena, ged_plan_t **out) {
  *out = NULL;
  GED_TRY(ged_plan_verify(message, arena->budget));
  size_t size = ged__v1__plan__get_packed_size(message);
  if (size > INT32_MAX)
    return ged_error(GED_RESOURCE_EXHAUSTED, "the plan takes %zu bytes, past protobuf's 2 GiB",
                     size);
  void *file;
  GED_TRY(ged_arena_try_alloc(arena, sizeof(header_t) + size, "the plan", &file));
  header_t *header = file;
  ged__v1__plan__pack(message, (uint8_t *)(header + 1));
  *header = (header_t){"", htole64(FORMAT_VERSION), htole64(size), ged_digest(header + 1, size)};
  memcpy(header->magic, magic, sizeof magic);
  *out = adopt(arena, message, file, sizeof *header + size);
  return GED_OK;
}

static ged_status_t check_header(const uint8_t *file, size_t size) {
  header_t header;
  if (size < sizeof magic || memcmp(file, magic, sizeof magic) != 0)
    return ged_invalid("this is not a plan file");
  if (size < sizeof header) return ged_error(GED_DATA_LOSS, "the plan file is truncated");
  memcpy(&header, file, sizeof header);
  if (le64toh(header.version) < FIRST_VERSION || le64toh(header.version) > FORMAT_VERSION)
    return ged_error(GED_UNIMPLEMENTED,
                     "the plan file has format version %" PRIu64 ", and this ged reads %d to %d",
                     le64toh(header.version), FIRST_VERSION, FORMAT_VERSION);
  size -= sizeof header;
  if (le64toh(header.message_bytes) != size)
    return ged_error(GED_DATA_LOSS,
                     "the plan file is truncated or extended: it holds %zu of %" PRIu64 " bytes",
                     size, le64toh(header.message_bytes));
  ged_digest_t checksum = ged_digest(file + sizeof header, size);
  if (memcmp(&checksum, &header.checksum, sizeof checksum) != 0)
    return ged_error(GED_DATA_LOSS, "the plan file is damaged: its checksum does not match");
  return GED_OK;
}

ged_status_t ged_plan_open(const void *file, size_t size, ged_budget_t *budget, ged_plan_t **out) {
  *out = NULL;
  GED_TRY(check_header(file, size));
  ged_arena_t arena = {.budget = budget};
  void *message = NULL, *copy = NULL;
  ged_status_t status =
      ged_wire_unpack(&ged__v1__plan__descriptor, (const char *)file + sizeof(header_t),
                      size - sizeof(header_t), &arena, &message);
  if (!status) status = ged_plan_verify(message, budget);
  if (!status) status = ged_arena_try_alloc(&arena, size, "the plan", &copy);
  if (!status) *out = adopt(&arena, message, memcpy(copy, file, size), size);
  ged_arena_clear(&arena);
  return status;
}

ged_plan_t *ged_plan_retain(ged_plan_t *plan) {
  atomic_fetch_add(&plan->references, 1);
  return plan;
}

void ged_plan_release(ged_plan_t *plan) {
  if (!plan || atomic_fetch_sub(&plan->references, 1) > 1) return;
  ged_arena_t arena = plan->arena;
  ged_arena_clear(&arena);
}

const Ged__V1__Plan *ged_plan_message(const ged_plan_t *plan) { return plan->message; }

const uint8_t *ged_plan_file(const ged_plan_t *plan, size_t *out_size) {
  *out_size = plan->file_size;
  return plan->file;
}

const void *ged_plan_memo(const ged_plan_t *plan,
                          const void *(*derive)(const ged_plan_t *plan, ged_arena_t *arena)) {
  ged_plan_t *owner = (ged_plan_t *)plan;
  pthread_mutex_lock(&owner->memo_lock);
  if (!owner->memo) owner->memo = derive(plan, &owner->arena);
  pthread_mutex_unlock(&owner->memo_lock);
  return plan->memo;
}

size_t ged_plan_arena_bytes(const ged_plan_t *plan) { return plan->arena.bytes; }
