/* Lets a gectl command survive a restart of the daemon. After a call has failed because the
 * daemon was out of reach, this probes it until it answers or --retry-seconds have passed. It
 * only waits: whether the work is safe to repeat is decided in remote.h. */
#pragma once
#include "clients/gectl/channel.h"

#define GED_RETRY_UNSET UINT32_MAX

typedef struct {
  uint32_t seconds;         /* Or GED_RETRY_UNSET. */
  int64_t first_failure_ns; /* When the wait began. A lost call begins a new one. */
  uint32_t losses;          /* How many calls a broken connection has cut off. */
} ged_retry_t;

/* `seconds` is the flag's value, or GED_RETRY_UNSET if it was not given. The environment
 * variable GED_RETRY_SECONDS is then used, if it is set. */
GED_MUST_USE ged_status_t ged_retry_init(uint32_t seconds, ged_retry_t *out);

/* Call it after a failed call. If the daemon was out of reach, it waits, and returns true as
 * soon as the daemon answers again. False if the failure had another cause, or if the time has
 * run out. */
bool ged_retry_await(ged_retry_t *retry, ged_channel_t *channel);

/* The same after a call that only frees something, which is worth just a brief wait. */
bool ged_retry_await_briefly(const ged_retry_t *retry, ged_channel_t *channel);
