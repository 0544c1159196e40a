/* gectl selftest: small graphs on the daemon's back end, beside the host's in this process. */
#pragma once
#include "clients/gectl/arguments.h"

/* Prints the table. It is an error if any graph differs or fails. */
GED_MUST_USE ged_status_t ged_selftest(ged_invocation_t *invocation);
