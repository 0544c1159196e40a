#include "clients/gectl/rows.h"

#include <stdarg.h>

void ged_label(const char *name) { printf("%-10s", name); }

void ged_row(const char *name, const char *format, ...) {
  ged_label(name);
  va_list arguments;
  va_start(arguments, format);
  vprintf(format, arguments);
  va_end(arguments);
  putchar('\n');
}

void ged_text_row(const char *name, const char *text) {
  ged_label(name);
  ged_print_text(stdout, text);
  putchar('\n');
}
