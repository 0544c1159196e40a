#include "clients/gectl/retry.h"

#include <stdlib.h>

#include "clients/gectl/terminal.h"
#include "core/base/clock.h"
#include "core/os/flags.h"

enum { DEFAULT_SECONDS = 60, BRIEF_SECONDS = 3, PAUSE_NS = 100000000 };

/* Work that is cut off again and again may be what brings the daemon down. */
enum { MAX_LOSSES = 2 };

ged_status_t ged_retry_init(uint32_t seconds, ged_retry_t *out) {
  *out = (ged_retry_t){seconds};
  const char *said = getenv("GED_RETRY_SECONDS");
  if (seconds != GED_RETRY_UNSET || !said || !*said) return GED_OK;
  ged_flag_t flag = {.kind = GED_FLAG_COUNT, .target = &out->seconds};
  return ged_status_wrap(ged_flag_set(&flag, said, NULL), "GED_RETRY_SECONDS");
}

/* An address that has never answered may be mistyped. */
static bool has_time(const ged_retry_t *retry, const ged_channel_t *channel) {
  int64_t seconds = retry->seconds != GED_RETRY_UNSET   ? retry->seconds
                    : ged_channel_has_answered(channel) ? DEFAULT_SECONDS
                                                        : BRIEF_SECONDS;
  return ged_now_ns() - retry->first_failure_ns < seconds * 1000000000;
}

bool ged_retry_await(ged_retry_t *retry, ged_channel_t *channel) {
  bool is_lost = ged_channel_outcome(channel) == GED_CALL_LOST;
  if (is_lost && ++retry->losses > MAX_LOSSES) return false;
  if (is_lost || !retry->first_failure_ns) retry->first_failure_ns = ged_now_ns();
  if (ged_channel_was_silent(channel)) /* That silence is a part of the wait. */
    retry->first_failure_ns -= (int64_t)(GED_PING_SECONDS + GED_PING_ANSWER_SECONDS) * 1000000000;
  while (ged_channel_outcome(channel) != GED_CALL_SETTLED && has_time(retry, channel)) {
    ged_progress_show(0, 1, "waiting for", "the daemon");
    nanosleep(&(struct timespec){0, PAUSE_NS}, NULL);
    if (ged_channel_probe(channel)) return true;
  }
  return false;
}

bool ged_retry_await_briefly(const ged_retry_t *retry, ged_channel_t *channel) {
  ged_retry_t brief = {retry->seconds < BRIEF_SECONDS ? retry->seconds : BRIEF_SECONDS};
  return ged_retry_await(&brief, channel);
}
