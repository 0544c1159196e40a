/* `gectl selftest`, which checks that a daemon's device computes correctly, as after installing
 * a new driver. It runs each graph of cases.h twice, on the daemon's back end and on the CPU in
 * this process, and compares the outputs. */
#pragma once
#include "clients/gectl/arguments.h"

/* Runs the self-test, and prints a table of the results. It is an error if any graph differs or
 * fails. */
GED_MUST_USE ged_status_t ged_selftest(ged_invocation_t *invocation);
