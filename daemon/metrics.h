/* The daemon's figures in Prometheus's text format. No label holds a client's text. */
#pragma once
#include <stdio.h>

#include "daemon/lifecycle.h"

void ged_metrics_print(FILE *out, const ged_daemon_t *daemon);
