/* Takes core/base/log.h's events, and gRPC's messages, to standard error or the journal.
 *
 * A regular file is written at once. Anything else has a reader who may stop reading, so a thread
 * writes to it from a bounded queue; what does not fit is dropped, counted and reported. */
#pragma once
#include "daemon/config.h"

/* Starts logging with the default level and format, so that a fault in the settings can be logged
 * too. */
GED_MUST_USE ged_status_t ged_logger_start(void);

/* Changes the level and the format. */
void ged_logger_configure(const ged_config_t *config);

/* Waits, for a second at most, until all that was logged is written. */
void ged_logger_flush(void);

/* How many events have been dropped so far. */
uint64_t ged_logger_dropped(void);

/* Flushes, and logs no more. */
void ged_logger_stop(void);
