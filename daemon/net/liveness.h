/* Notices a TCP peer whose machine has gone, within two minutes.
 *
 * The peer's kernel acknowledges probes even while its process is stopped, so such a peer stays.
 * TCP_USER_TIMEOUT would not do: it also ends a live connection whose receive window stays full. */
#pragma once
#include <stdint.h>

/* Has the kernel probe the peer of a connected socket whenever it is silent. */
void ged_tcp_start_probes(int fd);

/* Checks how long the peer has been silent. Returns the milliseconds after which to check again, or
 * 0 if the connection should be dropped. */
uint64_t ged_tcp_check_peer(int fd);
