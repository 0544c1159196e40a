#include "core/target/target.h"

#include <math.h>
#include <strings.h>

#include "core/target/ascend_ops.h"

const char *const ged_engine_names[GED_ENGINE_COUNT] = {
    [GED_ENGINE_HOST] = "DNN_VM_HOST_CPU", [GED_ENGINE_AI_CORE] = "AIcoreEngine",
    [GED_ENGINE_AI_CPU] = "DNN_VM_AICPU",  [GED_ENGINE_TRANSFER] = "DNN_VM_RTS",
    [GED_ENGINE_COLLECTIVE] = "DNN_HCCL",
};

#define GIB ((uint64_t)1 << 30)

/* PCIe 4.0 x16. The cost model counts a transfer's bytes twice, as read and as written. */
#define LINK_BANDWIDTH 2.5e10

/* HCCS, as one direction of one pair of devices has it. */
#define PEER_BANDWIDTH 2.8e10

#define HOST_COSTS                                                                                 \
  { .launch_time = 1e-6, .bandwidth = 2e10, .flops = 1e11 }

/* Limits and padding follow the CANN runtime. The cost figures are estimates that only rank one
 * schedule against another: none was measured on a device. */
#define ASCEND_910B(soc, memory, cube_flops, bytes_per_second)                                     \
  {                                                                                                \
    .name = (soc), .accelerator = true, .memory_bytes = (memory)*GIB, .alignment = 512,            \
    .granule = 32, .guard = 32, .max_streams = 1984, .max_events = 65536,                          \
    .max_stream_tasks = 2013, .vector_engine = GED_ENGINE_AI_CORE,                                 \
    .scalar_engine = GED_ENGINE_AI_CPU,                                                            \
    .vector_dtypes = ~(1U << GED_F64 | 1U << GED_U16 | 1U << GED_U32 | 1U << GED_U64),             \
    .computes = ged_ascend_computes, .event_time = 2e-6,                                           \
    .engines = {[GED_ENGINE_HOST] = HOST_COSTS,                                                    \
                [GED_ENGINE_AI_CORE] = {4e-6, (bytes_per_second), (cube_flops)},                   \
                [GED_ENGINE_AI_CPU] = {4e-6, (bytes_per_second), 1e10},                            \
                [GED_ENGINE_TRANSFER] = {1e-5, 2 * LINK_BANDWIDTH, INFINITY},                      \
                [GED_ENGINE_COLLECTIVE] = {2e-5, PEER_BANDWIDTH, INFINITY}},                       \
  }

static const ged_target_t targets[] = {
    /* A plan is the same on every machine, so the host's real memory is met at load. */
    {.name = "host",
     .memory_bytes = (uint64_t)1 << 60,
     .alignment = 64,
     .granule = 64,
     .max_streams = 64,
     .max_events = 65536,
     .max_stream_tasks = UINT32_MAX,
     .event_time = 1e-5,
     .engines = {[GED_ENGINE_HOST] = HOST_COSTS,
                 [GED_ENGINE_TRANSFER] = HOST_COSTS,
                 [GED_ENGINE_COLLECTIVE] = {1e-5, 1e10, INFINITY}}},
    ASCEND_910B("Ascend910B1", 64, 100e12, 1.6e12),
    ASCEND_910B("Ascend910B2", 64, 95e12, 1.6e12),
    ASCEND_910B("Ascend910B3", 64, 80e12, 1.6e12),
    ASCEND_910B("Ascend910B4", 32, 70e12, 0.8e12),
};

ged_status_t ged_target_find(const char *name, const ged_target_t **out) {
  char known[128] = "";
  for (size_t i = 0, used = 0; i < GED_COUNT(targets); i++) {
    *out = &targets[i];
    if (!*name || strcasecmp(name, targets[i].name) == 0) return GED_OK;
    used +=
        (size_t)snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", (*out)->name);
  }
  *out = NULL;
  return ged_invalid("there is no target \"%s\"; the targets are %s", name, known);
}

/* A collective never leaves the device. */
bool ged_target_computes(const ged_target_t *target, const ged_call_t *call,
                         const ged_type_t *result) {
  return !target->accelerator || ged_op_is(call->op, GED_COLLECTIVE) || call->op == GED_OP_RANK ||
         target->computes(call, result);
}

/* An all-reduce goes round a ring twice. Most others move the rows that a rank lacks or gives up.
 */
double ged_collective_bytes(const ged_call_t *call, const ged_type_t *result, int64_t ranks) {
  double given = (double)ged_type_bytes(call->inputs[0]), taken = (double)ged_type_bytes(result);
  if (call->op == GED_OP_SEND_RECEIVE) return fmax(given, taken);
  return call->op == GED_OP_ALL_REDUCE ? 2 * given * (double)(ranks - 1) / (double)ranks
                                       : fabs(taken - given);
}

double ged_collective_seconds(const ged_target_t *target, const ged_call_t *call,
                              const ged_type_t *result, int64_t ranks) {
  const struct ged_engine_costs *costs = &target->engines[GED_ENGINE_COLLECTIVE];
  return costs->launch_time + ged_collective_bytes(call, result, ranks) / costs->bandwidth;
}

double ged_transfer_seconds(const ged_target_t *target, int64_t bytes) {
  const struct ged_engine_costs *costs = &target->engines[GED_ENGINE_TRANSFER];
  return costs->launch_time + 2 * (double)bytes / costs->bandwidth;
}

int64_t ged_target_padded(const ged_target_t *target, int64_t bytes) {
  return ged_round_up(bytes, target->granule) + target->guard;
}
