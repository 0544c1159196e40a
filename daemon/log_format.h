/* Formats one log record as text, as JSON, or as fields for systemd's journal. Records quote
 * clients' text, so whatever that holds, a record stays one entry of valid UTF-8 and of bounded
 * size. */
#pragma once
#include <stdio.h>

#include "core/base/log.h"

typedef enum {
  GED_LOG_TEXT,    /* A line: `ged: [level: ]message[ key=value]...` */
  GED_LOG_JSON,    /* A line that is an object. */
  GED_LOG_JOURNAL, /* A line of `NAME=value` for each of the entry's fields. */
} ged_log_format_t;

/* "error", "warning", "info" or "debug". */
const char *ged_log_level_name(ged_log_level_t level);

void ged_log_print(FILE *out, const ged_log_record_t *record, ged_log_format_t format);
