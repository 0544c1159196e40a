/* The daemon's shared state: the table of sessions, and all that they have in common, such as
 * the device, the memory budget, the plan caches, the state folder and the counters.
 *
 * The daemon makes one, and every RPC handler reaches it through its call. Only the event loop
 * changes it, so it needs no lock. */
#pragma once
#include <time.h>

#include "session/cache/cache.h"
#include "session/cache/history.h"
#include "session/cache/redis/shared_plans.h"
#include "session/loop/limits.h"
#include "session/loop/quota.h"
#include "session/store/store.h"

typedef struct ged_reclaimer ged_reclaimer_t;

/* What all sessions share. */
typedef struct {
  ged_dispatcher_t *dispatcher;
  ged_device_t *device;
  ged_budget_t *budget;
  ged_cache_t cache;
  ged_table_t sessions; /* By id. */
  ged_table_t searches; /* Searches for plans that a build may join, by key. */
  ged_table_t groups;   /* Groups (group.h) that have not broken, by owner and name. */
  ged_table_t accounts; /* By identity. */
  ged_limits_t limits;
  /* The identities that may list and close any session, ending in NULL. Borrowed; may be NULL. */
  const char *const *operators;
  Ged__V1__Stats stats; /* The counters, and what the daemon says of itself. */
  time_t started;
  int64_t upload_refused_ns;  /* When an upload was last refused: see rpc/upload.h. */
  ged_store_t *store;         /* NULL without a state folder. */
  ged_reclaimer_t *reclaimer; /* See durable/reclaim.h. NULL until the daemon starts it. */
  ged_redis_cache_t *shared;  /* NULL without Redis. */
  ged_history_t *history;
  size_t failed_checkpoints; /* Among those that ged_service_clear began. */
} ged_service_t;

void ged_service_init(ged_service_t *service, ged_dispatcher_t *dispatcher, ged_device_t *device,
                      ged_budget_t *budget, size_t cache_bytes);

/* Ends every session, with a checkpoint if there is a state folder, and empties the cache. The
 * workers must keep running until the work that this gives them is done. */
void ged_service_clear(ged_service_t *service);

/* Frees what ged_service_clear leaves, once that work is done. Accepts a zeroed service. */
void ged_service_destroy(ged_service_t *service);

/* Sets the limits on callers, which hold for what is asked from then on. Call it before serving,
 * and again at any time. */
void ged_service_set_limits(ged_service_t *service, const ged_limits_t *limits);

Ged__V1__Stats ged_service_stats(const ged_service_t *service);
