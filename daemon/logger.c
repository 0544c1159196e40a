#include "daemon/logger.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <unistd.h>

#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

#include "core/base/alloc.h"
#include "daemon/log_format.h"
#include "rpc/grpc_compat.h"

enum { MAX_QUEUED_BYTES = 1 << 20, MAX_JOURNAL_FIELDS = 32, FLUSH_SECONDS = 1 };

typedef struct entry {
  STAILQ_ENTRY(entry) link;
  ged_log_format_t format;
  char *text;
  size_t size;
} entry_t;

static struct {
  pthread_mutex_t mutex;
  pthread_cond_t filled, emptied;
  pthread_t writer;
  bool to_file, to_journal; /* Set before there is a sink. */
  _Atomic ged_log_format_t format;
  _Atomic uint64_t dropped;

  /* Under the mutex. An entry stays in the queue while it is being written. */
  STAILQ_HEAD(, entry) queue;
  size_t queued_bytes;
  uint64_t unreported;
  bool stopping;
} logger = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER,
            .queue = STAILQ_HEAD_INITIALIZER(logger.queue)};

static bool send_to_journal(const entry_t *entry) {
  struct iovec fields[MAX_JOURNAL_FIELDS];
  int count = 0;
  for (char *line = entry->text; *line && count < MAX_JOURNAL_FIELDS; count++) {
    fields[count] = (struct iovec){line, strcspn(line, "\n")};
    line += fields[count].iov_len + 1;
  }
  return sd_journal_sendv(fields, count) == 0;
}

/* Whoever shares standard error may have made it non-blocking. */
static bool write_line(const entry_t *entry) {
  for (size_t done = 0; done < entry->size;) {
    ssize_t written = write(STDERR_FILENO, entry->text + done, entry->size - done);
    if (written >= 0)
      done += (size_t)written;
    else if (errno == EAGAIN)
      poll(&(struct pollfd){STDERR_FILENO, POLLOUT}, 1, -1);
    else if (errno != EINTR)
      return false;
  }
  return true;
}

static void deliver(const entry_t *entry) {
  if (!(entry->format == GED_LOG_JOURNAL ? send_to_journal : write_line)(entry)) logger.dropped++;
}

static entry_t *make_entry(const ged_log_record_t *record) {
  entry_t *entry = GED_CALLOC(entry_t);
  entry->format = logger.format;
  FILE *out = ged_allocated(open_memstream(&entry->text, &entry->size));
  ged_log_print(out, record, entry->format);
  fclose(out);
  return entry;
}

static void free_entry(entry_t *entry) {
  free(entry->text);
  free(entry);
}

static void enqueue(entry_t *entry) {
  STAILQ_INSERT_TAIL(&logger.queue, entry, link);
  logger.queued_bytes += entry->size;
}

static void report_losses(void) {
  enqueue(make_entry(&(ged_log_record_t){GED_LOG_WARNING, "log_dropped",
                                         "the log's reader fell behind, and events were dropped",
                                         GED_FIELDS(GED_NUMBER("events", logger.unreported))}));
  logger.unreported = 0;
}

static void *write_queue(void *unused) {
  pthread_mutex_lock(&logger.mutex);
  while (!logger.stopping) {
    entry_t *entry = STAILQ_FIRST(&logger.queue);
    if (!entry) {
      pthread_cond_broadcast(&logger.emptied);
      pthread_cond_wait(&logger.filled, &logger.mutex);
      continue;
    }
    pthread_mutex_unlock(&logger.mutex);
    deliver(entry);
    pthread_mutex_lock(&logger.mutex);
    STAILQ_REMOVE_HEAD(&logger.queue, link);
    logger.queued_bytes -= entry->size;
    free_entry(entry);
    if (logger.unreported && logger.queued_bytes <= MAX_QUEUED_BYTES / 2) report_losses();
  }
  pthread_mutex_unlock(&logger.mutex);
  return unused;
}

static void write_now(const ged_log_record_t *record) {
  entry_t *entry = make_entry(record);
  deliver(entry);
  free_entry(entry);
}

static void write_later(const ged_log_record_t *record) {
  entry_t *entry = make_entry(record);
  pthread_mutex_lock(&logger.mutex);
  if (logger.queued_bytes < MAX_QUEUED_BYTES) {
    enqueue(entry);
    pthread_cond_signal(&logger.filled);
  } else {
    logger.unreported++;
    logger.dropped++;
    free_entry(entry);
  }
  pthread_mutex_unlock(&logger.mutex);
}

/* The variable is inherited, so it counts only if it names this very stream. */
static bool is_journal(const struct stat *stream) {
  char name[64];
  snprintf(name, sizeof name, "%ju:%ju", (uintmax_t)stream->st_dev, (uintmax_t)stream->st_ino);
  const char *journal = getenv("JOURNAL_STREAM");
  return journal && strcmp(journal, name) == 0;
}

void ged_logger_configure(const ged_config_t *config) {
  if (strcmp(config->log_format, "json") == 0)
    logger.format = GED_LOG_JSON;
  else if (strcmp(config->log_format, "auto") == 0 && logger.to_journal)
    logger.format = GED_LOG_JOURNAL;
  else
    logger.format = GED_LOG_TEXT;
  static const ged_log_level_t levels[] = {GED_LOG_WARNING, GED_LOG_INFO, GED_LOG_DEBUG};
  ged_log_level_t level = GED_LOG_ERROR;
  for (size_t i = 0; i < GED_COUNT(levels) && !config->quiet; i++)
    if (strcmp(config->log_level, ged_log_level_name(levels[i])) == 0) level = levels[i];
  ged_log_route(logger.to_file ? write_now : write_later, level);
}

#ifdef GED_GRPC_HAS_LOG_FUNCTION
/* gRPC would write to standard error by itself, with what clients sent. It calls a client's fault
 * an error, and aborts right after it has logged a failed assertion. */
static void log_for_grpc(gpr_log_func_args *entry) {
  bool is_fatal = strncmp(entry->message, "assertion failed", strlen("assertion failed")) == 0;
  ged_log_level_t level =
      entry->severity == GPR_LOG_SEVERITY_ERROR ? GED_LOG_WARNING : GED_LOG_INFO;
  ged_log(is_fatal ? GED_LOG_ERROR : level, "grpc",
          GED_FIELDS(GED_TEXT("file", entry->file), GED_NUMBER("line", entry->line)), "gRPC: %s",
          entry->message);
  if (is_fatal) ged_logger_flush();
}

static void route_grpc_log(void) { gpr_set_log_function(log_for_grpc); }
#else
/* From 1.65, gRPC logs through Abseil, which has no interface for C. */
static void route_grpc_log(void) { ged_grpc_silence(); }
#endif

ged_status_t ged_logger_start(void) {
  struct stat stream = {0};
  fstat(STDERR_FILENO, &stream);
  logger.to_file = S_ISREG(stream.st_mode);
  logger.to_journal = is_journal(&stream);
  int error = pthread_create(&logger.writer, NULL, write_queue, NULL);
  if (error) return ged_error(GED_RESOURCE_EXHAUSTED, "cannot start a thread: %s", strerror(error));
  ged_logger_configure(&(ged_config_t){.log_level = "info", .log_format = "auto"});
  route_grpc_log();
  return GED_OK;
}

/* With the mutex held. False if the reader is too slow. */
static bool await_empty_queue(void) {
  struct timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec += FLUSH_SECONDS;
  while (!STAILQ_EMPTY(&logger.queue))
    if (pthread_cond_timedwait(&logger.emptied, &logger.mutex, &deadline)) return false;
  return true;
}

void ged_logger_flush(void) {
  pthread_mutex_lock(&logger.mutex);
  await_empty_queue();
  pthread_mutex_unlock(&logger.mutex);
}

uint64_t ged_logger_dropped(void) { return logger.dropped; }

void ged_logger_stop(void) {
  ged_log_route(NULL, GED_LOG_ERROR);
  pthread_mutex_lock(&logger.mutex);
  bool idle = await_empty_queue();
  logger.stopping = true;
  pthread_cond_signal(&logger.filled);
  pthread_mutex_unlock(&logger.mutex);
  if (idle)
    pthread_join(logger.writer, NULL);
  else
    pthread_detach(logger.writer); /* It ends with the process. */
}
