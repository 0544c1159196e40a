/* The settings that say who may connect and who is an operator, with the files and the names in
 * them looked up. A reload replaces them whole. */
#pragma once
#include "daemon/config.h"

typedef struct {
  ged_arena_t arena;
  SSL_CTX *tls;           /* For TCP. NULL if that is plaintext. */
  const char **operators; /* Identities, and then NULL. */
} ged_policy_t;

/* Whatever the result, the caller clears *out. */
GED_MUST_USE ged_status_t ged_policy_load(const ged_config_t *config, ged_policy_t *out);
void ged_policy_clear(ged_policy_t *policy);
