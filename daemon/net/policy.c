#include "daemon/net/policy.h"

#include <unistd.h>

#include "core/base/log.h"

static int require_name(int verified, X509_STORE_CTX *chain) {
  if (!verified || X509_STORE_CTX_get_error_depth(chain) > 0) return verified;
  if (ged_identity_of_certificate(X509_STORE_CTX_get0_cert(chain), &(ged_identity_t){0})) return 1;
  X509_STORE_CTX_set_error(chain, X509_V_ERR_CERT_REJECTED);
  return 0;
}

static ged_status_t load_tls(const ged_tls_files_t *files, SSL_CTX **out) {
  static const ged_tls_files_t names = {"tls_cert", "tls_key", "tls_client_ca"};
  if (!files->cert && !files->key)
    return files->ca ? ged_invalid("tls_client_ca needs tls_cert and tls_key too") : GED_OK;
  GED_TRY(ged_tls_open(files, &names, out));
  if (files->ca) SSL_CTX_set_verify(*out, SSL_CTX_get_verify_mode(*out), require_name);
  /* No refusal, since the unix sockets' callers can still be served. */
  if (X509_cmp_current_time(X509_get0_notAfter(SSL_CTX_get0_certificate(*out))) < 0)
    ged_log(GED_LOG_WARNING, "certificate_expired", GED_FIELDS(GED_TEXT("path", files->cert)),
            "the certificate in %s has expired, so clients will refuse it", files->cert);
  return GED_OK;
}

static ged_status_t load_identities(const ged_words_t *named, ged_arena_t *arena,
                                    const char ***out) {
  *out = GED_NEW(arena, const char *, named->size + 1);
  for (size_t i = 0; i < named->size; i++) {
    ged_identity_t identity;
    GED_TRY(ged_identity_parse(named->data[i], &identity));
    (*out)[i] = ged_arena_strdup(arena, identity.text);
  }
  return GED_OK;
}

static ged_status_t load_users(const ged_words_t *named, ged_arena_t *arena, const char ***out) {
  GED_TRY(load_identities(named, arena, out));
  for (const char **each = *out; *each; each++)
    if (strncmp(*each, "uid:", strlen("uid:")) != 0)
      return ged_invalid("\"%s\" is neither uid:NUMBER nor user:NAME", *each);
  return GED_OK;
}

ged_status_t ged_policy_load(const ged_config_t *config, ged_policy_t *out) {
  *out = (ged_policy_t){0};
  GED_TRY(load_tls(&config->tls, &out->tls));
  GED_TRY(ged_status_wrap(load_identities(&config->operators, &out->arena, &out->operators),
                          "operators"));
  return ged_status_wrap(load_users(&config->anonymous_users, &out->arena, &out->anonymous_users),
                         "anonymous_users");
}

void ged_policy_clear(ged_policy_t *policy) {
  SSL_CTX_free(policy->tls);
  ged_arena_clear(&policy->arena);
  *policy = (ged_policy_t){0};
}

void ged_policy_map_tcp_user(const ged_policy_t *policy, ged_identity_t *identity) {
  for (const char **each = policy->anonymous_users; *each; each++)
    if (strcmp(*each, identity->text) == 0) *identity = (ged_identity_t){GED_ANONYMOUS};
}

ged_privilege_t ged_policy_privilege(const ged_identity_t *identity, bool over_tcp) {
  if (strcmp(identity->text, ged_identity_of_user(0).text) != 0 &&
      strcmp(identity->text, ged_identity_of_user(geteuid()).text) != 0)
    return GED_ORDINARY_CALLER;
  return over_tcp ? GED_ADMINISTRATOR_OVER_TCP : GED_ADMINISTRATOR;
}

bool ged_policy_is_mutual(const ged_policy_t *policy) {
  return policy->tls && SSL_CTX_get_verify_mode(policy->tls) != SSL_VERIFY_NONE;
}

bool ged_policy_trusts(const ged_policy_t *policy, const STACK_OF(X509) * chain) {
  STACK_OF(X509) *authorities = X509_STORE_get1_all_certs(SSL_CTX_get_cert_store(policy->tls));
  bool trusts = false;
  for (int i = 0; i < sk_X509_num(authorities); i++)
    for (int j = 0; j < sk_X509_num(chain); j++) {
      const X509 *authority = sk_X509_value(authorities, i), *link = sk_X509_value(chain, j);
      trusts |= X509_subject_name_cmp(authority, link) == 0 &&
                EVP_PKEY_eq(X509_get0_pubkey(authority), X509_get0_pubkey(link)) == 1;
    }
  sk_X509_pop_free(authorities, X509_free);
  return trusts;
}
