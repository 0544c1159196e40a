/* A blocking connection to a Redis server, over TCP, TLS or a unix socket. It connects and logs
 * in when a command needs it, and again after a failure. Every read and write has a timeout.
 * Only the Redis thread (redis_thread.h) uses it. */
#pragma once
#include "session/cache/redis/endpoint.h"

/* To make one, set `endpoint` and `timeout_ms`, and zero the rest. */
typedef struct {
  ged_endpoint_t endpoint;
  uint32_t timeout_ms; /* For connecting, and for each read or write. */
  /* The latest command failed after more than half of `timeout_ms`. So that callers do not each
   * wait as long, commands then fail at once, until a ping is answered or fails quickly. Any thread
   * may read it. */
  atomic_bool stalled;
  struct redisContext *context;
  BIO *stream; /* Over the context's socket. It carries the bytes, as hiredis 0.14 has no TLS. */
} ged_redis_t;

void ged_redis_disconnect(ged_redis_t *redis);

/* Checks that the server can be used: it must run Lua scripts that write to several keys, so it
 * can be neither a read-only replica nor in cluster mode. After a failure the next command connects
 * anew, and so finds the primary that a name now stands for. */
GED_MUST_USE ged_status_t ged_redis_ping(ged_redis_t *redis);

/* Sends a command in hiredis's format. One that meets a stale connection is sent again on a new
 * one. `out` takes the integer of the reply, or is NULL if any reply but an error will do. */
GED_MUST_USE ged_status_t ged_redis_command(ged_redis_t *redis, long long *out, const char *format,
                                            ...);

/* Reads `size` bytes from `offset` of the Redis string at `key`. GED_NOT_FOUND if it does not have
 * them. */
GED_MUST_USE ged_status_t ged_redis_read(ged_redis_t *redis, const char *key, size_t offset,
                                         size_t size, void *out);
