/* Parses gectl's command line into an invocation: the command, its operand and all flags. Every
 * other module of gectl takes that struct, and allocates from its arena.
 *
 * The flags are rows of one table, from which --help, the manual page and bash completion are
 * made too. Those for build options are generated from the BuildOptions message, so a new option
 * needs no code here. */
#pragma once
#include "clients/gectl/inputs.h"
#include "clients/gectl/tls.h"
#include "core/os/file.h"
#include "core/os/flags.h"
#include "ged/v1/options.pb-c.h"

typedef enum {
  GED_COMMAND_COMPILE,
  GED_COMMAND_RUN,
  GED_COMMAND_INSPECT,
  GED_COMMAND_VERIFY,
  GED_COMMAND_SESSIONS,
  GED_COMMAND_CLOSE,
  GED_COMMAND_STATS,
  GED_COMMAND_CHECKPOINT,
  GED_COMMAND_UNLOAD,
  GED_COMMAND_SELFTEST,
  GED_COMMAND_COUNT
} ged_command_t;

typedef struct {
  const char *name, *operand, *usage, *help; /* The operand may be NULL. */
} ged_command_info_t;

extern const ged_command_info_t ged_commands[GED_COMMAND_COUNT];

/* What was asked, and the memory and files that last until gectl ends. A text that was not given
 * is NULL. */
typedef struct {
  ged_arena_t arena;
  ged_inputs_t inputs;

  ged_command_t command; /* GED_COMMAND_COUNT if help or version stands alone. */
  const char *path;      /* MODEL, PLAN or SESSION. */
  const char *server, *session, *plan_out, *plan, *data, *out, *dump, *html;
  ged_client_tls_t tls;
  const char *trace, *name, *timeout;
  int64_t timeout_ms; /* 0 sets no limit. */
  const char *backend, *device_ids;
  uint32_t repeat, iterations_per_loop, threads, retry_seconds;
  bool profiling_refused; /* By --profiling=false. */
  int accept_rollback;
  int json, brief, help, version;
  const char *keep_dtype, *target; /* The files that gave those options. */
  Ged__V1__BuildOptions options;
} ged_invocation_t;

/* All flags. `takers[i]` has a bit for each command that accepts flag i. The build options come
 * last, from `first_option` on. */
typedef struct {
  GED_VEC(ged_flag_t) flags;
  GED_VEC(unsigned) takers;
  size_t first_option;
} ged_flag_table_t;

/* Builds the table of flags. They store into `in`, and the table lies in its arena. */
ged_flag_table_t ged_invocation_flags(ged_invocation_t *in);

/* Parses a command line. `words` has no program name, and ends in NULL. An error is wrong usage.
 * Whatever the result, the caller clears the invocation. */
GED_MUST_USE ged_status_t ged_invocation_parse(char *const *words, ged_invocation_t *out);
void ged_invocation_clear(ged_invocation_t *invocation);

/* The error of a run that has reached --timeout. */
GED_MUST_USE ged_status_t ged_invocation_timed_out(const ged_invocation_t *invocation);

/* Prints the help for the invocation's command, or for all if it has none. */
void ged_invocation_print_help(ged_invocation_t *invocation);
