#include "daemon/metrics.h"

#include <dirent.h>
#include <inttypes.h>
#include <sys/resource.h>
#include <time.h>
#include <uv.h>

#include "core/api/field_comments.h"
#include "core/base/embed.h"
#include "daemon/logger.h"

GED_EMBED(ged_service_schema, GED_SERVICE_SCHEMA);

/* As a HELP line and a label's value take it; only the second escapes quotes. */
static void print_escaped(FILE *out, const char *text, bool quoted) {
  for (; *text; text++) {
    if (*text == '\\' || *text == '\n' || (quoted && *text == '"')) fputc('\\', out);
    fputc(*text == '\n' ? 'n' : *text, out);
  }
}

static void declare(FILE *out, const char *name, const char *type, const char *help) {
  fprintf(out, "# HELP %s ", name);
  print_escaped(out, help, false);
  fprintf(out, "\n# TYPE %s %s\n", name, type);
}

static bool ends_with(const char *text, const char *end) {
  return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

/* The name says whether it is a counter. */
static void print_single(FILE *out, const char *name, double value, const char *help) {
  declare(out, name, ends_with(name, "_total") ? "counter" : "gauge", help);
  fprintf(out, "%s %.17g\n", name, value);
}

/* In Stats, counts of what has happened have 64 bits, and counts of what is there have 32. */
static bool only_grows(const ProtobufCFieldDescriptor *field) {
  if (strcmp(field->name, "uploaded_bytes") == 0) return true;
  return field->type == PROTOBUF_C_TYPE_UINT64 && !ends_with(field->name, "_bytes") &&
         !ends_with(field->name, "_seconds");
}

static void print_stat(FILE *out, const Ged__V1__Stats *stats,
                       const ProtobufCFieldDescriptor *field, ged_arena_t *arena) {
  const void *at = (const char *)stats + field->offset;
  double value;
  switch (field->type) {
  case PROTOBUF_C_TYPE_UINT32: value = *(const uint32_t *)at; break;
  case PROTOBUF_C_TYPE_UINT64: value = (double)*(const uint64_t *)at; break;
  default: return;
  }
  print_single(out,
               ged_arena_printf(arena, "ged_%s%s", field->name, only_grows(field) ? "_total" : ""),
               value, ged_schema_comment(ged_service_schema, stats->base.descriptor, field, arena));
}

static void print_stats(FILE *out, const Ged__V1__Stats *stats) {
  declare(out, "ged_build_info", "gauge", "The compiler's version and build, and the device.");
  fputs("ged_build_info{compiler=\"", out);
  print_escaped(out, stats->compiler, true);
  fputs("\",device=\"", out);
  print_escaped(out, stats->device, true);
  fputs("\"} 1\n", out);
  ged_arena_t arena = {0};
  for (unsigned i = 0; i < stats->base.descriptor->n_fields; i++)
    print_stat(out, stats, &stats->base.descriptor->fields[i], &arena);
  ged_arena_clear(&arena);
}

static uint64_t count_ended(const ged_method_stats_t *row) {
  uint64_t count = 0;
  for (int code = 0; code < GED_CODE_COUNT; code++) count += row->ended[code];
  return count;
}

static void print_active(FILE *out, const char *name, const ged_method_stats_t *row) {
  fprintf(out, "%s{method=\"%s\"} %" PRIu64 "\n", name, row->name, row->started - count_ended(row));
}

static void print_codes(FILE *out, const char *name, const ged_method_stats_t *row) {
  for (int code = 0; code < GED_CODE_COUNT; code++)
    if (row->ended[code] || code == GED_CODE_OK)
      fprintf(out, "%s{method=\"%s\",code=\"%s\"} %" PRIu64 "\n", name, row->name,
              ged_code_name((ged_code_t)code), row->ended[code]);
}

static void print_latencies(FILE *out, const char *name, const ged_method_stats_t *row) {
  uint64_t below = 0, count = count_ended(row);
  for (size_t i = 0; i < GED_LATENCY_BUCKETS; i++) {
    below += row->latencies[i];
    fprintf(out, "%s_bucket{method=\"%s\",le=\"%g\"} %" PRIu64 "\n", name, row->name,
            ged_latency_bounds[i], below);
  }
  fprintf(out, "%s_bucket{method=\"%s\",le=\"+Inf\"} %" PRIu64 "\n", name, row->name, count);
  fprintf(out, "%s_sum{method=\"%s\"} %.9f\n", name, row->name, row->seconds);
  fprintf(out, "%s_count{method=\"%s\"} %" PRIu64 "\n", name, row->name, count);
}

static void print_calls(FILE *out, const ged_call_stats_t *call_stats) {
  static const struct {
    const char *name, *type, *help;
    void (*print)(FILE *out, const char *name, const ged_method_stats_t *row);
  } families[] = {
      {"ged_calls_active", "gauge", "Calls in flight.", print_active},
      {"ged_calls_total", "counter", "Calls that have ended, by their status.", print_codes},
      {"ged_call_duration_seconds", "histogram", "From a call's arrival to its status.",
       print_latencies},
  };
  for (size_t i = 0; i < GED_COUNT(families); i++) {
    declare(out, families[i].name, families[i].type, families[i].help);
    for (size_t j = 0; j < call_stats->methods.size; j++)
      families[i].print(out, families[i].name, &call_stats->methods.data[j]);
  }
}

/* Nothing if the folder cannot be opened, as when descriptors have run out. */
static void print_entries(FILE *out, const char *name, const char *path, const char *help) {
  DIR *folder = opendir(path);
  if (!folder) return;
  size_t count = 0;
  for (const struct dirent *entry; (entry = readdir(folder));) count += entry->d_name[0] != '.';
  closedir(folder);
  print_single(out, name, (double)count, help);
}

static void print_process(FILE *out, time_t started) {
  struct timespec cpu;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
  print_single(out, "process_cpu_seconds_total", (double)cpu.tv_sec + (double)cpu.tv_nsec / 1e9,
               "User and system CPU time.");
  size_t resident;
  if (!uv_resident_set_memory(&resident))
    print_single(out, "process_resident_memory_bytes", (double)resident, "Memory in use.");
  print_entries(out, "process_open_fds", "/proc/self/fd", "Open file descriptors.");
  struct rlimit files;
  if (!getrlimit(RLIMIT_NOFILE, &files))
    print_single(out, "process_max_fds", (double)files.rlim_cur, "The most that may be open.");
  print_entries(out, "process_threads", "/proc/self/task", "Threads.");
  print_single(out, "process_start_time_seconds", (double)started, "In seconds since 1970.");
}

void ged_metrics_print(FILE *out, const ged_daemon_t *daemon) {
  print_single(out, "ged_serving", !daemon->draining, "1, or 0 while the daemon drains.");
  print_single(out, "ged_last_reload_successful", !daemon->reload_failed,
               "1, or 0 if the latest reload was refused.");
  print_single(out, "ged_log_dropped_total", (double)ged_logger_dropped(),
               "Events that could not be logged.");
  Ged__V1__Stats stats = ged_service_stats(&daemon->service);
  print_stats(out, &stats);
  print_calls(out, ged_server_call_stats(daemon->server));
  print_process(out, daemon->service.started);
}
