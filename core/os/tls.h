/* Makes an OpenSSL context from PEM files: a certificate, its key, and the authorities to trust.
 *
 * The daemon and gectl share this code, so both have the same protocol settings. A file that is
 * missing, unreadable or mismatched gives an error that names the user's setting and the cause,
 * which OpenSSL's own messages do not. */
#pragma once
#include <openssl/ssl.h>

#include "core/base/status.h"

/* The paths of the PEM files. Each may be NULL, but a certificate and its key come together. */
typedef struct {
  const char *cert; /* One's own certificate, and then its issuers'. */
  const char *key;
  const char *ca; /* The authorities that the peer's certificate must be from. */
} ged_tls_files_t;

/* A context for HTTP/2, which checks the peer if there are authorities. `names` has what the user
 * calls each file, for errors. */
GED_MUST_USE ged_status_t ged_tls_open(const ged_tls_files_t *files, const ged_tls_files_t *names,
                                       SSL_CTX **out);

/* Why this thread's latest call of OpenSSL failed, or NULL if that does not say. Clears the error.
 */
const char *ged_tls_reason(void);
