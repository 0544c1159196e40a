#include "core/base/status.h"

#include <stdio.h>
#include <stdlib.h>

struct ged_status {
  ged_code_t code;
  char *message;
};

/* Stands in when there is no memory even for the error. Never changed or freed. */
static struct ged_status out_of_memory = {GED_RESOURCE_EXHAUSTED, "out of memory"};

ged_status_t ged_errorv(ged_code_t code, const char *format, va_list arguments) {
  ged_status_t status = malloc(sizeof *status);
  if (!status || vasprintf(&status->message, format, arguments) < 0) {
    free(status);
    return &out_of_memory;
  }
  status->code = code;
  return status;
}

ged_status_t ged_error(ged_code_t code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  ged_status_t status = ged_errorv(code, format, arguments);
  va_end(arguments);
  return status;
}

ged_status_t ged_status_wrap(ged_status_t status, const char *format, ...) {
  if (!status) return GED_OK;
  va_list arguments;
  va_start(arguments, format);
  ged_status_t context = ged_errorv(status->code, format, arguments);
  va_end(arguments);
  ged_status_t wrapped = ged_error(status->code, "%s: %s", context->message, status->message);
  ged_status_free(context);
  ged_status_free(status);
  return wrapped;
}

ged_status_t ged_status_clone(ged_status_t status) {
  return status ? ged_error(status->code, "%s", status->message) : GED_OK;
}

ged_code_t ged_status_code(ged_status_t status) { return status ? status->code : GED_CODE_OK; }

const char *ged_status_message(ged_status_t status) { return status ? status->message : "OK"; }

void ged_status_free(ged_status_t status) {
  if (!status || status == &out_of_memory) return;
  free(status->message);
  free(status);
}
