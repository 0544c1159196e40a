/* A program as its manual page and its shell completion describe it. */
#pragma once
#include "clients/gectl/arguments.h"

typedef struct {
  const char *name, *section, *summary;
  const char *description, *appendix; /* In roff. */
  const ged_command_info_t *commands;
  size_t command_count;
  const ged_flag_t *flags;
  const unsigned *takers; /* For each flag, a bit for each command. NULL without commands. */
  size_t flag_count;
} program_t;

void write_man_page(FILE *out, const program_t *program);
void write_bash_completion(FILE *out, const program_t *program);
