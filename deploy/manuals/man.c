#include <string.h>

#include "deploy/manuals/program.h"

/* A line of its own, which roff cannot take for a request. */
static void write_line(FILE *out, const char *before, const char *text, const char *after) {
  fprintf(out, "\\&%s", before);
  for (; *text; text++) {
    if (*text == '-' || *text == '\\') fputc('\\', out);
    fputc(*text == '\\' ? 'e' : *text, out);
  }
  fputs(after, out);
}

static void write_takers(FILE *out, const program_t *program, unsigned takers) {
  unsigned all = (1U << program->command_count) - 1;
  if ((takers & all) == all) return;
  const char *before = "For ";
  for (size_t i = 0; i < program->command_count; i++) {
    if (!(takers & 1U << i)) continue;
    fprintf(out, "%s\\fB%s\\fR", before, program->commands[i].name);
    before = ", ";
  }
  fputs(".\n", out);
}

static void write_flag(FILE *out, const ged_flag_t *flag) {
  fputs(".TP\n", out);
  if (flag->letter) fprintf(out, "\\fB\\-%c\\fR, ", flag->letter);
  write_line(out, "\\fB\\-\\-", flag->name, "\\fR");
  if (flag->kind != GED_FLAG_BOOL)
    write_line(out, flag->bare ? " [\\fI" : " \\fI", flag->value_name,
               flag->bare ? "\\fR]" : "\\fR");
  fputc('\n', out);
  write_line(out, "", flag->help, "\n");
}

void write_man_page(FILE *out, const program_t *program) {
  fprintf(out, ".TH %s %s \"\" \"ged " GED_VERSION "\"\n.nh\n.ad l\n", program->name,
          program->section);
  fprintf(out, ".SH NAME\n%s \\- %s\n", program->name, program->summary);
  fprintf(out, ".SH SYNOPSIS\n.B %s\n%s[\\fIFLAGS\\fR]\n", program->name,
          program->command_count ? ".I COMMAND\n" : "");
  fprintf(out, ".SH DESCRIPTION\n%s%s", program->description,
          program->command_count ? ".SH COMMANDS\n" : "");
  for (size_t i = 0; i < program->command_count; i++) {
    fputs(".TP\n", out);
    write_line(out, "\\fB", program->commands[i].usage, "\\fR\n");
    write_line(out, "", program->commands[i].help, "\n");
  }
  fputs(".SH OPTIONS\n", out);
  for (size_t i = 0; i < program->flag_count; i++) {
    write_flag(out, &program->flags[i]);
    if (program->takers) write_takers(out, program, program->takers[i]);
  }
  fputs(program->appendix, out);
}
