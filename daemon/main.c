#include "core/log.h"
#include "daemon/daemon.h"
#include "daemon/logger.h"
#include "taskgen/compile.h"

enum { EXIT_REFUSED = 1, EXIT_USAGE = 2 };

static int refuse(ged_status_t status, bool misused) {
  fprintf(stderr, "ged: %s\n%s", ged_status_message(status), misused ? "Try ged --help.\n" : "");
  ged_status_free(status);
  return misused ? EXIT_USAGE : EXIT_REFUSED;
}

static int serve(const ged_config_t *config) {
  ged_status_t status = ged_logger_start(config);
  if (status) return refuse(status, false);
  status = ged_daemon_run(config);
  int exit_status = status ? EXIT_REFUSED : 0;
  if (status) ged_log(GED_LOG_ERROR, "start_failed", NULL, "%s", ged_status_message(status));
  ged_status_free(status);
  ged_logger_stop();
  return exit_status;
}

static int check(const ged_config_t *config) {
  ged_status_t status = ged_daemon_check_access(config);
  if (status) return refuse(status, false);
  puts("The configuration is valid.");
  return 0;
}

static int carry_out(const ged_config_t *config) {
  if (config->help)
    ged_config_print_help(stdout);
  else if (config->version)
    printf("ged %s\n", ged_compiler_id());
  else if (config->check_config)
    return check(config);
  else
    return serve(config);
  return 0;
}

int main(int count, char **words) {
  ged_config_t config;
  ged_status_t status = ged_config_read(words + (count > 0), &config);
  int exit_status =
      status ? refuse(status, ged_status_code(status) == GED_INVALID_ARGUMENT) : carry_out(&config);
  ged_arena_clear(&config.arena);
  return exit_status;
}
