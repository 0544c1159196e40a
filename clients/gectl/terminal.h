/* Helpers for what gectl shows on a terminal: untrusted text, sizes in readable units, and a
 * progress bar. Names in a model could hold escape sequences that a terminal would obey, so all
 * such text is printed through ged_print_text. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* Writes text from a model or a daemon, with control characters spelt out so that it stays text. */
void ged_print_text(FILE *out, const char *text);

/* "12.3 MiB", by value, for use within one expression. */
typedef struct {
  char text[24];
} ged_size_text_t;
ged_size_text_t ged_size_text(uint64_t bytes);

/* A line with a bar on standard error, which each call replaces. Only a terminal gets it. */
void ged_progress_show(size_t done, size_t total, const char *action, const char *subject);
void ged_progress_clear(void);

/* Whether standard error is a terminal that can show progress. */
bool ged_progress_is_shown(void);
