#include "daemon/net/identity.h"

#include <openssl/x509v3.h>
#include <pwd.h>

#include "core/base/wire.h"
#include "core/os/flags.h"
#include "daemon/net/sock_diag.h"

ged_identity_t ged_identity_of_user(uid_t user) {
  ged_identity_t identity;
  snprintf(identity.text, sizeof identity.text, "uid:%u", user);
  return identity;
}

ged_status_t ged_identity_of_socket(int fd, const struct sockaddr_storage *peer,
                                    ged_identity_t *out) {
  struct ucred process = {0};
  bool is_local = true;
  if (peer->ss_family != AF_UNIX)
    GED_TRY(ged_find_tcp_peer_user(fd, peer, &is_local, &process.uid));
  else if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &process, &(socklen_t){sizeof process}))
    return ged_error(GED_PERMISSION_DENIED, "the socket does not say which user is calling");
  *out = is_local ? ged_identity_of_user(process.uid) : (ged_identity_t){GED_ANONYMOUS};
  return GED_OK;
}

static bool name_identity(const char *name, size_t size, ged_identity_t *out) {
  if (!size || size > sizeof out->text - sizeof "cert:" || !ged_is_text(name, size)) return false;
  for (size_t i = 0; i < size; i++)
    if ((unsigned char)name[i] < ' ') return false;
  snprintf(out->text, sizeof out->text, "cert:%.*s", (int)size, name);
  return true;
}

static const ASN1_STRING *alternative_name(const GENERAL_NAMES *names, int wanted) {
  for (int i = 0; i < sk_GENERAL_NAME_num(names); i++) {
    int type;
    const ASN1_STRING *name = GENERAL_NAME_get0_value(sk_GENERAL_NAME_value(names, i), &type);
    if (type == wanted) return name;
  }
  return NULL;
}

/* The last is the most specific, as in /CN=Users/CN=alice. */
static const ASN1_STRING *common_name(const X509_NAME *subject) {
  int last = -1;
  for (int at; (at = X509_NAME_get_index_by_NID(subject, NID_commonName, last)) >= 0;) last = at;
  return last < 0 ? NULL : X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, last));
}

bool ged_identity_of_certificate(const X509 *certificate, ged_identity_t *out) {
  GENERAL_NAMES *names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
  const ASN1_STRING *name = alternative_name(names, GEN_URI);
  if (!name) name = common_name(X509_get_subject_name(certificate));
  if (!name) name = alternative_name(names, GEN_DNS);
  if (!name) name = alternative_name(names, GEN_EMAIL);
  unsigned char *text = NULL;
  int size = name ? ASN1_STRING_to_UTF8(&text, name) : 0;
  bool named = size > 0 && name_identity((const char *)text, (size_t)size, out);
  OPENSSL_free(text);
  GENERAL_NAMES_free(names);
  return named;
}

/* What follows a prefix, or NULL. */
static const char *after(const char *prefix, const char *text) {
  return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

ged_status_t ged_identity_parse(const char *text, ged_identity_t *out) {
  const char *number = after("uid:", text), *user = after("user:", text);
  const char *name = after("cert:", text);
  *out = (ged_identity_t){GED_ANONYMOUS};
  if (number) {
    uint32_t uid = 0;
    GED_TRY(ged_flag_set(&(ged_flag_t){.kind = GED_FLAG_COUNT, .target = &uid}, number, NULL));
    *out = ged_identity_of_user(uid);
  } else if (user) {
    const struct passwd *entry = getpwnam(user);
    if (!entry) return ged_invalid("there is no user \"%s\"", user);
    *out = ged_identity_of_user(entry->pw_uid);
  } else if (name ? !name_identity(name, strlen(name), out) : strcmp(text, GED_ANONYMOUS) != 0) {
    return ged_invalid("\"%s\" is none of uid:NUMBER, user:NAME, cert:NAME and " GED_ANONYMOUS,
                       text);
  }
  return GED_OK;
}
