#include "daemon/net/policy.h"

#include <unistd.h>

#include "core/log.h"
#include "daemon/net/identity.h"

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

static ged_status_t load_operators(const ged_words_t *named, ged_policy_t *policy) {
  size_t count = named->size + 2;
  ged_identity_t *identities = GED_NEW(&policy->arena, ged_identity_t, count);
  for (size_t i = 0; i < named->size; i++)
    GED_TRY(ged_status_wrap(ged_identity_parse(named->data[i], &identities[i]), "operators"));
  identities[count - 2] = ged_identity_of_user(0);
  identities[count - 1] = ged_identity_of_user(geteuid());
  policy->operators = GED_NEW(&policy->arena, const char *, count + 1);
  for (size_t i = 0; i < count; i++) policy->operators[i] = identities[i].text;
  return GED_OK;
}

ged_status_t ged_policy_load(const ged_config_t *config, ged_policy_t *out) {
  *out = (ged_policy_t){0};
  GED_TRY(load_tls(&config->tls, &out->tls));
  return load_operators(&config->operators, out);
}

void ged_policy_clear(ged_policy_t *policy) {
  SSL_CTX_free(policy->tls);
  ged_arena_clear(&policy->arena);
  *policy = (ged_policy_t){0};
}
