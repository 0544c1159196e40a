/* The phases of the daemon's life that open and close what it serves: the memory budget, the
 * device, the state folder and the sessions. */
#include "daemon/lifecycle.h"
#include "session/state/durable/reclaim.h"
#include "session/state/durable/restore.h"

ged_status_t ged_daemon_open_resources(ged_daemon_t *daemon) {
  const ged_config_t *config = daemon->config;
  daemon->budget.limit = config->memory_bytes;
  ged_device_options_t options = {config->backend, (int)config->threads, &daemon->budget,
                                  .device_ids = config->device_ids};
  GED_TRY(ged_device_open(&options, &daemon->device));
  GED_TRY(ged_resident_monitor_start(&daemon->budget, &daemon->resident_monitor));
  if (!config->state_dir) return GED_OK;
  ged_status_t status = ged_lock_folder(&daemon->file_locks, config->state_dir);
  if (!status) status = ged_store_open(config->state_dir, config->store_bytes, &daemon->store);
  return ged_status_wrap(status, "cannot use the state folder %s", config->state_dir);
}

ged_status_t ged_daemon_start_service(ged_daemon_t *daemon) {
  const ged_config_t *config = daemon->config;
  ged_service_t *service = &daemon->service;
  ged_service_init(service, ged_pool_dispatcher(daemon->pool), daemon->device, &daemon->budget,
                   config->cache_bytes);
  ged_service_set_limits(service, &config->limits);
  service->stats.device = (char *)ged_device_description(daemon->device);
  service->stats.workers = config->workers;
  service->store = daemon->store;
  if (config->shared.endpoint.host)
    GED_TRY(ged_redis_cache_open(&config->shared, service->dispatcher, service->budget,
                                 &service->shared));
  if (service->store)
    GED_TRY(ged_status_wrap(ged_service_restore(service), "cannot use the state folder %s",
                            config->state_dir));
  ged_reclaimer_start(service);
  return GED_OK;
}

void ged_daemon_stop_service(ged_daemon_t *daemon) { ged_service_clear(&daemon->service); }

void ged_daemon_close_resources(ged_daemon_t *daemon) {
  ged_resident_monitor_stop(daemon->resident_monitor);
  ged_service_destroy(&daemon->service);
  ged_device_close(daemon->device);
  ged_store_close(daemon->store);
  ged_file_locks_release(&daemon->file_locks);
}
