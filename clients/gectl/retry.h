/* Waiting for a daemon that is restarting. */
#pragma once
#include "clients/gectl/channel.h"

#define GED_RETRY_UNSAID UINT32_MAX

typedef struct {
  uint32_t seconds;         /* Or GED_RETRY_UNSAID. */
  int64_t first_failure_ns; /* Work that is cut off begins a new wait. */
  uint32_t losses;
} ged_retry_t;

/* `seconds` is the flag's. GED_RETRY_SECONDS stands in for it. */
GED_MUST_USE ged_status_t ged_retry_init(uint32_t seconds, ged_retry_t *out);

/* After a call has failed. True, and soon, if the daemon was out of reach and answers again. */
bool ged_retry_await(ged_retry_t *retry, ged_channel_t *channel);

/* The same for a call that tidies up, which is worth only a brief wait. */
bool ged_retry_await_briefly(const ged_retry_t *retry, ged_channel_t *channel);
