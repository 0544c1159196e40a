/* Prints the rows of gectl's text reports on standard output. A row is a label, padded to a
 * fixed width, and then a value. All reports go through these functions, so that their columns
 * line up. */
#pragma once
#include "clients/gectl/terminal.h"
#include "core/base/status.h"

#define SIZE(bytes) (ged_size_text(bytes).text)

/* Prints only the label. The caller prints the rest of the line. */
void ged_label(const char *name);

/* Prints a whole row. */
GED_PRINTF(2, 3) void ged_row(const char *name, const char *format, ...);

/* A row for text that a user or a file gave. Its control characters are escaped. */
void ged_text_row(const char *name, const char *text);

static inline const char *ged_plural(size_t count) { return count == 1 ? "" : "s"; }
