/* write_manual man|bash ged|gectl FILE, which the build runs. */
#include <string.h>

#include "daemon/settings.h"
#include "deploy/manuals/program.h"

#define EXIT_STATUS(refusal) ".SH EXIT STATUS\n0 on success, 1 " refusal ", and 2 on wrong usage.\n"
#define SEE_ALSO(page) ".SH SEE ALSO\n" page ", and the manual in \\fI/usr/share/doc/ged\\fR.\n"

static program_t describe_daemon(ged_config_t *config) {
  ged_flag_t *flags = ged_config_flags(config);
  for (size_t i = 0; i < ged_setting_count; i++)
    if (ged_settings[i].scope == GED_AT_RELOAD)
      flags[i].help = ged_arena_printf(&config->arena, "%s A reload can change it.", flags[i].help);
  return (program_t){
      "ged",
      "8",
      "the graph engine daemon",
      "Compiles machine-learning graphs to plans, keeps them, and runs them for gRPC clients.\n"
      "It stays in the foreground.\n.PP\n"
      "The flags before \\fB\\-\\-config\\fR are also the keys of the configuration file.\n"
      "A flag wins over the file, and an unknown key is an error.\n"
      "A size is a number of bytes, or ends in KiB, MiB, GiB or TiB.\n",
      ".SH SIGNALS\n"
      ".TP\n.B SIGHUP\nRead the configuration file again. If it has a fault, nothing changes.\n"
      ".TP\n.BR SIGTERM \", \" SIGINT\n"
      "Let the calls in flight end, and exit. A second signal cancels them.\n"
      ".SH FILES\n"
      ".TP\n.I /etc/ged/ged.json\nThe configuration of the package's systemd unit.\n"
      ".TP\n.I /run/ged/ged.sock\nIts socket, which the members of the group ged may use.\n"
      ".TP\n.I /var/lib/ged\nIts state folder.\n" EXIT_STATUS(
          "if it cannot start or cannot checkpoint at its end") SEE_ALSO("\\fBgectl\\fR(1)"),
      .flags = flags,
      .flag_count = ged_setting_count};
}

static program_t describe_client(ged_invocation_t *invocation) {
  ged_flag_table_t table = ged_invocation_flags(invocation);
  return (program_t){
      "gectl",
      "1",
      "compile and run graphs with ged",
      "Sends models to a daemon, runs them, and reads plan files.\n"
      "If no daemon is named and none is on the system socket, it starts a private one.\n",
      ".SH ENVIRONMENT\n.TP\n.B GED_SERVER\nThe daemon's address, unless a flag gives it.\n"
      ".TP\n.B GED_SYSTEM_SOCKET\nA path to try instead of "
      "\\fI/run/ged/ged.sock\\fR.\n"
      ".TP\n.B GED_RETRY_SECONDS\n.TQ\n"
      ".B GED_TLS, GED_TLS_CA, GED_TLS_CERT, GED_TLS_KEY, GED_TLS_SERVER_NAME\n"
      "The defaults of the flags of those names.\n" EXIT_STATUS(
          "on a refusal, whose reason is on standard error") SEE_ALSO("\\fBged\\fR(8)"),
      ged_commands,
      GED_COMMAND_COUNT,
      table.flags.data,
      table.takers.data,
      table.flags.size};
}

int main(int count, char **words) {
  FILE *out = count == 4 ? fopen(words[3], "we") : NULL;
  if (!out) return 1;
  ged_config_t config = {0};
  ged_invocation_t invocation = {0};
  program_t program =
      strcmp(words[2], "ged") == 0 ? describe_daemon(&config) : describe_client(&invocation);
  (strcmp(words[1], "man") == 0 ? write_man_page : write_bash_completion)(out, &program);
  ged_arena_clear(&config.arena);
  ged_invocation_clear(&invocation);
  return fclose(out) != 0;
}
