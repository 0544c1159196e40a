/* The table of the daemon's settings, with one row for each: its name, type, default, range and
 * help. Flags, the configuration file's keys, reloads, --help, the manual page and shell
 * completion are all made from it, so they cannot disagree. */
#pragma once
#include "daemon/config.h"

typedef enum {
  GED_AT_START,     /* Only a restart changes it. */
  GED_AT_RELOAD,    /* SIGHUP changes it too; reload.c puts it into effect. */
  GED_COMMAND_LINE, /* A flag that is no key of the file. */
} ged_setting_scope_t;

typedef struct {
  const char *name;
  ged_flag_kind_t kind;
  size_t offset; /* In ged_config_t. */
  ged_setting_scope_t scope;
  const char *value_name; /* FILE and DIR complete as paths. "a|b" allows those words alone. */
  const char *help;

  /* Each of these may be left out. The default is then zero or NULL. */
  const char *preset;                              /* The default, as it would be typed. */
  uint64_t (*compute)(const ged_config_t *config); /* A number's default, from the rows above. */
  uint64_t least, most;                            /* A number's range. A `most` of 0 is none. */
  char letter;                                     /* The flag's one-letter form. */
} ged_setting_t;

extern const ged_setting_t ged_settings[];
extern const size_t ged_setting_count;

/* Checks what no single row can, and fills the fields that follow from the rows'. It may be called
 * again, and changes nothing outside `config`. */
GED_MUST_USE ged_status_t ged_settings_finish(ged_config_t *config);
