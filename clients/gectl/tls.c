#include "clients/gectl/tls.h"

#include <openssl/err.h>
#include <signal.h>
#include <sys/socket.h>

#include "core/base/alloc.h"
#include "core/os/file.h"
#include "core/os/flags.h"
#include "rpc/grpc_compat.h"

enum { PROBE_SECONDS = 5, PROBE_NAP_MS = 10 };

static const ged_tls_files_t flag_names = {"--tls-cert", "--tls-key", "--tls-ca"};

static const char *variable(const char *name) {
  const char *value = getenv(name);
  return value && *value ? value : NULL;
}

static ged_status_t read_environment(ged_client_tls_t *tls) {
  if (!tls->files.ca) tls->files.ca = variable("GED_TLS_CA");
  if (!tls->files.cert) tls->files.cert = variable("GED_TLS_CERT");
  if (!tls->files.key) tls->files.key = variable("GED_TLS_KEY");
  if (!tls->server_name) tls->server_name = variable("GED_TLS_SERVER_NAME");
  if (tls->enabled != GED_TLS_UNSET) return GED_OK;
  const char *wanted = variable("GED_TLS");
  ged_flag_t flag = {.kind = GED_FLAG_BOOL, .target = &tls->enabled};
  return ged_status_wrap(ged_flag_set(&flag, wanted ? wanted : "false", NULL), "GED_TLS");
}

ged_status_t ged_client_tls_complete(ged_client_tls_t *tls, const ged_address_t *address) {
  if (*address->socket.sun_path) *tls = (ged_client_tls_t){0};
  if (tls->enabled) GED_TRY(read_environment(tls));
  tls->enabled |= tls->files.ca || tls->files.cert || tls->files.key || tls->server_name;
  if (!tls->enabled) return GED_OK;
  SSL_CTX *context;
  GED_TRY(ged_tls_open(&tls->files, &flag_names, &context));
  SSL_CTX_free(context);
  return GED_OK;
}

static ged_status_t read_text(const char *path, ged_arena_t *arena, const char **out) {
  if (!path) return GED_OK;
  ged_file_t file;
  GED_TRY(ged_file_map(path, &file));
  *out = ged_arena_printf(arena, "%.*s", (int)file.size, file.data);
  ged_file_unmap(&file);
  return GED_OK;
}

/* gRPC has a notion of its own of the system's. */
static const char *authorities_file(const ged_client_tls_t *tls) {
  if (tls->files.ca || !tls->enabled) return tls->files.ca;
  const char *named = variable(X509_get_default_cert_file_env());
  return named ? named : X509_get_default_cert_file();
}

ged_status_t ged_client_tls_credentials(const ged_client_tls_t *tls,
                                        grpc_channel_credentials **out) {
  ged_arena_t arena = {0};
  const char *authorities = NULL;
  grpc_ssl_pem_key_cert_pair own = {0};
  ged_status_t status = read_text(authorities_file(tls), &arena, &authorities);
  if (!status) status = read_text(tls->files.cert, &arena, &own.cert_chain);
  if (!status) status = read_text(tls->files.key, &arena, &own.private_key);
  if (!status)
    *out = tls->enabled
               ? grpc_ssl_credentials_create(authorities, own.cert_chain ? &own : NULL, NULL, NULL)
               : grpc_insecure_credentials_create();
  ged_arena_clear(&arena);
  return status;
}

/* NULL if nothing accepts the connection. */
static BIO *connect_to(const ged_address_t *address) {
  BIO *connection = ged_allocated(BIO_new_connect(address->text));
  if (BIO_do_connect_retry(connection, PROBE_SECONDS, PROBE_NAP_MS) <= 0) {
    BIO_free(connection);
    return NULL;
  }
  int fd = (int)BIO_get_fd(connection, NULL);
  BIO_socket_nbio(fd, false);
  setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){PROBE_SECONDS}, sizeof(struct timeval));
  return connection;
}

static ged_status_t explain_verdict(long verdict, const char *name) {
  const char *reason = X509_verify_cert_error_string(verdict);
  if (verdict == X509_V_ERR_HOSTNAME_MISMATCH || verdict == X509_V_ERR_IP_ADDRESS_MISMATCH)
    return ged_error(GED_PERMISSION_DENIED,
                     "its certificate is not for %s: use a name that it has, or --tls-server-name",
                     name);
  if (verdict == X509_V_ERR_CERT_HAS_EXPIRED || verdict == X509_V_ERR_CERT_NOT_YET_VALID)
    return ged_error(GED_PERMISSION_DENIED, "its %s", reason);
  return ged_error(GED_PERMISSION_DENIED,
                   "its certificate is not trusted (%s): give its authority as --tls-ca", reason);
}

/* A failure after the daemon has shown its certificate, or at its first bytes. */
static ged_status_t explain_failure(const ged_client_tls_t *tls) {
  int code = ERR_GET_REASON(ERR_peek_error());
  if (code == SSL_R_WRONG_VERSION_NUMBER)
    return ged_error(GED_PERMISSION_DENIED,
                     "it does not speak TLS: drop the --tls flags and the GED_TLS variables");
  if (code < SSL_AD_REASON_OFFSET) return GED_OK; /* It sent no alert. */
  if (!tls->files.cert)
    return ged_error(GED_PERMISSION_DENIED,
                     "it needs a client certificate: give --tls-cert and --tls-key");
  return ged_error(GED_PERMISSION_DENIED,
                   "it refuses the certificate in %s (%s); its log says more", tls->files.cert,
                   ged_tls_reason());
}

static ged_status_t probe(const ged_client_tls_t *tls, SSL *ssl, const char *name) {
  SSL_set1_host(ssl, name);
  char greeting;
  /* With TLS 1.3, a client's certificate is refused only after its handshake. */
  bool served = SSL_connect(ssl) > 0 && SSL_read(ssl, &greeting, 1) > 0;
  long verdict = SSL_get_verify_result(ssl);
  if (tls->enabled)
    return verdict ? explain_verdict(verdict, name) : served ? GED_OK : explain_failure(tls);
  if (!verdict && !SSL_get0_peer_certificate(ssl)) return GED_OK;
  return ged_error(GED_PERMISSION_DENIED, "it speaks TLS: give its certificate's authority as "
                                          "--tls-ca, or --tls for the system's authorities");
}

ged_status_t ged_client_tls_diagnose(const ged_client_tls_t *tls, const ged_address_t *address) {
  if (*address->socket.sun_path) return GED_OK;
  SSL_CTX *context;
  GED_TRY(ged_tls_open(&tls->files, &flag_names, &context));
  if (!tls->files.ca) SSL_CTX_set_default_verify_file(context);
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
  BIO *connection = connect_to(address);
  ERR_clear_error();
  ged_status_t status = GED_OK;
  if (connection) {
    SSL *ssl = ged_allocated(SSL_new(context));
    SSL_set_bio(ssl, connection, connection);
    sighandler_t on_broken_pipe = signal(SIGPIPE, SIG_IGN);
    status =
        probe(tls, ssl, tls->server_name ? tls->server_name : BIO_get_conn_hostname(connection));
    signal(SIGPIPE, on_broken_pipe);
    SSL_free(ssl);
  }
  SSL_CTX_free(context);
  return ged_status_wrap(status, "the TLS handshake with the daemon at %s failed", address->text);
}
