#include "clients/gectl/terminal.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/base/status.h"

void ged_print_text(FILE *out, const char *text) {
  for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
    bool is_c1 = at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0;
    at += is_c1;
    if (is_c1 || *at < ' ' || *at == 0x7f)
      fprintf(out, "\\x%02x", *at);
    else
      fputc(*at, out);
  }
}

ged_size_text_t ged_size_text(uint64_t bytes) {
  static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
  double amount = (double)bytes;
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < GED_COUNT(units); unit++) amount /= 1024;
  ged_size_text_t size;
  snprintf(size.text, sizeof size.text, "%.*f %s", unit > 0, amount, units[unit]);
  return size;
}

bool ged_progress_is_shown(void) {
  const char *kind = getenv("TERM");
  return isatty(STDERR_FILENO) && !(kind && strcmp(kind, "dumb") == 0);
}

void ged_progress_show(size_t done, size_t total, const char *action, const char *subject) {
  static const char full[] = "########################";
  if (!ged_progress_is_shown()) return;
  int width = (int)strlen(full), filled = done < total ? (int)(done * strlen(full) / total) : width;
  fprintf(stderr, "\r[%-*.*s] %s ", width, filled, full, action);
  ged_print_text(stderr, subject);
  fputs("\033[K", stderr);
  fflush(stderr);
}

void ged_progress_clear(void) {
  if (ged_progress_is_shown()) fputs("\r\033[K", stderr);
  fflush(stderr);
}
