/* Reloads the configuration file on SIGHUP. Whatever can fail, such as reading a file that a
 * setting names, is done before anything changes, so a reload takes effect wholly or not at all. */
#include "core/base/log.h"
#include "daemon/lifecycle.h"
#include "daemon/logger.h"

static void trim_store(void *store) { ged_store_trim(store); }

/* Puts every GED_AT_RELOAD setting into effect. A part copies the texts that it keeps. */
static void apply(ged_daemon_t *daemon, const ged_config_t *config) {
  ged_logger_configure(config);
  ged_service_set_limits(&daemon->service, &config->limits);
  ged_cache_set_limit(&daemon->service.cache, config->cache_bytes);
  if (!daemon->store) return;
  ged_store_set_limit(daemon->store, config->store_bytes);
  ged_dispose(daemon->service.dispatcher, trim_store, daemon->store); /* On a worker. */
}

void ged_daemon_reload(ged_daemon_t *daemon) {
  ged_config_t config;
  ged_words_t waiting = {0};
  ged_status_t status = ged_config_reread(daemon->started, &config, &waiting);
  if (!status) status = ged_daemon_load_access(daemon, &config); /* The last that can fail. */
  daemon->reload_failed = status;
  if (status) {
    ged_log(GED_LOG_ERROR, "reload_failed", NULL, "the old settings stay: %s",
            ged_status_message(status));
    ged_status_free(status);
    ged_arena_clear(&config.arena);
    return;
  }
  apply(daemon, &config);
  ged_arena_clear(&daemon->reloaded.arena);
  daemon->reloaded = config;
  daemon->config = &daemon->reloaded;
  for (size_t i = 0; i < waiting.size; i++)
    ged_log(GED_LOG_WARNING, "restart_needed", GED_FIELDS(GED_TEXT("setting", waiting.data[i])),
            "%s keeps its old value until a restart", waiting.data[i]);
  ged_log(GED_LOG_INFO, "reloaded", NULL, "reloaded the configuration");
}
