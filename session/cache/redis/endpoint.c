#include "session/cache/redis/endpoint.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/un.h>

#include "core/os/file.h"

enum { DEFAULT_PORT = 6379, MAX_PORT = 65535 };

static bool skip_scheme(char **text, const char *scheme) {
  if (strncasecmp(*text, scheme, strlen(scheme)) != 0) return false;
  *text += strlen(scheme);
  return true;
}

/* Ends a text at a character of it, and gives what follows. NULL gives an empty text. */
static char *cut(char *at) {
  if (!at) return "";
  *at = '\0';
  return at + 1;
}

static char *trim(char *text) {
  text += strspn(text, " \t");
  for (char *end = strchr(text, '\0'); end > text && isspace((unsigned char)end[-1]);) cut(--end);
  return text;
}

static ged_status_t unescape(char *text) {
  for (; (text = strchr(text, '%')); text++) {
    if (!isxdigit((unsigned char)text[1]) || !isxdigit((unsigned char)text[2]) ||
        !(*text = (char)strtol((char[]){text[1], text[2], 0}, NULL, 16)))
      return ged_invalid("a %% in the user or the password must be written as %%25");
    memmove(text + 1, text + 3, strlen(text + 3) + 1);
  }
  return GED_OK;
}

/* An empty text leaves *out as it is. */
static ged_status_t parse_number(const char *text, const char *what, uint32_t least, uint32_t most,
                                 uint32_t *out) {
  if (!*text) return GED_OK;
  unsigned long long number = strtoull(text, NULL, 10);
  if (text[strspn(text, "0123456789")] || number < least || number > most)
    return ged_invalid("the %s must be a number from %u to %u", what, least, most);
  *out = (uint32_t)number;
  return GED_OK;
}

static ged_status_t parse_login(char *text, ged_endpoint_t *out) {
  char *password = cut(strchr(text, ':'));
  out->user = text;
  out->password = password;
  GED_TRY(unescape(text));
  return unescape(password);
}

static ged_status_t parse_socket(const char *path, ged_endpoint_t *out) {
  if (*path != '/') return ged_invalid("a unix socket is given as unix:///path");
  if (strlen(path) >= sizeof((struct sockaddr_un){0}.sun_path))
    return ged_invalid("the socket's path is too long");
  out->host = path;
  return GED_OK;
}

static ged_status_t parse_host(char *text, ged_endpoint_t *out) {
  GED_TRY(parse_number(cut(strchr(text, '/')), "database", 0, INT32_MAX, &out->database));
  char *bracket = *text == '[' ? strchr(text, ']') : NULL;
  const char *port = cut(strchr(bracket ? bracket : text, ':'));
  bool stray = *cut(bracket);
  out->host = bracket ? text + 1 : text;
  if (stray || !*out->host || strpbrk(out->host, "[] \t"))
    return ged_invalid("the address must be like redis://host:6379 or unix:///path");
  out->port = DEFAULT_PORT;
  return parse_number(port, "port", 1, MAX_PORT, &out->port);
}

ged_status_t ged_endpoint_parse(const char *text, ged_arena_t *arena, ged_endpoint_t *out) {
  *out = (ged_endpoint_t){"", "", ""};
  char *rest = trim(ged_arena_strdup(arena, text));
  const char *start = rest;
  bool is_socket = skip_scheme(&rest, "unix://");
  out->has_tls =
      !is_socket && (skip_scheme(&rest, "rediss://") || skip_scheme(&rest, "valkeys://"));
  if (rest == start && !skip_scheme(&rest, "redis://") && !skip_scheme(&rest, "valkey://") &&
      strstr(rest, "://"))
    return ged_invalid("the scheme must be redis, rediss, valkey, valkeys or unix");
  char *at = is_socket ? strstr(rest, "@/") : strrchr(rest, '@');
  if (at && !(is_socket && *rest == '/')) {
    char *login = rest;
    rest = cut(at);
    GED_TRY(parse_login(login, out));
  }
  const char *query = cut(strchr(rest, '?'));
  if (*query && strncmp(query, "db=", 3) != 0) return ged_invalid("only db=N may follow a ?");
  if (*query) GED_TRY(parse_number(query + 3, "database", 0, INT32_MAX, &out->database));
  return is_socket ? parse_socket(rest, out) : parse_host(rest, out);
}

ged_status_t ged_read_secret(const char *path, ged_arena_t *arena, const char **out) {
  ged_file_t file;
  GED_TRY(ged_file_read(path, &file));
  char *text = ged_arena_strndup(arena, file.size ? (const char *)file.data : "", file.size);
  ged_file_unmap(&file);
  if (strncmp(text, "\xef\xbb\xbf", 3) == 0) text += 3;
  cut(strpbrk(text, "\r\n"));
  *out = trim(text);
  return **out ? GED_OK : ged_invalid("%s: its first line is empty", path);
}

ged_status_t ged_endpoint_open_tls(const ged_endpoint_t *endpoint, SSL_CTX **out) {
  static const ged_tls_files_t names = {"redis_tls_cert", "redis_tls_key", "redis_tls_ca"};
  GED_TRY(ged_tls_open(&endpoint->tls, &names, out));
  SSL_CTX_set_alpn_protos(*out, NULL, 0);
  if (!endpoint->tls.ca) SSL_CTX_set_default_verify_paths(*out);
  SSL_CTX_set_verify(*out, SSL_VERIFY_PEER, NULL);
  return GED_OK;
}

ged_endpoint_t ged_endpoint_copy(const ged_endpoint_t *endpoint, ged_arena_t *arena) {
  ged_endpoint_t copy = *endpoint;
  const char **texts[] = {&copy.host,     &copy.user,    &copy.password,
                          &copy.tls.cert, &copy.tls.key, &copy.tls.ca};
  for (size_t i = 0; i < GED_COUNT(texts); i++)
    if (*texts[i]) *texts[i] = ged_arena_strdup(arena, *texts[i]);
  return copy;
}

const char *ged_endpoint_text(const ged_endpoint_t *endpoint, ged_arena_t *arena) {
  if (!endpoint->port) return ged_arena_strdup(arena, endpoint->host);
  return ged_arena_printf(arena, strchr(endpoint->host, ':') ? "[%s]:%u" : "%s:%u", endpoint->host,
                          endpoint->port);
}
