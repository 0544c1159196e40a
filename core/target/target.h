/* What the compiler knows of a device. A target is data, so compiling needs no device. */
#pragma once
#include "core/ir/op.h"

/* An engine computes a family of ops. */
typedef enum {
  GED_ENGINE_HOST,
  GED_ENGINE_AI_CORE,
  GED_ENGINE_AI_CPU,
  GED_ENGINE_TRANSFER,   /* Copies between the two memories, on the host engine's streams. */
  GED_ENGINE_COLLECTIVE, /* Its bandwidth is what one rank can send. */
  GED_ENGINE_COUNT
} ged_engine_t;

/* The names are GE's, as stream_max_parallel_num takes them. */
extern const char *const ged_engine_names[GED_ENGINE_COUNT];

typedef struct {
  const char *name;
  bool accelerator; /* Its memory is not the host's. */
  uint64_t memory_bytes;
  int64_t alignment; /* Of each buffer's offset. */
  int64_t granule;   /* A buffer's size is rounded up to this... */
  int64_t guard;     /* ...and this much is added, because kernels may touch it. */
  uint32_t max_streams, max_events;
  uint32_t max_stream_tasks; /* Unless the program has only one stream. */

  /* What an accelerator computes itself. The host engine takes the rest. */
  bool (*computes)(const ged_call_t *call, const ged_type_t *result);
  ged_engine_t vector_engine; /* Takes every op that the scalar engine need not. */
  ged_engine_t scalar_engine; /* Takes irregular ops, and dtypes outside vector_dtypes. */
  uint32_t vector_dtypes;

  /* The cost model, in seconds and per second. */
  double event_time;
  struct ged_engine_costs {
    double launch_time, bandwidth, flops;
  } engines[GED_ENGINE_COUNT];
} ged_target_t;

/* An empty name is the host. Case is ignored. The error lists the targets. */
GED_MUST_USE ged_status_t ged_target_find(const char *name, const ged_target_t **out);

/* Whether the target itself computes a checked call, whose first result is of that type. */
bool ged_target_computes(const ged_target_t *target, const ged_call_t *call,
                         const ged_type_t *result);

/* What a collective of known shapes sends or receives on one of `ranks`, and its modelled time. */
double ged_collective_bytes(const ged_call_t *call, const ged_type_t *result, int64_t ranks);
double ged_collective_seconds(const ged_target_t *target, const ged_call_t *call,
                              const ged_type_t *result, int64_t ranks);

/* The modelled time of a copy between the device's memory and the host's. */
double ged_transfer_seconds(const ged_target_t *target, int64_t bytes);

/* The bytes that a buffer owns when its elements take `bytes`. */
int64_t ged_target_padded(const ged_target_t *target, int64_t bytes);

static inline int64_t ged_round_up(int64_t value, int64_t unit) {
  return (value + unit - 1) / unit * unit;
}
