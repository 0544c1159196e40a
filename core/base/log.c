#include "core/base/log.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>

enum { MAX_MESSAGE_BYTES = 2048 };

static _Atomic(ged_log_sink_t *) current_sink;
static atomic_int current_level;

void ged_log_route(ged_log_sink_t *sink, ged_log_level_t level) {
  atomic_store(&current_sink, sink);
  atomic_store(&current_level, sink ? (int)level : 0);
}

bool ged_log_wants(ged_log_level_t level) { return (int)level <= atomic_load(&current_level); }

void ged_log(ged_log_level_t level, const char *event, const ged_log_field_t *fields,
             const char *format, ...) {
  ged_log_sink_t *sink = atomic_load(&current_sink);
  if (!sink || !ged_log_wants(level)) return;
  int error = errno;
  char message[MAX_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  sink(&(ged_log_record_t){level, event, message, fields ? fields : &(ged_log_field_t){NULL}});
  errno = error;
}
