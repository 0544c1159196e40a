/* A plan cache in Redis that the daemons of a cluster share, so that only one of them compiles
 * each graph.
 *
 * A lookup either downloads the key's plan or wins its lease: the right to compile it while the
 * other daemons wait. Plans are signed (signature.h), and docs/cache.md lists the Redis keys.
 * Only the event loop calls these functions, and it makes the callbacks. None blocks, and each
 * callback comes within a bounded time whatever the server does, so a failed Redis costs only a
 * compile. */
#pragma once
#include "core/api/summary.h"
#include "session/cache/redis/endpoint.h"
#include "session/loop/dispatcher.h"

typedef struct ged_redis_cache ged_redis_cache_t;

/* A lookup or an upload, and the lease that a lookup may have won. */
typedef struct ged_redis_operation ged_redis_operation_t;

typedef struct {
  ged_endpoint_t endpoint;
  const char *secret;      /* The cluster's, which signs plans. */
  uint32_t timeout_ms;     /* For an answer, and again for each 16 MiB of a plan. */
  uint32_t lease_seconds;  /* How long a lease outlives its holder. */
  uint32_t wait_seconds;   /* For another daemon's compile. */
  uint32_t expiry_seconds; /* Of a plan, from its last use. */
} ged_redis_cache_options_t;

/* Gets a lookup's result. The callee owns `file`, and passes it to ged_redis_cache_open_plan. If it
 * is NULL, the key is to be compiled here. `waited` says that another daemon had the lease. */
typedef void ged_found_fn(void *context, ged_blob_t *file, bool waited);

GED_MUST_USE ged_status_t ged_redis_cache_open(const ged_redis_cache_options_t *options,
                                               ged_dispatcher_t *dispatcher, ged_budget_t *budget,
                                               ged_redis_cache_t **out);

/* Closes the cache, once every operation has been dropped. It may wait for the timeout. Accepts
 * NULL. */
void ged_redis_cache_close(ged_redis_cache_t *shared);

/* On a worker: opens the plan in the file that a lookup has found, if a daemon with the secret has
 * signed it for this key. No other bytes are parsed. */
GED_MUST_USE ged_status_t ged_redis_cache_open_plan(const ged_redis_cache_t *shared,
                                                    const char *key, const ged_blob_t *file,
                                                    ged_plan_t **out);

/* The functions below accept a NULL `shared`, which means that there is no Redis. In that case, and
 * while the server is known not to answer, they return no operation and make no callback. */

void ged_redis_cache_stats(const ged_redis_cache_t *shared, Ged__V1__Stats *stats);

/* Fetches a key's plan or takes its lease, waiting while another daemon has that. `damaged` says
 * that the plan which is there is to be replaced. */
ged_redis_operation_t *ged_redis_cache_find(ged_redis_cache_t *shared, const char *key,
                                            bool damaged, ged_found_fn *on_found, void *context);

/* Sends a new plan. The callback says only that there is no more to wait for. */
ged_redis_operation_t *ged_redis_cache_publish(ged_redis_cache_t *shared, ged_plan_t *plan,
                                               void (*on_done)(void *context), void *context);

/* Whether a lookup was given up because the server was too slow. Accepts NULL. */
bool ged_redis_operation_was_late(const ged_redis_operation_t *lookup);

/* In the background, puts off a plan's expiry, or sends it if the server lacks it. */
void ged_redis_cache_offer(ged_redis_cache_t *shared, ged_plan_t *plan);

/* Ends a lookup and gives its lease back; an upload goes on. No callback follows. Accepts NULL. */
void ged_redis_operation_drop(ged_redis_operation_t *operation);
