#include "core/os/address.h"

#include <ctype.h>
#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static ged_status_t parse_socket(const char *path, ged_address_t *out) {
  if (strncmp(path, "//", 2) == 0) path += 2;
  size_t most = sizeof out->socket.sun_path - 1;
  if (!*path || strlen(path) > most)
    return ged_invalid("the path of \"%s\" needs 1 to %zu bytes", out->text, most);
  out->socket.sun_family = AF_UNIX;
  snprintf(out->socket.sun_path, sizeof out->socket.sun_path, "%s", path);
  return GED_OK;
}

static const char *socket_uri(const char *path, ged_arena_t *arena) {
  char *uri = ged_arena_alloc(arena, sizeof "unix:" + 3 * strlen(path));
  for (char *at = stpcpy(uri, "unix:"); *path; path++) {
    unsigned char byte = (unsigned char)*path;
    at += isalnum(byte) || strchr("/.-_", byte) ? sprintf(at, "%c", byte)
                                                : sprintf(at, "%%%02X", byte);
  }
  return uri;
}

ged_status_t ged_address_parse(const char *text, ged_arena_t *arena, ged_address_t *out) {
  *out = (ged_address_t){text, text};
  if (strncmp(text, "unix:", strlen("unix:")) == 0) {
    GED_TRY(parse_socket(text + strlen("unix:"), out));
    out->target = socket_uri(out->socket.sun_path, arena);
    return GED_OK;
  }
  const char *colon = strrchr(text, ':');
  size_t digits = colon ? strspn(colon + 1, "0123456789") : 0;
  if (digits && !colon[1 + digits] && strtol(colon + 1, NULL, 10) <= 65535 && colon != text &&
      !strpbrk(text, "/ "))
    return GED_OK;
  return ged_invalid("\"%s\" is neither host:port nor unix:///path", text);
}

const char *ged_system_address(ged_arena_t *arena) {
  const char *path = getenv("GED_SYSTEM_SOCKET");
  return ged_arena_printf(arena, "unix://%s", path && *path ? path : "/run/ged/ged.sock");
}

bool ged_is_loopback(const struct sockaddr *address) {
  if (address->sa_family == AF_INET)
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> IN_CLASSA_NSHIFT ==
           IN_LOOPBACKNET;
  if (address->sa_family != AF_INET6) return false;
  const struct in6_addr *v6 = &((const struct sockaddr_in6 *)address)->sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(v6) ||
         (IN6_IS_ADDR_V4MAPPED(v6) && v6->s6_addr[12] == IN_LOOPBACKNET);
}

bool ged_socket_is_live(const struct sockaddr_un *address) {
  int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (fd < 0) return false;
  bool live =
      connect(fd, (const struct sockaddr *)address, sizeof *address) == 0 || errno == EAGAIN;
  close(fd);
  return live;
}
