#include "daemon/net/sock_diag.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/os/address.h"

enum { LOOPBACK_INTERFACE = 1 };

/* One end of a connection, as sock_diag takes it. */
typedef struct {
  uint8_t family;
  in_port_t port;
  uint32_t address[4];
  uint32_t interface; /* A socket that is bound to an interface is found only through that one. */
} end_t;

/* An IPv4 address that is mapped into IPv6 stays so: the kernel then looks among both families. */
static end_t end_of(const struct sockaddr_storage *address) {
  const struct sockaddr_in *v4 = (const void *)address;
  const struct sockaddr_in6 *v6 = (const void *)address;
  if (address->ss_family == AF_INET)
    return (end_t){AF_INET, v4->sin_port, {v4->sin_addr.s_addr}, LOOPBACK_INTERFACE};
  end_t end = {AF_INET6, v6->sin6_port,
               .interface = v6->sin6_scope_id ? v6->sin6_scope_id : LOOPBACK_INTERFACE};
  memcpy(end.address, &v6->sin6_addr, sizeof end.address);
  return end;
}

/* Describes the socket at `from` that is connected to `to`. Gives 0, or an errno. The kernel
 * answers within the call that asks, so nothing waits. */
static int find_socket(const end_t *from, const end_t *to, struct inet_diag_msg *out) {
  struct {
    struct nlmsghdr header;
    struct inet_diag_req_v2 body;
  } request = {{sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST},
               {from->family, IPPROTO_TCP,
                .id = {from->port, to->port, .idiag_if = from->interface,
                       .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
  memcpy(request.body.id.idiag_src, from->address, sizeof from->address);
  memcpy(request.body.id.idiag_dst, to->address, sizeof to->address);
  struct {
    struct nlmsghdr header;
    union {
      struct inet_diag_msg found;
      struct nlmsgerr failure;
    };
  } reply = {0};
  int netlink = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG);
  if (netlink < 0) return errno;
  bool answered = send(netlink, &request, sizeof request, 0) >= 0 &&
                  recv(netlink, &reply, sizeof reply, 0) >= 0;
  int error = errno;
  close(netlink);
  if (!answered) return error;
  if (reply.header.nlmsg_type == NLMSG_ERROR) return -reply.failure.error;
  *out = reply.found;
  /* Without a connected socket, the kernel gives one that listens on the port. */
  return out->idiag_state == TCP_LISTEN ? ENOENT : 0;
}

/* A socket that its process has closed, as in TIME_WAIT, has no inode and shows root as its user.
 */
static bool is_open(const struct inet_diag_msg *found) {
  return found->idiag_state == TCP_ESTABLISHED && found->idiag_inode;
}

/* Whether `fd` still holds the two addresses, in this network namespace. If so, no later connection
 * has taken them, and the socket that was found before is its peer. */
static bool holds_addresses(int fd, const end_t *own, const end_t *peer) {
  struct inet_diag_msg found = {0};
  struct stat file;
  return !find_socket(own, peer, &found) && is_open(&found) && !fstat(fd, &file) &&
         found.idiag_inode == (uint32_t)file.st_ino;
}

static ged_status_t unknown_user(const char *why) {
  return ged_error(GED_PERMISSION_DENIED,
                   "the daemon cannot tell which local user is calling (sock_diag: %s); use a unix "
                   "socket or mutual TLS",
                   why);
}

ged_status_t ged_find_tcp_peer_user(int fd, const struct sockaddr_storage *peer, bool *out_is_local,
                                    uid_t *out_user) {
  struct sockaddr_storage address = {0};
  if (getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}))
    return unknown_user(strerror(errno));
  end_t own = end_of(&address), other = end_of(peer);
  struct inet_diag_msg found = {0};
  int error = find_socket(&other, &own, &found);
  *out_is_local = !error || ged_is_loopback((const struct sockaddr *)peer) ||
                  memcmp(own.address, other.address, sizeof own.address) == 0;
  if (!*out_is_local) return GED_OK;
  if (error)
    return unknown_user(error == ENOENT ? "it does not show the caller's socket" : strerror(error));
  if (!is_open(&found) || !holds_addresses(fd, &own, &other))
    return unknown_user("the caller's socket has closed");
  *out_user = found.idiag_uid;
  return GED_OK;
}
