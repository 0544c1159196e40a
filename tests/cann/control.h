/* How a test steers and questions the double from inside its process. See README.md. */
#pragma once
#include <jansson.h>

/* Applies "name=value name=value". Aborts on a setting that it does not know. */
void cann_configure(const char *settings);

/* The caller releases the report. */
json_t *cann_report(void);
