/* The `ged` program: reads the settings, starts the log, and runs the daemon (daemon.h). */
#include "core/base/log.h"
#include "daemon/daemon.h"
#include "daemon/logger.h"
#include "daemon/resident.h"
#include "taskgen/compile.h"

enum { EXIT_REFUSED = 1, EXIT_USAGE = 2 };

/* Through the log, so that the journal gets the reason as an error. */
static int refuse(ged_status_t status, const char *event) {
  ged_log(GED_LOG_ERROR, event, NULL, "%s", ged_status_message(status));
  ged_status_free(status);
  return EXIT_REFUSED;
}

/* Past the log. */
static int complain(ged_status_t status) {
  bool misused = ged_status_code(status) == GED_INVALID_ARGUMENT;
  fprintf(stderr, "ged: %s\n%s", ged_status_message(status), misused ? "Try ged --help.\n" : "");
  ged_status_free(status);
  return misused ? EXIT_USAGE : EXIT_REFUSED;
}

static int serve(const ged_config_t *config) {
  ged_logger_configure(config);
  bool has_served;
  ged_status_t status = ged_daemon_run(config, &has_served);
  return status ? refuse(status, has_served ? "stop_failed" : "start_failed") : 0;
}

static int check(const ged_config_t *config) {
  ged_status_t status = ged_daemon_check_access(config);
  if (status) return refuse(status, "config_refused");
  puts("The configuration is valid.");
  return 0;
}

static int carry_out(char *const *words, ged_config_t *config) {
  ged_status_t status = ged_config_read(words, config);
  if (ged_status_code(status) == GED_INVALID_ARGUMENT) return complain(status);
  if (status) return refuse(status, "config_refused");
  if (config->help)
    ged_config_print_help(stdout);
  else if (config->version)
    printf("ged %s\n", ged_compiler_id());
  else
    return config->check_config ? check(config) : serve(config);
  return 0;
}

int main(int count, char **words) {
  ged_configure_malloc();
  ged_status_t status = ged_logger_start();
  if (status) return complain(status);
  ged_config_t config;
  int exit_status = carry_out(words + (count > 0), &config);
  ged_arena_clear(&config.arena);
  ged_logger_stop();
  return exit_status;
}
