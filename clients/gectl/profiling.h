/* Reads the environment variables PROFILING_MODE and PROFILING_OPTIONS into the build options.
 * Huawei's GraphEngine (GE) turns profiling on through them, so job scripts that were written
 * for it work with gectl too. A flag on the command line takes precedence. */
#pragma once
#include "clients/gectl/arguments.h"

/* Fills in those of the profiling options that the command line left alone. */
GED_MUST_USE ged_status_t ged_profiling_from_environment(ged_invocation_t *invocation);
