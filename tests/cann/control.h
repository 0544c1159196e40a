/* Lets a C test configure the test double of CANN (tests/cann/README.md) and read what it has
 * observed.
 *
 * A test that links cann_double can change settings between calls, for example to make the next
 * allocation fail, and then asks for the report: the rules of CANN that were broken, the objects
 * that are alive, and the count of each call. The README lists the settings and the report's keys.
 * Tests of a daemon do the same through the `control` socket. */
#pragma once
#include <jansson.h>

/* Applies "name=value name=value". Aborts on a setting that it does not know. */
void cann_configure(const char *settings);

/* The report as a JSON object. The caller releases it with json_decref. */
json_t *cann_report(void);
