#include "daemon/net/liveness.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <sys/socket.h>

#include "core/base/arena.h"

#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44 /* From Linux 6.15. Before, a full window is probed every 120 s. */
#endif

enum { MAX_SILENCE_MS = 100000, RECHECK_MS = 1000 };

void ged_tcp_start_probes(int fd) {
  static const int options[][3] = {
      {SOL_SOCKET, SO_KEEPALIVE, 1},        {IPPROTO_TCP, TCP_KEEPIDLE, 40},
      {IPPROTO_TCP, TCP_KEEPINTVL, 10},     {IPPROTO_TCP, TCP_KEEPCNT, 7},
      {IPPROTO_TCP, TCP_RTO_MAX_MS, 20000},
  };
  for (size_t i = 0; i < GED_COUNT(options); i++)
    setsockopt(fd, options[i][0], options[i][1], &options[i][2], sizeof(int));
}

uint64_t ged_tcp_check_peer(int fd) {
  struct tcp_info info;
  if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info})) return 0;
  uint32_t silent_ms = info.tcpi_last_ack_recv < info.tcpi_last_data_recv
                           ? info.tcpi_last_ack_recv
                           : info.tcpi_last_data_recv;
  if (silent_ms < MAX_SILENCE_MS) return MAX_SILENCE_MS - silent_ms;
  bool unanswered = info.tcpi_retransmits > 1 || info.tcpi_probes > 1; /* One may be under way. */
  return unanswered ? 0 : RECHECK_MS;
}
