/* The limits on what callers may ask of the daemon: sizes of messages and graphs, and numbers of
 * connections, sessions and calls. The daemon fills them from its settings, and the RPC handlers
 * enforce them. Each member is the setting of that name, and docs/limits.md says what it counts. */
#pragma once
#include <stdint.h>

/* Plain data, which ged_service_set_limits replaces whole. */
typedef struct {
  uint64_t max_message_bytes, max_buffer_bytes;
  uint64_t max_graph_bytes;
  uint32_t max_graph_nodes, max_nesting;
  uint32_t max_connections;
  uint32_t max_sessions, max_calls; /* For each caller (an identity: see quota.h). */
  uint64_t max_session_bytes, reserve_bytes;
  uint32_t max_queue_depth;  /* Of one session. */
  uint32_t max_idle_seconds; /* 0 means for ever. */
} ged_limits_t;
