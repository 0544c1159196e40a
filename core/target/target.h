/* Targets: what the compiler knows of each kind of device, the host CPU or an Ascend chip.
 *
 * A target holds the device's memory size and padding rules, its limits on streams and events,
 * which ops it computes itself, and the rates that the cost model (cost.h) reads. It is plain data,
 * so a plan for a device can be compiled on a machine that has none. */
#pragma once
#include "core/ir/op.h"

/* An engine is GraphEngine's word for the unit of a device that runs a family of tasks. */
typedef enum {
  GED_ENGINE_HOST,
  GED_ENGINE_AI_CORE,    /* Ascend's matrix and vector units. */
  GED_ENGINE_AI_CPU,     /* Ascend's general-purpose cores. */
  GED_ENGINE_TRANSFER,   /* Copies between the device's memory and the host's. */
  GED_ENGINE_COLLECTIVE, /* Communication between ranks. */
  GED_ENGINE_COUNT,
  GED_COMPUTE_ENGINES = GED_ENGINE_TRANSFER /* The engines before this one compute. */
} ged_engine_t;

/* The names are GE's, as stream_max_parallel_num takes them. */
extern const char *const ged_engine_names[GED_ENGINE_COUNT];

#define GED_MAX_TARGET_BYTES ((uint64_t)1 << 60)

/* How fast an engine computes for long, which is below its peak. All zero for one that the target
 * lacks. */
typedef struct {
  double launch_seconds, bytes_per_second;
  /* Of large products, and of all other arithmetic, by element type. One left at 0 goes as fast as
   * f32. */
  double matrix_flops_per_second[GED_DTYPE_END], vector_flops_per_second[GED_DTYPE_END];
} ged_engine_rates_t;

/* How fast a link carries bytes, in one direction. */
typedef struct {
  double latency_seconds, bytes_per_second;
} ged_link_rates_t;

typedef struct ged_target {
  const char *name;
  const struct ged_target *base; /* If it comes from a file (target_file.h): the built-in one. */
  bool accelerator;              /* Its memory is not the host's. */
  uint64_t memory_bytes;
  int64_t alignment; /* Of each buffer's offset. */
  int64_t granule;   /* A buffer's size is rounded up to this... */
  int64_t guard;     /* ...and this much is added, because kernels may touch it. */
  uint32_t max_streams, max_events;
  uint32_t max_stream_tasks; /* The most tasks on a stream, unless it is a program's only one. */

  /* Whether an accelerator computes an op itself. The host engine takes the rest. */
  bool (*computes)(const ged_call_t *call, const ged_type_t *result);
  /* The bytes that its library needs beside a kernel's operands, for the plan to set aside. */
  ged_dim_t (*workspace)(const ged_call_t *call);
  /* Emits a composite in the form that its library fuses, or emits nothing and gives false. */
  bool (*rewrite)(struct ged_builder *b, const struct ged_node *node, struct ged_value **results);
  ged_engine_t vector_engine; /* Takes every op that the scalar engine need not. */
  ged_engine_t scalar_engine; /* Takes irregular ops, and dtypes outside vector_dtypes. */
  uint32_t vector_dtypes;     /* A bit for each ged_dtype_t that the vector engine takes. */

  /* For the cost model alone. */
  ged_engine_rates_t engines[GED_COMPUTE_ENGINES];
  /* A product pays for this many more results, for the cores that its last tiles leave idle, and
   * for this many more terms in each sum, for starting a tile and storing it. */
  double idle_results, fill_terms;
  double attention_efficiency; /* Fused attention's share of the rate of products. */
  double
      attention_block;  /* It pays for this many more keys for each query: it skips only blocks. */
  double event_seconds; /* The delay of a wait for another stream's event. */
  ged_link_rates_t host_link; /* Between the device and the host. */
  ged_link_rates_t peer_link; /* Between two devices of one machine. */
  int64_t peer_links;         /* With how many of those peers a device has that rate at once. */
  ged_link_rates_t network;   /* Between a device and those of other machines. */
  int64_t devices_per_node;
} ged_target_t;

static inline const ged_target_t *ged_target_base(const ged_target_t *target) {
  return target->base ? target->base : target;
}

/* Finds a built-in target by its name. An empty name is the host. Case is ignored. The error lists
 * the targets. */
GED_MUST_USE ged_status_t ged_target_find(const char *name, const ged_target_t **out);

/* Whether the target itself computes a checked call (core/ir/op.h), whose first result is of that
 * type. */
bool ged_target_computes(const ged_target_t *target, const ged_call_t *call,
                         const ged_type_t *result);

static inline bool ged_target_has_engine(const ged_target_t *target, ged_engine_t engine) {
  return engine >= GED_COMPUTE_ENGINES || target->engines[engine].bytes_per_second > 0;
}

/* The bytes that a buffer owns when its elements take `bytes`. */
int64_t ged_target_padded(const ged_target_t *target, int64_t bytes);

static inline int64_t ged_round_up(int64_t value, int64_t unit) {
  return (value + unit - 1) / unit * unit;
}
