#include "session/state/service.h"

#include "session/state/durable/autosave.h"
#include "session/state/durable/reclaim.h"
#include "taskgen/compile.h"

void ged_service_init(ged_service_t *service, ged_dispatcher_t *dispatcher, ged_device_t *device,
                      ged_budget_t *budget, size_t cache_bytes) {
  *service = (ged_service_t){dispatcher, device, budget, .stats = GED__V1__STATS__INIT,
                             .started = time(NULL)};
  ged_cache_init(&service->cache, dispatcher, budget, cache_bytes);
  service->history = ged_history_create();
  ged_table_init(&service->sessions);
  ged_table_init(&service->searches);
  ged_table_init(&service->groups);
  ged_table_init(&service->accounts);
  atomic_store(&budget->part_limit, SIZE_MAX);
}

void ged_service_set_limits(ged_service_t *service, const ged_limits_t *limits) {
  service->limits = *limits;
  atomic_store(&service->budget->part_limit, limits->max_session_bytes);
  atomic_store(&service->budget->reserve_bytes, limits->reserve_bytes);
}

void ged_service_clear(ged_service_t *service) {
  ged_reclaimer_stop(service->reclaimer);
  for (ged_session_t *session; (session = ged_table_oldest(&service->sessions));) {
    ged_autosave_at_exit(session);
    ged_session_end(session);
  }
  /* The limit of 0 also keeps out the plan of a compile that is still on a worker. */
  ged_cache_set_limit(&service->cache, 0);
}

void ged_service_destroy(ged_service_t *service) {
  ged_redis_cache_close(service->shared);
  ged_reclaimer_destroy(service->reclaimer);
  ged_history_destroy(service->history);
}

Ged__V1__Stats ged_service_stats(const ged_service_t *service) {
  Ged__V1__Stats stats = service->stats;
  stats.compiler = (char *)ged_compiler_id();
  time_t now = time(NULL);
  stats.uptime_seconds = now > service->started ? (uint64_t)(now - service->started) : 0;
  stats.sessions = (uint32_t)service->sessions.size;
  stats.memory_bytes = atomic_load(&service->budget->used);
  stats.memory_overhead_bytes = atomic_load(&service->budget->overhead_bytes);
  stats.memory_limit_bytes = service->budget->limit;
  stats.cache_plans = (uint32_t)service->cache.plans.size;
  stats.cache_bytes = service->cache.bytes;
  stats.cache_limit_bytes = service->cache.limit;
  stats.cache_evictions = service->cache.evictions;
  ged_redis_cache_stats(service->shared, &stats);
  if (service->store) ged_store_stats(service->store, &stats);
  return stats;
}
