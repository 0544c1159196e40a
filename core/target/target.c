#include "core/target/target.h"

#include <strings.h>

#include "core/ir/composites/composites.h"
#include "core/target/ascend_ops.h"

const char *const ged_engine_names[GED_ENGINE_COUNT] = {
    [GED_ENGINE_HOST] = "DNN_VM_HOST_CPU", [GED_ENGINE_AI_CORE] = "AIcoreEngine",
    [GED_ENGINE_AI_CPU] = "DNN_VM_AICPU",  [GED_ENGINE_TRANSFER] = "DNN_VM_RTS",
    [GED_ENGINE_COLLECTIVE] = "DNN_HCCL",
};

#define GIB ((uint64_t)1 << 30)

/* The host computes 16-bit floats in f32, and a vector holds half as many f64. */
#define HOST_FLOPS                                                                                 \
  { [GED_F32] = 1e11, [GED_F64] = 5e10 }
#define HOST_RATES                                                                                 \
  { 1e-6, 2e10, HOST_FLOPS, HOST_FLOPS }

/* docs/cost-model.md gives the source of each Ascend figure. A cube core multiplies 16^3 pairs of
 * 16-bit floats in a cycle, and a quarter as many f32. Its two vector cores take 256 bytes each. */
#define MATRIX_SHARE 0.73 /* Of the peak, in a long run. */
#define MEMORY_SHARE 0.8
#define CUBE_FLOPS(cycles) (MATRIX_SHARE * 2 * 4096 * (cycles))
#define AI_CORE_RATES(cycles, bandwidth)                                                           \
  {                                                                                                \
    4e-6, MEMORY_SHARE *(bandwidth),                                                               \
        {[GED_F32] = CUBE_FLOPS(cycles) / 4,                                                       \
         [GED_F16] = CUBE_FLOPS(cycles),                                                           \
         [GED_BF16] = CUBE_FLOPS(cycles)},                                                         \
    {                                                                                              \
      [GED_F32] = 128 * (cycles), [GED_F16] = 256 * (cycles), [GED_BF16] = 128 * (cycles)          \
    }                                                                                              \
  }

/* Limits and padding follow the CANN runtime. */
#define ASCEND_910B(soc, memory, cores, hertz, bandwidth)                                          \
  {                                                                                                \
    .name = (soc), .accelerator = true, .memory_bytes = (memory)*GIB, .alignment = 512,            \
    .granule = 32, .guard = 32, .max_streams = 1984, .max_events = 65536,                          \
    .max_stream_tasks = 2013, .vector_engine = GED_ENGINE_AI_CORE,                                 \
    .scalar_engine = GED_ENGINE_AI_CPU,                                                            \
    .vector_dtypes = ~(1U << GED_F64 | 1U << GED_U16 | 1U << GED_U32 | 1U << GED_U64),             \
    .computes = ged_ascend_computes, .workspace = ged_ascend_workspace,                            \
    .rewrite = ged_ascend_rewrite,                                                                 \
    .engines = {[GED_ENGINE_HOST] = HOST_RATES,                                                    \
                [GED_ENGINE_AI_CORE] = AI_CORE_RATES((cores) * (hertz), bandwidth),                \
                [GED_ENGINE_AI_CPU] = {4e-6,                                                       \
                                       MEMORY_SHARE * (bandwidth),                                 \
                                       {[GED_F32] = 1e10},                                         \
                                       {[GED_F32] = 1e10}}},                                       \
    .idle_results = (cores)*128 * 256 / 2.0, .fill_terms = 64, .attention_efficiency = 0.45,       \
    .attention_block = 128, .event_seconds = 2e-6, .host_link = {1e-5, 2.5e10},                    \
    .peer_link = {2e-5, 1.7e10}, .peer_links = 7, .network = {3e-5, 2e10}, .devices_per_node = 8,  \
  }

static const ged_target_t targets[] = {
    /* A plan is the same on every machine, so the host's real memory is met at load. */
    {.name = "host",
     .memory_bytes = GED_MAX_TARGET_BYTES,
     .alignment = 64,
     .granule = 64,
     .max_streams = 64,
     .max_events = 65536,
     .max_stream_tasks = UINT32_MAX,
     .engines = {[GED_ENGINE_HOST] = HOST_RATES},
     .attention_efficiency = 1,
     .event_seconds = 1e-5,
     .host_link = {1e-6, 1e10},
     .peer_link = {1e-5, 1e10},
     .peer_links = 1,
     .network = {5e-5, 1e9},
     .devices_per_node = GED_MAX_RANKS},
    ASCEND_910B("Ascend910B1", 64, 24, 1.85e9, 1.6e12),
    ASCEND_910B("Ascend910B2", 64, 24, 1.8e9, 1.6e12),
    ASCEND_910B("Ascend910B3", 64, 20, 1.8e9, 1.6e12),
    ASCEND_910B("Ascend910B4", 32, 20, 1.5e9, 0.8e12),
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
  if (ged_call_lacks_kernel(call)) return false;
  return !target->accelerator || ged_op_is(call->op, GED_COLLECTIVE) || call->op == GED_OP_RANK ||
         target->computes(call, result);
}

int64_t ged_target_padded(const ged_target_t *target, int64_t bytes) {
  return ged_round_up(bytes, target->granule) + target->guard;
}
