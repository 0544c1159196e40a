/* Starts a temporary daemon when gectl finds none running, so that it works with no set-up and
 * still compiles and runs through the service.
 *
 * The daemon is the ged program in gectl's own folder. It is a child process that listens on a
 * unix socket which only this user can reach, and the system kills it when gectl ends, however
 * that happens. */
#pragma once
#include <stdint.h>
#include <sys/types.h>

#include "clients/gectl/arguments.h"

/* Zero-initialise it. */
typedef struct {
  pid_t pid;
  const char *folder; /* Holds its socket, and only this user may enter it. */
  const char *address;
} ged_private_daemon_t;

/* Starts the daemon, and returns when it is ready. Call this before starting any thread, and stop
 * the daemon whatever the result. */
GED_MUST_USE ged_status_t ged_private_daemon_start(ged_private_daemon_t *daemon,
                                                   ged_invocation_t *invocation);

/* Removes the socket's folder once a connection is up, so that not even SIGKILL leaves that
 * behind. */
void ged_private_daemon_hide(ged_private_daemon_t *daemon);

void ged_private_daemon_stop(ged_private_daemon_t *daemon);
