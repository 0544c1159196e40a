/* The daemon's top level, which main calls with the parsed settings. It opens the device and the
 * state folder, serves gRPC on a libuv event loop until a signal comes, lets the calls in flight
 * end, checkpoints the sessions, and stops. */
#pragma once
#include "daemon/config.h"

/* Serves until SIGTERM or SIGINT, and lets the calls in flight end. A second signal, or the end of
 * drain_seconds, cancels them. Fails if it cannot start or, having served, cannot checkpoint. */
GED_MUST_USE ged_status_t ged_daemon_run(const ged_config_t *config, bool *out_has_served);

/* Checks the settings' certificates, administrators (`operators`) and addresses as a start would,
 * but binds no address. */
GED_MUST_USE ged_status_t ged_daemon_check_access(const ged_config_t *config);
