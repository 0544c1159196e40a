/* The lines of gectl's reports: a label, and then its text. */
#pragma once
#include "clients/gectl/terminal.h"
#include "core/base/status.h"

#define SIZE(bytes) (ged_size_text(bytes).text)

void ged_label(const char *name);
GED_PRINTF(2, 3) void ged_row(const char *name, const char *format, ...);

/* For text that a user or a file gave. */
void ged_text_row(const char *name, const char *text);

static inline const char *ged_plural(size_t count) { return count == 1 ? "" : "s"; }
