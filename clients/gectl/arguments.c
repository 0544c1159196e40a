#include "clients/gectl/arguments.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "clients/gectl/retry.h"
#include "core/api/field_comments.h"
#include "core/base/embed.h"
#include "core/os/address.h"
#include "core/os/file.h"
#include "session/run/steps.h"

GED_EMBED(ged_options_schema, GED_OPTIONS_SCHEMA);

enum {
  COMPILE = 1 << GED_COMMAND_COMPILE,
  RUN = 1 << GED_COMMAND_RUN,
  INSPECT = 1 << GED_COMMAND_INSPECT,
  SELFTEST = 1 << GED_COMMAND_SELFTEST,
  BUILDS = COMPILE | RUN,
  ALL = (2 << GED_COMMAND_COUNT) - 1,
};

enum { MAX_TIMEOUT_SECONDS = 1000000000 };

const ged_command_info_t ged_commands[GED_COMMAND_COUNT] = {
    {"compile", "MODEL", "compile MODEL [OPTIONS] [-o PLAN] [--json]",
     "Compile an ONNX, .air or .graph model, which needs none of its weights."},
    {"run", "MODEL",
     "run MODEL [OPTIONS] [--data DIR] [--out DIR] [--repeat N] [--plan PLAN] [--json]",
     "Compile a model and run it; with --plan, run that plan in this process."},
    {"inspect", "PLAN", "inspect PLAN [--json | --html FILE]",
     "Describe a plan file, print all of it as JSON, or draw it."},
    {"verify", "PLAN", "verify PLAN",
     "Check a plan file's checksum, order, bounds and memory reuse."},
    {"sessions", NULL, "sessions [--json]", "List your sessions or, for an operator, everyone's."},
    {"close", "SESSION", "close SESSION", "Close a session by its id, and free all that it holds."},
    {"stats", NULL, "stats [--json]", "Show the daemon's counters."},
    {"checkpoint", "SESSION", "checkpoint SESSION [--accept_rollback] [--json]",
     "Have the daemon store a session's variables."},
    {"unload", "SESSION", "unload SESSION",
     "Have the daemon store a session and free its memory, until its next use."},
    {"selftest", NULL, "selftest [--backend host|ascend] [-o TARGET.json] [--json]",
     "Compare each op and two training jobs on the daemon's back end with the host's, and time "
     "it."},
};

static ged_flag_t option_flag(const ProtobufCFieldDescriptor *field, ged_invocation_t *invocation) {
  ged_flag_t flag = {field->name, GED_FLAG_TEXT, (char *)&invocation->options + field->offset,
                     "TEXT"};
  assert(field->label == PROTOBUF_C_LABEL_NONE && !(field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF));
  switch (field->type) {
  case PROTOBUF_C_TYPE_BOOL: flag.kind = GED_FLAG_BOOL; break;
  case PROTOBUF_C_TYPE_UINT32: flag.kind = GED_FLAG_COUNT, flag.value_name = "N"; break;
  case PROTOBUF_C_TYPE_UINT64: flag.kind = GED_FLAG_SIZE, flag.value_name = "SIZE"; break;
  default: assert(field->type == PROTOBUF_C_TYPE_STRING);
  }
  if (flag.target == &invocation->options.keep_dtype)
    flag.target = &invocation->keep_dtype, flag.value_name = "FILE";
  if (flag.target == &invocation->options.target)
    flag.target = &invocation->target, flag.value_name = "FILE";
  return flag;
}

typedef struct {
  unsigned takers;
  ged_flag_t flag;
} row_t;

static void add_rows(ged_flag_table_t *table, ged_arena_t *arena, const row_t *rows, size_t count) {
  for (size_t i = 0; i < count; i++) {
    GED_PUSH(arena, &table->flags, rows[i].flag);
    GED_PUSH(arena, &table->takers, rows[i].takers);
  }
}

static void add_connection_flags(ged_flag_table_t *table, ged_invocation_t *in) {
  const row_t rows[] = {
      {ALL,
       {"server", GED_FLAG_TEXT, &in->server, "ADDR",
        "The daemon, as host:port or unix:///path. The default is GED_SERVER, then the system "
        "socket, and failing that a private daemon."}},
      {ALL,
       {"tls", GED_FLAG_BOOL, &in->tls.enabled, NULL,
        "Reach a host:port by TLS, as each --tls flag implies. Their defaults are GED_TLS, "
        "GED_TLS_CA and so on, which --tls=false sets aside."}},
      {ALL,
       {"tls-ca", GED_FLAG_TEXT, &in->tls.files.ca, "FILE",
        "The authorities that the daemon's certificate may be from, instead of the system's."}},
      {ALL,
       {"tls-cert", GED_FLAG_TEXT, &in->tls.files.cert, "FILE",
        "Your certificate, for a daemon with mutual TLS."}},
      {ALL, {"tls-key", GED_FLAG_TEXT, &in->tls.files.key, "FILE", "Its private key."}},
      {ALL,
       {"tls-server-name", GED_FLAG_TEXT, &in->tls.server_name, "NAME",
        "The name in the daemon's certificate, if it is not the address's host."}},
      {ALL,
       {"retry-seconds", GED_FLAG_COUNT, &in->retry_seconds, "N",
        "How long to wait for a daemon that is restarting. The default is GED_RETRY_SECONDS, or "
        "else 60, or 3 until the daemon has answered once."}},
  };
  add_rows(table, &in->arena, rows, GED_COUNT(rows));
}

static void add_command_flags(ged_flag_table_t *table, ged_invocation_t *in) {
  const row_t rows[] = {
      {BUILDS,
       {"session", GED_FLAG_TEXT, &in->session, "ID",
        "Work in this open session, which keeps the weights, instead of in a new one."}},
      {BUILDS | INSPECT,
       {"name", GED_FLAG_TEXT, &in->name, "NAME",
        "The model's name, for reports, and to explain a miss by the earlier builds of that name. "
        "The default is the file's."}},
      {COMPILE | SELFTEST,
       {"output", GED_FLAG_TEXT, &in->plan_out, "FILE",
        "Write the plan, or the self-test's measured rates as a target file, to this file.", 'o'}},
      {RUN,
       {"data", GED_FLAG_TEXT, &in->data, "DIR",
        "A folder with input_N.pb or input_N.npy, which also give the shapes that the model "
        "leaves open. Without it, inputs are seeded random, in the first gear if there are "
        "gears."}},
      {RUN, {"out", GED_FLAG_TEXT, &in->out, "DIR", "Write output_N.npy to this folder."}},
      {RUN, {"repeat", GED_FLAG_COUNT, &in->repeat, "N", "Run and time the step N times."}},
      {RUN,
       {"iterations_per_loop", GED_FLAG_COUNT, &in->iterations_per_loop, "N",
        "Loop over N steps on the device in each repeat, and report their mean time."}},
      {RUN,
       {"timeout", GED_FLAG_TEXT, &in->timeout, "SECONDS",
        "Cancel the run if it takes longer, with all its repeats. The compile does not count."}},
      {RUN,
       {"trace", GED_FLAG_TEXT, &in->trace, "FILE",
        "Write a Chrome trace of the run, for Perfetto. Implies --profiling."}},
      {RUN,
       {"plan", GED_FLAG_TEXT, &in->plan, "PLAN",
        "Run this plan of the model, with no daemon. MODEL gives the weights. Under mpirun, each "
        "process runs one rank."}},
      {RUN,
       {"threads", GED_FLAG_COUNT, &in->threads, "N",
        "Kernel threads, for --plan or a private daemon. The system socket is not tried."}},
      {RUN | SELFTEST,
       {"backend", GED_FLAG_TEXT, &in->backend, "host|ascend",
        "The device for --plan or a private daemon. The system socket is not tried."}},
      {RUN | SELFTEST,
       {"device-ids", GED_FLAG_TEXT, &in->device_ids, "N,N,...",
        "The Ascend devices for that. The default is all."}},
      {BUILDS,
       {"dump", GED_FLAG_TEXT, &in->dump, "DIR",
        "Compile anew, and write the IR after each pass to DIR, or to ged-dump.",
        .bare = "ged-dump"}},
      {COMPILE | INSPECT,
       {"html", GED_FLAG_TEXT, &in->html, "FILE", "Draw the plan on a self-contained web page."}},
      {COMPILE | INSPECT,
       {"brief", GED_FLAG_BOOL, &in->brief, NULL,
        "Print only the strategy, the memory and the modelled step. --json is not shortened."}},
      {1U << GED_COMMAND_CHECKPOINT,
       {"accept_rollback", GED_FLAG_BOOL, &in->accept_rollback, NULL,
        "Accept the values that were rolled back, so that calls which carry no version go "
        "on."}},
      {ALL & ~(1U << GED_COMMAND_VERIFY | 1U << GED_COMMAND_CLOSE | 1U << GED_COMMAND_UNLOAD),
       {"json", GED_FLAG_BOOL, &in->json, NULL, "Print JSON."}},
      {ALL, {"help", GED_FLAG_BOOL, &in->help, NULL, "Print this text.", 'h'}},
      {ALL, {"version", GED_FLAG_BOOL, &in->version, NULL, "Print the version."}},
  };
  add_rows(table, &in->arena, rows, GED_COUNT(rows));
}

/* The build options have no help yet, since finding it takes time. */
static ged_flag_table_t list_flags(ged_invocation_t *in) {
  ged_flag_table_t table = {0};
  add_connection_flags(&table, in);
  add_command_flags(&table, in);
  table.first_option = table.flags.size;
  const ProtobufCMessageDescriptor *options = &ged__v1__build_options__descriptor;
  for (unsigned i = 0; i < options->n_fields; i++)
    add_rows(&table, &in->arena, &(row_t){BUILDS, option_flag(&options->fields[i], in)}, 1);
  return table;
}

ged_flag_table_t ged_invocation_flags(ged_invocation_t *in) {
  ged_flag_table_t table = list_flags(in);
  const ProtobufCMessageDescriptor *options = &ged__v1__build_options__descriptor;
  for (unsigned i = 0; i < options->n_fields; i++)
    table.flags.data[table.first_option + i].help =
        ged_schema_comment(ged_options_schema, options, &options->fields[i], &in->arena);
  return table;
}

static ged_status_t take_operands(ged_invocation_t *invocation, const ged_words_t *operands) {
  bool only_asks = invocation->help || invocation->version;
  if (!operands->size) return only_asks ? GED_OK : ged_invalid("a command is needed");
  for (int command = 0; command < GED_COMMAND_COUNT; command++)
    if (strcmp(operands->data[0], ged_commands[command].name) == 0) invocation->command = command;
  if (invocation->command == GED_COMMAND_COUNT)
    return ged_invalid("there is no command \"%s\"", operands->data[0]);
  if (only_asks) return GED_OK;
  const char *operand = ged_commands[invocation->command].operand;
  size_t count = operand ? 2 : 1;
  if (operands->size < count) return ged_invalid("%s needs a %s", operands->data[0], operand);
  if (operands->size > count)
    return ged_invalid("\"%s\" is one argument too many for %s", operands->data[count],
                       operands->data[0]);
  invocation->path = operand ? operands->data[1] : NULL;
  return GED_OK;
}

static ged_status_t read_timeout(ged_invocation_t *invocation) {
  char *end;
  double seconds = strtod(invocation->timeout, &end);
  if (*end || !(seconds > 0 && seconds <= MAX_TIMEOUT_SECONDS))
    return ged_invalid("--timeout is \"%s\", and must be a number of seconds, above 0 and up to %d",
                       invocation->timeout, MAX_TIMEOUT_SECONDS);
  invocation->timeout_ms = (int64_t)ceil(seconds * 1000);
  return GED_OK;
}

static ged_status_t check_flags(ged_invocation_t *invocation, const ged_flag_table_t *table) {
  for (size_t i = 0; i < table->flags.size; i++)
    if (table->flags.data[i].given && !(table->takers.data[i] & 1U << invocation->command))
      return ged_invalid("%s does not take --%s", ged_commands[invocation->command].name,
                         table->flags.data[i].name);
  if (invocation->repeat < 1 || invocation->repeat > GED_MAX_REPEAT)
    return ged_invalid("--repeat must be 1 to %d", GED_MAX_REPEAT);
  if (invocation->iterations_per_loop < 1)
    return ged_invalid("--iterations_per_loop must be at least 1");
  if (invocation->timeout) GED_TRY(read_timeout(invocation));
  if (invocation->plan && (invocation->dump || invocation->session))
    return ged_invalid(
        "--plan compiles nothing and needs no daemon, so it takes neither --dump nor "
        "--session");
  if (invocation->plan && invocation->options.devices > 1)
    return ged_invalid("--plan with --devices would be deploying twice: a plan runs on the devices "
                       "that it was compiled for");
  if (!invocation->server) return GED_OK;
  return ged_status_wrap(
      ged_address_parse(invocation->server, &invocation->arena, &(ged_address_t){0}), "--server");
}

static ged_status_t read_text(const char *path, ged_arena_t *arena, char **out) {
  ged_file_t file;
  GED_TRY(ged_file_read(path, &file));
  char *text = *out = GED_NEW(arena, char, file.size + 1);
  if (file.size) memcpy(text, file.data, file.size);
  bool is_text = strlen(text) == file.size;
  ged_file_unmap(&file);
  return is_text ? GED_OK
                 : ged_invalid("%s holds zero bytes, as UTF-16 does; save it as UTF-8", path);
}

/* No built-in target's name has a dot or a slash. */
static ged_status_t read_target(ged_invocation_t *in) {
  Ged__V1__BuildOptions *options = &in->options;
  bool has_target = in->target && *in->target;
  if (strpbrk(options->soc_version, "./")) {
    if (has_target) return ged_invalid("--soc_version names a target file too: give only one");
    in->target = options->soc_version;
    options->soc_version = "";
  } else if (!has_target) {
    return GED_OK;
  }
  GED_TRY(read_text(in->target, &in->arena, &options->target));
  return *options->target ? GED_OK : ged_invalid("%s is empty", in->target);
}

/* As for ATC, --keep_dtype names a file, whose lines are the option. */
static ged_status_t read_option_files(ged_invocation_t *in) {
  if (in->keep_dtype && *in->keep_dtype)
    GED_TRY(ged_status_wrap(read_text(in->keep_dtype, &in->arena, &in->options.keep_dtype),
                            "--keep_dtype"));
  return ged_status_wrap(read_target(in), "--target");
}

/* Scripts may pass `run --plan` the options that they gave to `compile`. */
static void note_fixed_options(const ged_invocation_t *invocation, const ged_flag_table_t *table) {
  for (size_t i = table->first_option; i < table->flags.size; i++) {
    const ged_flag_t *flag = &table->flags.data[i];
    if (flag->given && flag->target != &invocation->options.input_shape &&
        flag->target != &invocation->options.alone)
      fprintf(stderr, "gectl: --%s has no effect, because the plan is already built\n", flag->name);
  }
}

ged_status_t ged_invocation_parse(char *const *words, ged_invocation_t *out) {
  *out = (ged_invocation_t){.command = GED_COMMAND_COUNT,
                            .tls.enabled = GED_TLS_UNSET,
                            .repeat = 1,
                            .retry_seconds = GED_RETRY_UNSET,
                            .iterations_per_loop = 1,
                            .options = GED__V1__BUILD_OPTIONS__INIT};
  ged_flag_table_t table = list_flags(out);
  ged_words_t operands = {0};
  GED_TRY(ged_flags_parse(table.flags.data, table.flags.size, words, &out->arena, &operands));
  GED_TRY(take_operands(out, &operands));
  if (out->help || out->version) return GED_OK;
  GED_TRY(check_flags(out, &table));
  if (out->plan)
    note_fixed_options(out, &table);
  else
    GED_TRY(read_option_files(out));
  const ged_flag_t *profiling =
      ged_flag_find(table.flags.data, table.flags.size, "profiling", strlen("profiling"));
  out->profiling_refused = profiling->given && !out->options.profiling;
  if (out->trace && !profiling->given) out->options.profiling = true;
  return GED_OK;
}

void ged_invocation_clear(ged_invocation_t *invocation) {
  ged_inputs_unmap(&invocation->inputs);
  ged_arena_clear(&invocation->arena);
}

ged_status_t ged_invocation_timed_out(const ged_invocation_t *invocation) {
  return ged_error(GED_DEADLINE_EXCEEDED,
                   "the run did not end within --timeout %s, and was cancelled",
                   invocation->timeout);
}

void ged_invocation_print_help(ged_invocation_t *invocation) {
  unsigned shown = invocation->command == GED_COMMAND_COUNT ? ALL : 1U << invocation->command;
  puts("Usage:");
  for (int command = 0; command < GED_COMMAND_COUNT; command++)
    if (shown & 1U << command)
      printf("  gectl %s\n      %s\n", ged_commands[command].usage, ged_commands[command].help);
  puts("\nFlags:");
  ged_flag_table_t table = ged_invocation_flags(invocation);
  for (size_t i = 0; i < table.flags.size; i++) {
    if (!(table.takers.data[i] & shown)) continue;
    if (i == table.first_option) puts("\nOPTIONS, which shape the plan:");
    ged_flag_describe(stdout, &table.flags.data[i]);
  }
  puts("\nExit status: 0 success, 1 a refusal, 2 wrong usage.");
}
