#include "session/shared/redis.h"

#include <hiredis/hiredis.h>
#include <string.h>

#include "core/alloc.h"
#include "core/clock.h"

void ged_redis_disconnect(ged_redis_t *redis) {
  redisFree(redis->context);
  redis->context = NULL;
}

static ged_status_t lose_connection(ged_redis_t *redis) {
  ged_status_t status = ged_error(GED_UNAVAILABLE, "%s", redis->context->errstr);
  ged_redis_disconnect(redis);
  return status;
}

/* Only the code of an error is passed on, since the rest may quote a password. */
static ged_status_t check_greeting(ged_redis_t *redis, const char *what, redisReply *reply) {
  if (!reply) return lose_connection(redis);
  ged_status_t status = GED_OK;
  if (reply->type == REDIS_REPLY_ERROR) {
    status = ged_error(GED_PERMISSION_DENIED, "the server refuses %s (%.*s)", what,
                       (int)strcspn(reply->str, " "), reply->str);
    ged_redis_disconnect(redis);
  }
  freeReplyObject(reply);
  return status;
}

static ged_status_t connect_and_log_in(ged_redis_t *redis) {
  const ged_endpoint_t *to = &redis->endpoint;
  struct timeval timeout = {redis->timeout_ms / 1000, redis->timeout_ms % 1000 * 1000L};
  redisContext *context = redis->context =
      ged_allocated(to->port ? redisConnectWithTimeout(to->host, (int)to->port, timeout)
                             : redisConnectUnixWithTimeout(to->host, timeout));
  if (context->err || redisSetTimeout(context, timeout) != REDIS_OK) return lose_connection(redis);
  if (*to->user)
    GED_TRY(check_greeting(redis, "the user or the password",
                           redisCommand(context, "AUTH %s %s", to->user, to->password)));
  else if (*to->password)
    GED_TRY(check_greeting(redis, "the password", redisCommand(context, "AUTH %s", to->password)));
  if (!to->database) return GED_OK;
  return check_greeting(redis, "the database", redisCommand(context, "SELECT %u", to->database));
}

static ged_status_t try_once(ged_redis_t *redis, const char *format, va_list arguments,
                             redisReply **out) {
  int64_t start = ged_now_ns();
  ged_status_t status = redis->context ? GED_OK : connect_and_log_in(redis);
  if (!status) {
    va_list copy;
    va_copy(copy, arguments);
    *out = redisvCommand(redis->context, format, copy);
    va_end(copy);
    if (!*out) status = lose_connection(redis);
  }
  redis->stalled = status && ged_now_ns() - start > redis->timeout_ms * INT64_C(1000000) / 2;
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

ged_status_t ged_redis_ping(ged_redis_t *redis) {
  redisReply *reply = NULL;
  ged_status_t status = call(redis, &reply, "PING");
  freeReplyObject(reply);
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
