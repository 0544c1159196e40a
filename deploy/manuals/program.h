/* Describes a command-line program, ged or gectl, for the generators of its manual page and its
 * bash completion.
 *
 * The build runs write_manual (main.c), which fills a program_t from the same tables of commands
 * and flags that the program parses its arguments with, and passes it to one of the writers below.
 * So neither file can fall behind the flags. */
#pragma once
#include "clients/gectl/arguments.h"

typedef struct {
  const char *name, *section, *summary; /* `section` is the manual's: "1" or "8". */
  const char *description, *appendix;   /* In roff. */
  const ged_command_info_t *commands;
  size_t command_count;
  const ged_flag_t *flags;
  /* For each flag, a mask whose bit i says that command i takes it. NULL without commands. */
  const unsigned *takers;
  size_t flag_count;
} program_t;

void write_man_page(FILE *out, const program_t *program);
void write_bash_completion(FILE *out, const program_t *program);
