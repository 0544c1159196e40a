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

/* Starts the daemon, and returns when it is ready. It gets the threads, back end and devices of
 * gectl's command line, `invocation`, whose arena holds the strings in *daemon. This forks, so call
 * it before starting any thread. Call ged_private_daemon_stop even if it fails. */
GED_MUST_USE ged_status_t ged_private_daemon_start(ged_private_daemon_t *daemon,
                                                   ged_invocation_t *invocation);

/* Removes the socket and its folder, so that they are not left behind even if gectl is killed. Call
 * it once connected: no new connection can be made afterwards. */
void ged_private_daemon_hide(ged_private_daemon_t *daemon);

/* Kills the daemon, if there is one, and removes the folder. */
void ged_private_daemon_stop(ged_private_daemon_t *daemon);
