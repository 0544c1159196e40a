/* Structured logging, from any thread. An event has a level, a name, key-value fields and a
 * message. It goes to the sink, a function that the daemon installs to format and write events.
 * Without a sink nothing is logged, so library code can log whichever program it is in.
 *
 *   ged_log(GED_LOG_WARNING, "plan_damaged", GED_FIELDS(GED_TEXT("key", key)),
 *           "a stored plan is set aside: %s", ged_status_message(status));
 *
 * Event names and keys are constants in lower_snake_case. The message and the texts may be a
 * user's: the sink escapes and shortens them. A session's id or a password belongs in neither. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "core/base/status.h"

/* The numbers are syslog's priorities. */
typedef enum {
  GED_LOG_ERROR = 3,   /* The daemon or its machine is at fault, and someone should act. */
  GED_LOG_WARNING = 4, /* The daemon goes on, with less. */
  GED_LOG_INFO = 6,
  GED_LOG_DEBUG = 7, /* What happens on every call. */
} ged_log_level_t;

typedef struct {
  const char *key;  /* NULL ends a list. */
  const char *text; /* A field with a NULL text that is not a number is left out. */
  bool is_number;
  int64_t number;
} ged_log_field_t;

#define GED_TEXT(key, text) ((ged_log_field_t){key, text})
#define GED_NUMBER(key, number) ((ged_log_field_t){key, NULL, true, (int64_t)(number)})
#define GED_FIELDS(...) ((const ged_log_field_t[]){__VA_ARGS__, {NULL}})

/* Logs one event. `fields` may be NULL. The call waits for no reader of the log, and leaves errno
 * alone. */
GED_PRINTF(4, 5)
void ged_log(ged_log_level_t level, const char *event, const ged_log_field_t *fields,
             const char *format, ...);

/* Whether events of this level are logged, for a caller whose fields are costly. */
bool ged_log_wants(ged_log_level_t level);

typedef struct {
  ged_log_level_t level;
  const char *event, *message;
  const ged_log_field_t *fields; /* Not NULL. */
} ged_log_record_t;

typedef void ged_log_sink_t(const ged_log_record_t *record);

/* From now on `sink`, which may be NULL, gets the events of `level` and the graver ones, on the
 * threads that log them. */
void ged_log_route(ged_log_sink_t *sink, ged_log_level_t level);
