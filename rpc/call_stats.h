/* Counts the calls of each gRPC method by status code and by duration, for the Prometheus
 * metrics, and logs failed calls at a bounded rate. Only the event loop uses it. */
#pragma once
#include "rpc/call.h"

enum { GED_CODE_COUNT = 17, GED_LATENCY_BUCKETS = 16 };

/* Each bucket's greatest duration, in seconds. */
extern const double ged_latency_bounds[GED_LATENCY_BUCKETS];

/* "OK", "NOT_FOUND" and so on. */
const char *ged_code_name(ged_code_t code);

typedef struct {
  const ged_method_t *method; /* NULL for the calls of methods that do not exist. */
  const char *name;
  uint64_t started;
  uint64_t ended[GED_CODE_COUNT];
  uint64_t latencies[GED_LATENCY_BUCKETS]; /* A call is in one bucket, or beyond the last. */
  double seconds;
} ged_method_stats_t;

typedef struct {
  ged_arena_t arena;
  GED_VEC(ged_method_stats_t) methods;
  /* The lines logged and left out in the current second, so that a client who fails in a loop
   * cannot fill the disk. */
  int64_t log_second;
  uint32_t logged, unlogged;
} ged_call_stats_t;

/* A call that is being timed. */
typedef struct {
  ged_call_stats_t *stats;
  ged_method_stats_t *row;
  int64_t start_ns;
} ged_timing_t;

/* The caller clears stats->arena when it is done. */
void ged_call_stats_init(ged_call_stats_t *stats);

/* Counts a call's start. `method` is NULL for a method that does not exist. */
ged_timing_t ged_call_stats_start(ged_call_stats_t *stats, const ged_method_t *method);

/* Counts a call's end, once for each start. `identity` is the caller's, or NULL. */
void ged_call_stats_end(const ged_timing_t *timing, ged_code_t code, const char *message,
                        const char *identity);
