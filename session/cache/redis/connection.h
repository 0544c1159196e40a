/* A blocking connection to a Redis server, over TCP, TLS or a unix socket. It connects and logs
 * in when a command needs it, and again after a failure. Every read and write has a timeout.
 * Only the Redis thread (redis_thread.h) uses it. */
#pragma once
#include "session/cache/redis/endpoint.h"

typedef struct {
  ged_endpoint_t endpoint;
  uint32_t timeout_ms; /* For connecting, and for each read or write. */
  /* The latest exchange failed, and slowly. Commands then fail at once, until a ping has been
   * answered or refused. Any thread may read it. */
  atomic_bool stalled;
  struct redisContext *context;
  BIO *stream; /* Over the context's socket. It carries the bytes, as hiredis 0.14 has no TLS. */
} ged_redis_t;

void ged_redis_disconnect(ged_redis_t *redis);

/* Checks that the server can be used: it must run scripts that write, on keys of different Redis
 * Cluster hash slots. After a failure the next command connects anew, and so finds the primary that
 * a name now stands for. */
GED_MUST_USE ged_status_t ged_redis_ping(ged_redis_t *redis);

/* Sends a command in hiredis's format. One that meets a stale connection is sent again on a new
 * one. `out` takes the integer of the reply, or is NULL if any reply but an error will do. */
GED_MUST_USE ged_status_t ged_redis_command(ged_redis_t *redis, long long *out, const char *format,
                                            ...);

/* Reads `size` bytes from `offset` of the Redis string at `key`. GED_NOT_FOUND if it does not have
 * them. */
GED_MUST_USE ged_status_t ged_redis_read(ged_redis_t *redis, const char *key, size_t offset,
                                         size_t size, void *out);
