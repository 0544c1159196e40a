/* Prints the daemon's counters and call latencies in Prometheus's text format, for its metrics
 * page. No label holds a client's text, so clients cannot make the number of series grow. */
#pragma once
#include <stdio.h>

#include "daemon/lifecycle.h"

void ged_metrics_print(FILE *out, const ged_daemon_t *daemon);
