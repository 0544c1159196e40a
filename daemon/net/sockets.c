#include "daemon/net/sockets.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <netdb.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

typedef struct {
  const ged_config_t *config;
  ged_file_locks_t *file_locks;
  ged_sockets_t *sockets;
  mode_t mode; /* These two are for the files of unix sockets. */
  gid_t group;
} opener_t;

typedef union {
  struct sockaddr any;
  struct sockaddr_un local;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
} endpoint_t;

static ged_status_t system_error(int error) {
  return ged_error(GED_UNAVAILABLE, "%s", error == EADDRINUSE ? "it is in use" : strerror(error));
}

static ged_status_t find_group(const char *name, gid_t *out) {
  const struct group *entry = name ? getgrnam(name) : NULL;
  *out = entry ? entry->gr_gid : (gid_t)-1;
  if (!name || entry) return GED_OK;
  ged_status_t no_number =
      ged_flag_set(&(ged_flag_t){.kind = GED_FLAG_COUNT, .target = out}, name, NULL);
  if (!no_number) return GED_OK;
  ged_status_free(no_number);
  return ged_error(GED_FAILED_PRECONDITION, "socket_group: there is no group \"%s\"", name);
}

/* To connect is to write. Reading the umask replaces it for a moment, by one that gives nobody else
 * a right. */
static mode_t mode_by_umask(void) {
  mode_t mask = umask(S_IRWXG | S_IRWXO);
  umask(mask);
  return 0600 | (mask & S_IWGRP ? 0 : 0060) | (mask & S_IWOTH ? 0 : 0006);
}

static ged_status_t read_permissions(opener_t *opener) {
  const ged_config_t *config = opener->config;
  GED_TRY(find_group(config->socket_group, &opener->group));
  const char *mode = config->socket_mode;
  opener->mode = config->socket_group ? 0660 : mode_by_umask();
  if (!mode) return GED_OK;
  char *end;
  unsigned long bits = strtoul(mode, &end, 8);
  if (end == mode || *end || bits > ACCESSPERMS)
    return ged_invalid("socket_mode is \"%s\", and must be octal permissions, such as \"0660\"",
                       mode);
  opener->mode = (mode_t)bits;
  return GED_OK;
}

static ged_status_t check_exposure(const ged_config_t *config, const endpoint_t *endpoint) {
  if (config->tls.cert || config->allow_plaintext || ged_is_loopback(&endpoint->any)) return GED_OK;
  return ged_error(
      GED_FAILED_PRECONDITION,
      "it reaches beyond loopback, and there is no TLS: give --tls-cert and --tls-key, "
      "or on a network that you trust, --allow-plaintext");
}

static int host_length(const ged_address_t *address) {
  return (int)(strrchr(address->text, ':') - address->text);
}

typedef GED_VEC(endpoint_t) endpoints_t;

static ged_status_t resolve(const ged_config_t *config, const ged_address_t *address,
                            ged_arena_t *arena, endpoints_t *out) {
  const char *text = address->text;
  int length = host_length(address), brackets = text[0] == '[' && text[length - 1] == ']';
  const char *host = ged_arena_printf(arena, "%.*s", length - 2 * brackets, text + brackets);
  struct addrinfo *found;
  int error =
      getaddrinfo(host, text + length + 1, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
  if (error) return ged_error(GED_UNAVAILABLE, "%s", gai_strerror(error));
  for (const struct addrinfo *each = found; each; each = each->ai_next) {
    endpoint_t endpoint = {0};
    memcpy(&endpoint, each->ai_addr, each->ai_addrlen);
    bool known = false;
    for (size_t i = 0; i < out->size; i++)
      known |= memcmp(&out->data[i], each->ai_addr, each->ai_addrlen) == 0;
    if (!known) GED_PUSH(arena, out, endpoint);
  }
  freeaddrinfo(found);
  for (size_t i = 0; i < out->size; i++) GED_TRY(check_exposure(config, &out->data[i]));
  return GED_OK;
}

/* The descriptor, or -1 with errno set. */
static int bind_socket(const endpoint_t *endpoint) {
  int family = endpoint->any.sa_family;
  int fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (fd < 0) return -1;
  setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){true}, sizeof(int));
  if (family == AF_INET6) setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){false}, sizeof(int));
  if (!bind(fd, &endpoint->any, family == AF_UNIX ? sizeof endpoint->local : sizeof endpoint->v6))
    return fd;
  int error = errno;
  close(fd);
  errno = error;
  return -1;
}

/* Takes over `fd`. */
static ged_status_t start_listening(opener_t *opener, int fd, const char *address) {
  if (listen(fd, SOMAXCONN)) {
    ged_status_t status = system_error(errno);
    close(fd);
    return status;
  }
  GED_PUSH(&opener->file_locks->arena, opener->sockets, (ged_socket_t){fd, address});
  return GED_OK;
}

/* Nobody can connect until it listens, and by then it has its mode. */
static ged_status_t open_unix(opener_t *opener, const ged_address_t *address) {
  const char *path = address->socket.sun_path;
  GED_TRY(ged_lock_socket(opener->file_locks, &address->socket));
  int fd = bind_socket(&(endpoint_t){.local = address->socket});
  if (fd < 0) return system_error(errno);
  ged_status_t status = GED_OK;
  if (opener->config->socket_group && lchown(path, (uid_t)-1, opener->group))
    status = ged_status_wrap(system_error(errno), "socket_group");
  if (!status && chmod(path, opener->mode))
    status = ged_status_wrap(system_error(errno), "socket_mode");
  if (!status) return start_listening(opener, fd, address->text);
  close(fd);
  return status;
}

/* Either family's wildcard means every address of both, as far as the machine has them. */
static int bind_tcp(const endpoint_t *endpoint) {
  bool wildcard = endpoint->any.sa_family == AF_INET
                      ? !endpoint->v4.sin_addr.s_addr
                      : IN6_IS_ADDR_UNSPECIFIED(&endpoint->v6.sin6_addr);
  if (!wildcard) return bind_socket(endpoint);
  in_port_t port = endpoint->v4.sin_port;
  int fd = bind_socket(&(endpoint_t){.v6 = {AF_INET6, port}});
  return fd >= 0 || errno == EADDRINUSE ? fd : bind_socket(&(endpoint_t){.v4 = {AF_INET, port}});
}

/* A name's addresses share one port. Those that this machine lacks are passed over. */
static ged_status_t open_tcp(opener_t *opener, const ged_address_t *address) {
  ged_arena_t *arena = &opener->file_locks->arena;
  endpoints_t endpoints = {0};
  GED_TRY(resolve(opener->config, address, arena, &endpoints));
  endpoint_t bound = {0};
  for (endpoint_t *each = endpoints.data; each < endpoints.data + endpoints.size; each++) {
    bool is_first = !bound.v4.sin_port;
    if (!is_first) each->v4.sin_port = bound.v4.sin_port; /* Where both families have it. */
    int fd = bind_tcp(each);
    if (fd < 0 && (errno == EADDRNOTAVAIL || errno == EAFNOSUPPORT)) continue;
    if (fd < 0) return system_error(errno);
    getsockname(fd, &bound.any, &(socklen_t){sizeof bound});
    const char *name = ged_arena_printf(arena, "%.*s:%d", host_length(address), address->text,
                                        ntohs(bound.v4.sin_port));
    GED_TRY(start_listening(opener, fd, is_first ? name : NULL));
  }
  return bound.v4.sin_port ? GED_OK
                           : ged_error(GED_UNAVAILABLE, "it is no address of this machine");
}

static const char *name_of(const endpoint_t *endpoint, ged_arena_t *arena) {
  if (endpoint->any.sa_family == AF_UNIX)
    return ged_arena_printf(arena, "unix://%.*s", (int)sizeof endpoint->local.sun_path,
                            endpoint->local.sun_path);
  char host[NI_MAXHOST] = "";
  getnameinfo(&endpoint->any, sizeof *endpoint, host, sizeof host, NULL, 0, NI_NUMERICHOST);
  return ged_arena_printf(arena, endpoint->any.sa_family == AF_INET6 ? "[%s]:%d" : "%s:%d", host,
                          ntohs(endpoint->v4.sin_port));
}

static ged_status_t inherit(opener_t *opener, int fd) {
  endpoint_t endpoint = {0};
  if (sd_is_socket(fd, AF_UNSPEC, SOCK_STREAM, true) <= 0 ||
      getsockname(fd, &endpoint.any, &(socklen_t){sizeof endpoint}))
    return ged_error(GED_FAILED_PRECONDITION,
                     "inherited descriptor %d is no listening stream socket; the socket unit needs "
                     "ListenStream= and Accept=no",
                     fd);
  const char *name = name_of(&endpoint, &opener->file_locks->arena);
  if (endpoint.any.sa_family != AF_UNIX)
    GED_TRY(
        ged_status_wrap(check_exposure(opener->config, &endpoint), "cannot listen on %s", name));
  else if (!*endpoint.local.sun_path)
    return ged_error(GED_FAILED_PRECONDITION,
                     "inherited socket %d is abstract, so no file mode guards it", fd);
  GED_PUSH(&opener->file_locks->arena, opener->sockets, (ged_socket_t){fd, name});
  return GED_OK;
}

static bool is_inherited(const ged_address_t *address, int inherited) {
  const char *path = address->socket.sun_path;
  for (int i = 0; i < inherited && *path; i++)
    if (sd_is_socket_unix(SD_LISTEN_FDS_START + i, SOCK_STREAM, true, path, 0) > 0) return true;
  return false;
}

ged_status_t ged_sockets_open(const ged_config_t *config, ged_file_locks_t *file_locks,
                              ged_sockets_t *out) {
  *out = (ged_sockets_t){0};
  opener_t opener = {config, file_locks, out};
  GED_TRY(read_permissions(&opener));
  int inherited = sd_listen_fds(false);
  for (int i = 0; i < inherited; i++) GED_TRY(inherit(&opener, SD_LISTEN_FDS_START + i));
  if (inherited > 0 && !config->listen_words.size) return GED_OK;
  for (const ged_address_t *each = config->listen; each < config->listen + config->listen_count;
       each++)
    if (!is_inherited(each, inherited))
      GED_TRY(ged_status_wrap(*each->socket.sun_path ? open_unix(&opener, each)
                                                     : open_tcp(&opener, each),
                              "cannot listen on %s", each->text));
  return GED_OK;
}

ged_status_t ged_sockets_check(const ged_config_t *config) {
  ged_status_t status = read_permissions(&(opener_t){config});
  ged_arena_t arena = {0};
  for (size_t i = 0; i < config->listen_count && !status; i++)
    if (!*config->listen[i].socket.sun_path)
      status = ged_status_wrap(resolve(config, &config->listen[i], &arena, &(endpoints_t){0}),
                               "cannot listen on %s", config->listen[i].text);
  ged_arena_clear(&arena);
  return status;
}
