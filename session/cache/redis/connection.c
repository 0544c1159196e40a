#include "session/cache/redis/connection.h"

#include <arpa/inet.h>
#include <errno.h>
#include <hiredis/hiredis.h>
#include <openssl/err.h>
#include <string.h>

#include "core/api/message.h"
#include "core/base/alloc.h"
#include "core/base/clock.h"

enum { READ_BYTES = 16 << 10, MAX_REPLY_BYTES = GED_CHUNK_BYTES + READ_BYTES };

void ged_redis_disconnect(ged_redis_t *redis) {
  BIO_free_all(redis->stream);
  redisFree(redis->context);
  redis->stream = NULL;
  redis->context = NULL;
}

static ged_status_t stream_failure(const ged_redis_t *redis) {
  int error = errno;
  SSL *ssl = NULL;
  if (redis->endpoint.has_tls) BIO_get_ssl(redis->stream, &ssl);
  long verdict = ssl ? SSL_get_verify_result(ssl) : X509_V_OK;
  const char *reason = ged_tls_reason();
  if (verdict != X509_V_OK)
    return ged_error(GED_UNAVAILABLE, "the server's certificate is refused: %s",
                     X509_verify_cert_error_string(verdict));
  if (reason) return ged_error(GED_UNAVAILABLE, "TLS: %s", reason);
  return ged_error(GED_UNAVAILABLE, "%s", error ? strerror(error) : "the server has hung up");
}

/* The bytes moved, or 0 after a failure or the socket's timeout. */
static size_t transfer(const ged_redis_t *redis, bool sending, char *data, size_t size) {
  int moved;
  do {
    errno = 0;
    moved = sending ? BIO_write(redis->stream, data, (int)size)
                    : BIO_read(redis->stream, data, (int)size);
  } while (moved <= 0 && errno == EINTR);
  return moved > 0 ? (size_t)moved : 0;
}

static ged_status_t send_command(const ged_redis_t *redis, const char *format, va_list arguments) {
  va_list copy;
  va_copy(copy, arguments);
  char *command = NULL;
  size_t size = (size_t)redisvFormatCommand(&command, format, copy), sent = 0;
  va_end(copy);
  ged_allocated(command);
  for (size_t moved = 1; moved && sent < size; sent += moved)
    moved = transfer(redis, true, command + sent, size - sent);
  ged_status_t status = sent < size ? stream_failure(redis) : GED_OK;
  redisFreeCommand(command);
  return status;
}

/* No command of ged's gets an array, for which hiredis would allocate whatever the server states.
 */
static ged_status_t receive_reply(const ged_redis_t *redis, redisReply **out) {
  redisReader *reader = redis->context->reader;
  char data[READ_BYTES];
  for (size_t total = 0, size; !*out; total += size) {
    size = transfer(redis, false, data, sizeof data);
    if (!size) return stream_failure(redis);
    if ((!total && !strchr("+-:$", *data)) || total > MAX_REPLY_BYTES ||
        redisReaderFeed(reader, data, size) || redisReaderGetReply(reader, (void **)out) ||
        (*out && reader->pos < reader->len))
      return ged_error(GED_UNAVAILABLE, "the server's answer is not what Redis would give");
  }
  return GED_OK;
}

/* *out starts as NULL. Whatever the result, the caller frees it. */
static ged_status_t converse(const ged_redis_t *redis, const char *format, va_list arguments,
                             redisReply **out) {
  GED_TRY(send_command(redis, format, arguments));
  return receive_reply(redis, out);
}

/* Only the code of an error is passed on, since the rest may quote a password. */
static ged_status_t greet(const ged_redis_t *redis, const char *what, const char *format, ...) {
  redisReply *reply = NULL;
  va_list arguments;
  va_start(arguments, format);
  ged_status_t status = converse(redis, format, arguments, &reply);
  va_end(arguments);
  if (!status && reply && reply->type == REDIS_REPLY_ERROR)
    status = ged_error(GED_PERMISSION_DENIED, "the server refuses %s (%.*s)", what,
                       (int)strcspn(reply->str, " "), reply->str);
  freeReplyObject(reply);
  return status;
}

/* The handshake comes with the first command. */
static ged_status_t add_tls(ged_redis_t *redis) {
  SSL_CTX *context;
  GED_TRY(ged_endpoint_open_tls(&redis->endpoint, &context));
  redis->stream = BIO_push(ged_allocated(BIO_new_ssl(context, true)), redis->stream);
  SSL_CTX_free(context);
  SSL *ssl;
  BIO_get_ssl(redis->stream, &ssl);
  const char *host = redis->endpoint.host;
  if (!SSL_set1_host(ssl, host)) return stream_failure(redis);
  bool is_name = !strchr(host, ':') && !inet_pton(AF_INET, host, &(struct in_addr){0});
  if (is_name) SSL_set_tlsext_host_name(ssl, host);
  ERR_clear_error();
  return GED_OK;
}

static ged_status_t connect_and_log_in(ged_redis_t *redis) {
  const ged_endpoint_t *to = &redis->endpoint;
  struct timeval timeout = {redis->timeout_ms / 1000, redis->timeout_ms % 1000 * 1000L};
  redisContext *context = redis->context =
      ged_allocated(to->port ? redisConnectWithTimeout(to->host, (int)to->port, timeout)
                             : redisConnectUnixWithTimeout(to->host, timeout));
  if (context->err || redisSetTimeout(context, timeout) != REDIS_OK)
    return ged_error(GED_UNAVAILABLE, "%s", context->errstr);
  redis->stream = ged_allocated(BIO_new_socket(context->fd, BIO_NOCLOSE));
  if (to->has_tls) GED_TRY(add_tls(redis));
  if (*to->user)
    GED_TRY(greet(redis, "the user or the password", "AUTH %s %s", to->user, to->password));
  else if (*to->password)
    GED_TRY(greet(redis, "the password", "AUTH %s", to->password));
  return to->database ? greet(redis, "the database", "SELECT %u", to->database) : GED_OK;
}

/* An error for a reply which says that this server is the wrong one to be connected to. */
static ged_status_t check_role(const redisReply *reply) {
  if (!reply || reply->type != REDIS_REPLY_ERROR) return GED_OK;
  if (strstr(reply->str, "READONLY") || strstr(reply->str, "MASTERDOWN"))
    return ged_error(GED_UNAVAILABLE, "the server is a read-only replica");
  if (strstr(reply->str, "CROSSSLOT") || strstr(reply->str, "CLUSTERDOWN") ||
      strstr(reply->str, "MOVED "))
    return ged_error(GED_UNAVAILABLE, "the server is in cluster mode, and ged needs one primary");
  return GED_OK;
}

/* An error ends the connection, and leaves no reply. */
static ged_status_t try_once(ged_redis_t *redis, const char *format, va_list arguments,
                             redisReply **out) {
  int64_t start = ged_now_ns();
  ged_status_t status = redis->context ? GED_OK : connect_and_log_in(redis);
  if (!status) status = converse(redis, format, arguments, out);
  if (!status) status = check_role(*out);
  redis->stalled = status && ged_now_ns() - start > redis->timeout_ms * INT64_C(1000000) / 2;
  if (!status) return GED_OK;
  freeReplyObject(*out);
  *out = NULL;
  ged_redis_disconnect(redis);
  return status;
}

static ged_status_t no_answer(const ged_redis_t *redis) {
  return ged_error(GED_DEADLINE_EXCEEDED, "no answer within redis_timeout_ms, which is %u",
                   redis->timeout_ms);
}

/* Whatever the result, the caller frees *out. */
static ged_status_t exchange(ged_redis_t *redis, const char *format, va_list arguments,
                             redisReply **out) {
  bool may_be_stale = redis->context;
  ged_status_t status = try_once(redis, format, arguments, out);
  if (status && may_be_stale && !redis->stalled) {
    ged_status_free(status);
    status = try_once(redis, format, arguments, out);
  }
  if (redis->stalled) {
    ged_status_free(status);
    return no_answer(redis);
  }
  if (status || !*out || (*out)->type != REDIS_REPLY_ERROR) return status;
  return ged_error(GED_FAILED_PRECONDITION, "%.200s", (*out)->str);
}

static ged_status_t call(ged_redis_t *redis, redisReply **out, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  ged_status_t status = exchange(redis, format, arguments, out);
  va_end(arguments);
  return status;
}

/* A full server still takes DEL. */
ged_status_t ged_redis_ping(ged_redis_t *redis) {
  redisReply *reply = NULL;
  ged_status_t status = call(redis, &reply, "EVAL %s 2 ged:plan:none ged:lease:none",
                             "return redis.call('DEL', KEYS[1], KEYS[2])");
  freeReplyObject(reply);
  if (status) ged_redis_disconnect(redis);
  return status;
}

ged_status_t ged_redis_command(ged_redis_t *redis, long long *out, const char *format, ...) {
  if (redis->stalled) return no_answer(redis);
  redisReply *reply = NULL;
  va_list arguments;
  va_start(arguments, format);
  ged_status_t status = exchange(redis, format, arguments, &reply);
  va_end(arguments);
  if (!status && out) {
    if (reply && reply->type == REDIS_REPLY_INTEGER)
      *out = reply->integer;
    else
      status = ged_error(GED_UNKNOWN, "the server's answer is no number");
  }
  freeReplyObject(reply);
  return status;
}

ged_status_t ged_redis_read(ged_redis_t *redis, const char *key, size_t offset, size_t size,
                            void *out) {
  if (redis->stalled) return no_answer(redis);
  redisReply *reply = NULL;
  ged_status_t status = call(redis, &reply, "GETRANGE %s %llu %llu", key,
                             (unsigned long long)offset, (unsigned long long)(offset + size - 1));
  if (reply && reply->type == REDIS_REPLY_STRING && reply->len == size)
    memcpy(out, reply->str, size);
  else if (!status)
    status = ged_error(GED_NOT_FOUND, "%s has gone", key);
  freeReplyObject(reply);
  return status;
}
