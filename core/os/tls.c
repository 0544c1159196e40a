#include "core/os/tls.h"

#include <openssl/err.h>
#include <stdbool.h>

#include "core/base/alloc.h"
#include "core/os/file.h"

static const unsigned char http2[] = {2, 'h', '2'}; /* As ALPN lists it. */

const char *ged_tls_reason(void) {
  const char *reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason;
}

static ged_status_t unusable(const char *path, const char *what) {
  const char *reason = ged_tls_reason();
  return ged_error(GED_FAILED_PRECONDITION, "%s holds no usable %s in PEM form (%s)", path, what,
                   reason ? reason : "it is malformed");
}

/* OpenSSL's own words for a file that cannot be read name neither it nor the cause. */
static ged_status_t check_readable(const char *path) {
  ged_file_t file;
  ged_status_t failure = ged_file_map(path, &file);
  if (!failure) {
    ged_file_unmap(&file);
    return GED_OK;
  }
  ged_status_t status = ged_error(GED_FAILED_PRECONDITION, "%s", ged_status_message(failure));
  ged_status_free(failure);
  return status;
}

/* Without it, OpenSSL would ask at the terminal. */
/* NOLINTNEXTLINE(readability-non-const-parameter): OpenSSL's signature. */
static int refuse_passphrase(char *buffer, int size, int writing, void *asked) {
  (void)buffer, (void)size, (void)writing;
  if (asked) *(bool *)asked = true;
  return -1;
}

static ged_status_t load_certificate(SSL_CTX *context, const char *path) {
  GED_TRY(check_readable(path));
  return SSL_CTX_use_certificate_chain_file(context, path) ? GED_OK : unusable(path, "certificate");
}

static ged_status_t load_key(SSL_CTX *context, const ged_tls_files_t *files) {
  GED_TRY(check_readable(files->key));
  bool encrypted = false;
  BIO *file = BIO_new_file(files->key, "r");
  EVP_PKEY *key = file ? PEM_read_bio_PrivateKey(file, NULL, refuse_passphrase, &encrypted) : NULL;
  BIO_free(file);
  if (!key && !encrypted) return unusable(files->key, "private key");
  bool matches = key && X509_check_private_key(SSL_CTX_get0_certificate(context), key) &&
                 SSL_CTX_use_PrivateKey(context, key);
  EVP_PKEY_free(key);
  ERR_clear_error();
  if (matches) return GED_OK;
  if (encrypted)
    return ged_error(GED_FAILED_PRECONDITION, "%s is encrypted, and ged takes no passphrase",
                     files->key);
  return ged_error(GED_FAILED_PRECONDITION, "the key in %s does not match the certificate in %s",
                   files->key, files->cert);
}

static ged_status_t load_authorities(SSL_CTX *context, const char *path) {
  GED_TRY(check_readable(path));
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
  X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
  return SSL_CTX_load_verify_file(context, path) ? GED_OK : unusable(path, "certificate");
}

static ged_status_t load(SSL_CTX *context, const ged_tls_files_t *files,
                         const ged_tls_files_t *names) {
  if (!files->cert != !files->key)
    return ged_invalid("%s needs %s too", files->cert ? names->cert : names->key,
                       files->cert ? names->key : names->cert);
  if (files->cert) {
    GED_TRY(ged_status_wrap(load_certificate(context, files->cert), "%s", names->cert));
    GED_TRY(ged_status_wrap(load_key(context, files), "%s", names->key));
  }
  if (!files->ca) return GED_OK;
  return ged_status_wrap(load_authorities(context, files->ca), "%s", names->ca);
}

static int choose_http2(SSL *ssl, const unsigned char **out, unsigned char *out_size,
                        const unsigned char *offered, unsigned offered_size, void *data) {
  (void)ssl, (void)data;
  int outcome = SSL_select_next_proto((unsigned char **)out, out_size, http2, sizeof http2, offered,
                                      offered_size);
  return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

ged_status_t ged_tls_open(const ged_tls_files_t *files, const ged_tls_files_t *names,
                          SSL_CTX **out) {
  SSL_CTX *context = ged_allocated(SSL_CTX_new(TLS_method()));
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  /* TLS 1.2 gets only what 1.3 has: forward secrecy, and authenticated encryption. */
  SSL_CTX_set_cipher_list(context, "ECDHE+AESGCM:ECDHE+CHACHA20");
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_NO_AUTO_CHAIN);
  /* No session is resumed, so every connection has its certificate checked. */
  SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_default_passwd_cb(context, refuse_passphrase);
  SSL_CTX_set_alpn_protos(context, http2, sizeof http2);
  SSL_CTX_set_alpn_select_cb(context, choose_http2, NULL);
  ged_status_t status = load(context, files, names);
  if (status) SSL_CTX_free(context);
  *out = status ? NULL : context;
  return status;
}
