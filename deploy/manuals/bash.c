#include <string.h>

#include "deploy/manuals/program.h"

/* Offers what may follow a flag. */
static void write_values(FILE *out, const ged_flag_t *flag) {
  const char *name = flag->value_name;
  fprintf(out, "    --%s", flag->name);
  if (flag->letter) fprintf(out, " | -%c", flag->letter);
  fputs(") kind=(", out);
  if (strchr(name, '|')) {
    fputs("-W '", out);
    for (; *name; name++) fputc(*name == '|' ? ' ' : *name, out);
    fputc('\'', out);
  } else if (strcmp(name, "DIR") == 0) {
    fputs("-d", out);
  } else {
    fputs(strcmp(name, "FILE") == 0 || strcmp(name, "PLAN") == 0 ? "-f" : "-W ''", out);
  }
  fputs(") ;;\n", out);
}

static void write_flags(FILE *out, const program_t *program, size_t command) {
  fputs("flags='", out);
  for (size_t i = 0; i < program->flag_count; i++)
    if (!program->takers || program->takers[i] & 1U << command)
      fprintf(out, " --%s", program->flags[i].name);
  fputc('\'', out);
}

/* Finds the command among the words so far, and with it the flags and the operand. */
static void write_commands(FILE *out, const program_t *program) {
  fputs("  kind=(-W '", out);
  for (size_t i = 0; i < program->command_count; i++)
    fprintf(out, " %s", program->commands[i].name);
  fputs("')\n  for word in \"${COMP_WORDS[@]:1:COMP_CWORD-1}\"; do\n    case $word in\n", out);
  for (size_t i = 0; i < program->command_count; i++) {
    fprintf(out, "      %s) ", program->commands[i].name);
    write_flags(out, program, i);
    fprintf(out, "; kind=(%s); break ;;\n", program->commands[i].operand ? "-f" : "-W \"$flags\"");
  }
  fputs("    esac\n  done\n", out);
}

void write_bash_completion(FILE *out, const program_t *program) {
  fprintf(out, "# Completion for %s, generated from its flags.\n_%s() {\n", program->name,
          program->name);
  fputs("  local current=$2 previous=$3 word ", out);
  write_flags(out, program, program->command_count);
  fputs("\n  local kind=(-W \"$flags\")\n"
        "  [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD-2]}\n",
        out);
  if (program->command_count) write_commands(out, program);
  fputs("  case $previous in\n", out);
  for (size_t i = 0; i < program->flag_count; i++)
    if (program->flags[i].kind != GED_FLAG_BOOL) write_values(out, &program->flags[i]);
  fputs("  esac\n"
        "  [[ $current == -* ]] && kind=(-W \"$flags\")\n"
        "  [[ $kind == -W ]] || compopt -o filenames 2>/dev/null\n"
        "  mapfile -t COMPREPLY < <(compgen \"${kind[@]}\" -- \"$current\")\n}\n",
        out);
  fprintf(out, "complete -F _%s %s\n", program->name, program->name);
}
