/* Works out a caller's identity: the text that says who owns a session, and whose limits a call
 * counts against. It is "uid:N" for a user of this machine, "cert:NAME" for a verified client
 * certificate, and "anonymous" for anyone else. See docs/access.md. */
#pragma once
#include <openssl/x509.h>
#include <sys/socket.h>

#include "core/base/arena.h"
#include "session/loop/quota.h"

typedef struct {
  char text[GED_IDENTITY_BYTES];
} ged_identity_t;

ged_identity_t ged_identity_of_user(uid_t user);

/* The user that connected from `peer`, or GED_ANONYMOUS if that is on another machine. An error is
 * for the caller to read. */
GED_MUST_USE ged_status_t ged_identity_of_socket(int fd, const struct sockaddr_storage *peer,
                                                 ged_identity_t *out);

/* The identity of a certificate: its first URI, else its common name, else its first DNS name, else
 * its first e-mail address. False if that is missing, too long, or more than a line of text. */
bool ged_identity_of_certificate(const X509 *certificate, ged_identity_t *out);

/* Parses an identity as it is written in the settings, which may also be "user:NAME". */
GED_MUST_USE ged_status_t ged_identity_parse(const char *text, ged_identity_t *out);
