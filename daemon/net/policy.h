/* The access policy: the daemon's TLS certificates for TCP, and which identities are *operators*,
 * who may list and close every session. An *identity* is who a caller is taken for: a local user,
 * the name in a certificate, or anonymous. The policy is made from the settings by reading the
 * files and looking up the user names in them. A reload builds a new policy and then swaps it in,
 * so a faulty file changes nothing. */
#pragma once
#include "daemon/config.h"
#include "daemon/net/identity.h"
#include "rpc/call.h"

typedef struct {
  ged_arena_t arena;
  SSL_CTX *tls; /* For TCP. NULL if that is plaintext. */
  /* The identities that the settings `operators` and `anonymous_users` list, each list ending with
   * NULL. */
  const char **operators, **anonymous_users;
} ged_policy_t;

/* Builds the policy from the settings. Whatever the result, the caller clears *out. */
GED_MUST_USE ged_status_t ged_policy_load(const ged_config_t *config, ged_policy_t *out);
void ged_policy_clear(ged_policy_t *policy);

/* Makes a local user's identity over TCP anonymous, if it is in anonymous_users. That is for a
 * proxy, whose callers would otherwise all act as the proxy's user. */
void ged_policy_map_tcp_user(const ged_policy_t *policy, ged_identity_t *identity);

/* What a caller may do without being named in any setting. Root and the daemon's own user are
 * administrators: they may use anonymous callers' sessions, and are operators too unless
 * `over_tcp`, where they may be forwarding a port for others. Everyone else is ordinary, even if
 * listed in `operators`, which is checked separately. */
ged_privilege_t ged_policy_privilege(const ged_identity_t *identity, bool over_tcp);

/* Whether TCP callers are known by their certificates. */
bool ged_policy_is_mutual(const ged_policy_t *policy);

/* Whether a client's chain, which an earlier policy has verified, leads to an authority of this
 * one. A renewed authority with the same key counts as the same. */
bool ged_policy_trusts(const ged_policy_t *policy, const STACK_OF(X509) * chain);
