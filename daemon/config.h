/* Reads the daemon's settings from its command line and its JSON configuration file into one
 * struct. Each setting is both a flag and a key of the file, and a flag wins. To add one, add a
 * field here and a row in settings.c. */
#pragma once
#include <sys/socket.h>

#include "core/os/address.h"
#include "core/os/flags.h"
#include "core/os/tls.h"
#include "session/cache/redis/shared_plans.h"
#include "session/loop/limits.h"

typedef struct {
  ged_arena_t arena;

  /* Listening. */
  ged_words_t listen_words;
  ged_address_t *listen;
  size_t listen_count;
  const char *socket_mode, *socket_group; /* Each may be NULL. */
  ged_tls_files_t tls;
  int allow_plaintext;
  ged_words_t operators, anonymous_users;

  /* The device, and threads. */
  const char *backend, *device_ids;
  uint32_t workers;
  uint32_t threads; /* 0 means one per usable CPU. */

  /* Memory and limits. */
  uint64_t memory_bytes;
  ged_limits_t limits;
  int expire_variables;

  /* The state folder, where sessions and plans are kept on disk. */
  const char *state_dir; /* May be NULL. */
  uint64_t store_bytes;
  uint32_t checkpoint_seconds; /* 0 means that none is periodic. */

  /* The plan cache. */
  uint64_t cache_bytes;
  const char *redis, *redis_password_file, *redis_secret_file; /* May be NULL. */
  ged_tls_files_t redis_tls;
  ged_redis_cache_options_t shared; /* Redis's options. The endpoint has no host without Redis. */

  /* Operation. */
  uint32_t drain_seconds;
  const char *log_level, *log_format;
  int quiet;
  const char *metrics_listen; /* May be NULL. */
  struct sockaddr_storage metrics_address;
  int metrics_public;

  /* The command line alone. */
  char *const *words;
  const char *path; /* Of the configuration file. May be NULL. */
  uint32_t parent;  /* The process that the daemon ends with, or 0. */
  int check_config, help, version;
} ged_config_t;

/* Reads a command line, without the program's name, and the file that it names. A fault of the
 * command line is GED_INVALID_ARGUMENT, and one of the file is GED_FAILED_PRECONDITION. `words` is
 * borrowed. Whatever the result, the caller clears out->arena. */
GED_MUST_USE ged_status_t ged_config_read(char *const *words, ged_config_t *out);

/* Reads the settings again, for a daemon that began with `started`, which must outlive *out.
 * Settings that only a restart can change keep their values; the keys of those that the file would
 * change are listed in *out_waiting, in out->arena. */
GED_MUST_USE ged_status_t ged_config_reread(const ged_config_t *started, ged_config_t *out,
                                            ged_words_t *out_waiting);

/* A flag for each setting, which stores into `config` and lies in its arena. */
ged_flag_t *ged_config_flags(ged_config_t *config);

void ged_config_print_help(FILE *out);
