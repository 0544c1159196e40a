/* gectl's side of TLS, for a daemon that it reaches over TCP. It gathers the settings from the
 * flags and the environment, makes gRPC's credentials from them, and explains a failed
 * handshake, such as one with an expired certificate. */
#pragma once
#include <grpc/grpc_security.h>

#include "core/os/address.h"
#include "core/os/tls.h"

/* The value of `enabled` when --tls was not given. */
enum { GED_TLS_UNSET = -1 };

typedef struct {
  int enabled; /* A boolean, or GED_TLS_UNSET until it is completed. */
  ged_tls_files_t files;
  const char *server_name; /* What the daemon's certificate must name, if not the address's host. */
} ged_client_tls_t;

/* Takes what no flag gave from the environment, and checks the files. A unix socket has no TLS. */
GED_MUST_USE ged_status_t ged_client_tls_complete(ged_client_tls_t *tls,
                                                  const ged_address_t *address);

/* Makes gRPC's credentials, after ged_client_tls_complete. The caller releases *out. */
GED_MUST_USE ged_status_t ged_client_tls_credentials(const ged_client_tls_t *tls,
                                                     grpc_channel_credentials **out);

/* gRPC does not say why a handshake has failed, so this tries one itself. GED_OK unless TLS is the
 * reason that the daemon cannot be reached. */
GED_MUST_USE ged_status_t ged_client_tls_diagnose(const ged_client_tls_t *tls,
                                                  const ged_address_t *address);
