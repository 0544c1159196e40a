#include "core/target/memory_limit.h"

#include <inttypes.h>

static uint64_t add_saturating(uint64_t a, uint64_t b) {
  return a > INT64_MAX || b > INT64_MAX - a ? INT64_MAX : a + b;
}

void ged_count_buffer(ged_device_memory_t *memory, Ged__V1__Space space, uint64_t bytes) {
  switch (space) {
  case GED__V1__SPACE__SPACE_VARIABLE:
    memory->variable_bytes = add_saturating(memory->variable_bytes, bytes);
    break;
  case GED__V1__SPACE__SPACE_INPUT:
  case GED__V1__SPACE__SPACE_OUTPUT:
  case GED__V1__SPACE__SPACE_QUEUE:
  case GED__V1__SPACE__SPACE_SLOT:
    memory->io_bytes = add_saturating(memory->io_bytes, bytes);
    break;
  default: break;
  }
}

uint64_t ged_device_memory_bytes(const ged_device_memory_t *memory) {
  return add_saturating(add_saturating(memory->weight_bytes, memory->io_bytes),
                        add_saturating(memory->variable_bytes, memory->arena_bytes));
}

ged_status_t ged_over_memory_limit(const ged_device_memory_t *memory, uint64_t limit_bytes,
                                   const ged_target_t *target, const char *subject,
                                   const char *detail) {
  uint64_t total = ged_device_memory_bytes(memory);
  return ged_error(
      GED_RESOURCE_EXHAUSTED,
      "%s needs %" PRIu64 " bytes, %" PRIu64 " more than %s: %" PRIu64 " of weights, %" PRIu64
      " of inputs, outputs and slots, %" PRIu64 " of variables and %" PRIu64 " of arena%s",
      subject, total, total - limit_bytes,
      limit_bytes < target->memory_bytes ? "memory_limit" : "the target has", memory->weight_bytes,
      memory->io_bytes, memory->variable_bytes, memory->arena_bytes, detail);
}
