#include "rpc/call_stats.h"

#include "core/base/clock.h"
#include "core/base/log.h"
#include "rpc/methods.h"

enum { LOGGED_PER_SECOND = 20, MAX_REASON_BYTES = 1024 };

/* Hexadecimal digits. A run that is shorter than a digest may be a session's id, or a mistyped one.
 */
enum { LEAST_SECRET_DIGITS = 24, DIGEST_DIGITS = 64 };

const double ged_latency_bounds[GED_LATENCY_BUCKETS] = {
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025,
    0.05,   0.1,     0.25,   0.5,   1,      5,     30,   300};

const char *ged_code_name(ged_code_t code) {
  static const char *const names[GED_CODE_COUNT] = {"OK",
                                                    "CANCELLED",
                                                    "UNKNOWN",
                                                    "INVALID_ARGUMENT",
                                                    "DEADLINE_EXCEEDED",
                                                    "NOT_FOUND",
                                                    "ALREADY_EXISTS",
                                                    "PERMISSION_DENIED",
                                                    "RESOURCE_EXHAUSTED",
                                                    "FAILED_PRECONDITION",
                                                    "ABORTED",
                                                    "OUT_OF_RANGE",
                                                    "UNIMPLEMENTED",
                                                    "INTERNAL",
                                                    "UNAVAILABLE",
                                                    "DATA_LOSS",
                                                    "UNAUTHENTICATED"};
  return names[code];
}

static ged_method_stats_t *find_row(const ged_call_stats_t *stats, const ged_method_t *method) {
  for (size_t i = 0; i < stats->methods.size; i++)
    if (stats->methods.data[i].method == method) return &stats->methods.data[i];
  return NULL;
}

void ged_call_stats_init(ged_call_stats_t *stats) {
  *stats = (ged_call_stats_t){0};
  ged_method_stats_t row = {0};
  for (size_t i = 0; (row.method = ged_method_at(i, &row.name)); i++)
    if (!find_row(stats, row.method)) GED_PUSH(&stats->arena, &stats->methods, row);
  GED_PUSH(&stats->arena, &stats->methods, (ged_method_stats_t){NULL, "unknown"});
}

ged_timing_t ged_call_stats_start(ged_call_stats_t *stats, const ged_method_t *method) {
  ged_method_stats_t *row = find_row(stats, method);
  row->started++;
  return (ged_timing_t){stats, row, ged_now_ns()};
}

static ged_log_level_t level_of(ged_code_t code) {
  switch (code) {
  case GED_CODE_OK:
  case GED_CANCELLED: return GED_LOG_DEBUG;
  case GED_INTERNAL:
  case GED_UNKNOWN: return GED_LOG_ERROR;
  case GED_DATA_LOSS:
  case GED_PERMISSION_DENIED:
  case GED_RESOURCE_EXHAUSTED: return GED_LOG_WARNING;
  default: return GED_LOG_INFO;
  }
}

/* A status quotes the id that the client sent. */
static void shorten_ids(const char *message, char out[static MAX_REASON_BYTES]) {
  size_t size = 0;
  while (*message && size + 1 < MAX_REASON_BYTES) {
    size_t digits = strspn(message, "0123456789abcdefABCDEF"), length = digits ? digits : 1;
    bool is_secret = digits >= LEAST_SECRET_DIGITS && digits != DIGEST_DIGITS;
    size += (size_t)snprintf(out + size, MAX_REASON_BYTES - size, "%.*s%s",
                             is_secret ? GED_LOGGED_ID_DIGITS : (int)length, message,
                             is_secret ? "..." : "");
    message += length;
  }
  if (!size) *out = 0;
}

static bool may_log(ged_call_stats_t *stats, int64_t now_ns) {
  if (stats->log_second != now_ns / 1000000000) {
    if (stats->unlogged)
      ged_log(GED_LOG_WARNING, "calls_unlogged", GED_FIELDS(GED_NUMBER("calls", stats->unlogged)),
              "more calls failed than are logged in a second");
    stats->log_second = now_ns / 1000000000;
    stats->logged = stats->unlogged = 0;
  }
  bool has_room = stats->logged < LOGGED_PER_SECOND;
  ++*(has_room ? &stats->logged : &stats->unlogged);
  return has_room;
}

void ged_call_stats_end(const ged_timing_t *timing, ged_code_t code, const char *message,
                        const char *identity) {
  ged_method_stats_t *row = timing->row;
  int64_t now_ns = ged_now_ns(), elapsed_ns = now_ns - timing->start_ns;
  double seconds = (double)elapsed_ns / 1e9;
  row->ended[code]++;
  row->seconds += seconds;
  size_t bucket = 0;
  while (bucket < GED_LATENCY_BUCKETS && seconds > ged_latency_bounds[bucket]) bucket++;
  if (bucket < GED_LATENCY_BUCKETS) row->latencies[bucket]++;

  ged_log_level_t level = level_of(code);
  if (!ged_log_wants(level)) return;
  if (!ged_log_wants(GED_LOG_DEBUG) && !may_log(timing->stats, now_ns)) return;
  char reason[MAX_REASON_BYTES];
  shorten_ids(message, reason);
  ged_log(level, code ? "call_failed" : "call_ended",
          GED_FIELDS(GED_TEXT("method", row->name), GED_TEXT("code", ged_code_name(code)),
                     GED_TEXT("identity", identity), GED_NUMBER("us", elapsed_ns / 1000),
                     GED_TEXT("reason", code ? reason : NULL)),
          code ? "a call failed" : "a call ended");
}
