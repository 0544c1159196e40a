#include "core/target.h"

#include <math.h>
#include <strings.h>

const char *const ged_engine_names[GED_ENGINE_COUNT] = {
    [GED_ENGINE_HOST] = "DNN_VM_HOST_CPU", [GED_ENGINE_AI_CORE] = "AIcoreEngine",
    [GED_ENGINE_AI_CPU] = "DNN_VM_AICPU",  [GED_ENGINE_TRANSFER] = "DNN_VM_RTS",
    [GED_ENGINE_COLLECTIVE] = "DNN_HCCL",
};

#define GIB ((uint64_t)1 << 30)

#define ANY (~0U)
#define REALS (1U << GED_F32 | 1U << GED_F16 | 1U << GED_BF16)

/* The ops that CANN's aclnn operators compute, alone or a few together. Products, windows and norms
 * have kernels for 16- and 32-bit floats only. An op that is not listed runs on the host. */
// clang-format off
static const uint32_t ascend_ops[GED_OP_COUNT] = {
  [GED_OP_COPY] = ANY, [GED_OP_CAST] = ANY, [GED_OP_CONCAT] = ANY, [GED_OP_PAD] = ANY,
  [GED_OP_EXTENTS] = ANY, [GED_OP_IOTA] = ANY, [GED_OP_SELECT] = ANY,
  [GED_OP_GATHER] = ANY, [GED_OP_GATHER_ELEMENTS] = ANY, [GED_OP_GATHER_ND] = ANY,
  [GED_OP_SCATTER_ELEMENTS] = ANY, [GED_OP_SCATTER_ND] = ANY,

  [GED_OP_ADD] = ANY, [GED_OP_SUB] = ANY, [GED_OP_MUL] = ANY, [GED_OP_DIV] = ANY,
  [GED_OP_POW] = ANY, [GED_OP_MAX] = ANY, [GED_OP_MIN] = ANY, [GED_OP_NEG] = ANY,
  [GED_OP_ABS] = ANY, [GED_OP_SIGN] = ANY, [GED_OP_RELU] = ANY,
  [GED_OP_EQUAL] = ANY, [GED_OP_LESS] = ANY, [GED_OP_LESS_EQUAL] = ANY, [GED_OP_IS_NAN] = ANY,
  [GED_OP_NOT] = 1U << GED_BOOL, [GED_OP_AND] = 1U << GED_BOOL, [GED_OP_OR] = 1U << GED_BOOL,
  [GED_OP_XOR] = 1U << GED_BOOL,
  [GED_OP_SQRT] = ANY, [GED_OP_EXP] = ANY, [GED_OP_LOG] = ANY, [GED_OP_TANH] = ANY,
  [GED_OP_SIGMOID] = ANY, [GED_OP_SOFTPLUS] = ANY, [GED_OP_ERF] = ANY,
  [GED_OP_GELU] = REALS, [GED_OP_GELU_TANH] = REALS,

  [GED_OP_REDUCE_SUM] = ANY, [GED_OP_REDUCE_MEAN] = ANY, [GED_OP_REDUCE_MAX] = ANY,
  [GED_OP_REDUCE_MIN] = ANY, [GED_OP_COVARIANCE] = REALS, [GED_OP_LAYER_NORM] = REALS,
  [GED_OP_SOFTMAX] = REALS, [GED_OP_LOG_SOFTMAX] = REALS, [GED_OP_SOFTMAX_GRADIENT] = REALS,
  [GED_OP_CROSS_ENTROPY] = REALS,

  [GED_OP_MATMUL] = REALS, [GED_OP_CONV] = REALS, [GED_OP_CONV_TRANSPOSE] = REALS,
  [GED_OP_CONV_FILTER_GRADIENT] = REALS, [GED_OP_MAX_POOL] = REALS, [GED_OP_AVG_POOL] = REALS,
  [GED_OP_MAX_POOL_GRADIENT] = 1U << GED_F32,

  /* A collective never leaves the device. */
  [GED_OP_ALL_REDUCE] = ANY, [GED_OP_ALL_GATHER] = ANY, [GED_OP_HALO] = ANY, [GED_OP_RANK] = ANY,
  [GED_OP_REDUCE_SCATTER] = ANY, [GED_OP_SEND_RECEIVE] = ANY,
};
// clang-format on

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
    .result_dtypes = ascend_ops, .max_rank = 8, .event_time = 2e-6,                                \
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

bool ged_target_computes(const ged_target_t *target, ged_opcode_t op, const ged_type_t *result) {
  return result->rank <= target->max_rank && (target->result_dtypes[op] >> result->dtype & 1);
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
