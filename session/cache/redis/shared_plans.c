#include "session/cache/redis/shared_plans.h"

#include <inttypes.h>

#include "core/api/message.h"
#include "core/base/alloc.h"
#include "core/base/clock.h"
#include "session/cache/redis/redis_thread.h"
#include "session/cache/redis/signature.h"
#include "session/loop/random_id.h"

enum {
  MS = 1000000,
  BYTES_PER_TIMEOUT = 16 << 20,
  /* Fixed, and well within the shortest lease, so that daemons need not agree on the length. */
  RENEWAL_MS = 250,
  MAX_POLL_MS = 100,
  UPLOAD_SECONDS = 600, /* How long the pieces outlive a daemon that dies while it sends them. */
  OFFER_MS = 1000,      /* Between two offers of one plan. */
  MAX_REQUESTS_TO_OFFER = 64,
  MIN_PLANS_IN_MEMORY = 4, /* A plan may take this fraction of the server's maxmemory. */
  REFUSAL_MS = 3600000,    /* How long no plan is offered that is as large as a refused one. */
};

/* KEYS are the plan and the lease; ARGV the token, the lease's and the plan's seconds, and 1 if the
 * plan is damaged. It gives the plan's size, or one of the two below. Whatever else lies under the
 * lease's name is made to expire as a lease would. */
enum { LEASE_TAKEN = 0, LEASE_HELD = -1 };
static const char claim_script[] =
    "local size = redis.pcall('STRLEN', KEYS[1])\n"
    "if ARGV[4] == '0' and type(size) == 'number' and size > 0 then\n"
    "  redis.pcall('EXPIRE', KEYS[1], ARGV[3])\n"
    "  return size\n"
    "end\n"
    "if redis.call('SET', KEYS[2], ARGV[1], 'NX', 'EX', ARGV[2])\n"
    "    or redis.pcall('GET', KEYS[2]) == ARGV[1] then\n"
    "  redis.call('DEL', KEYS[1])\n"
    "  return 0\n"
    "end\n"
    "local left = redis.call('TTL', KEYS[2])\n"
    "if left < 0 or left > tonumber(ARGV[2]) then redis.call('EXPIRE', KEYS[2], ARGV[2]) end\n"
    "return -1";

/* It also takes back a lease that a restart of the server has lost. */
static const char renew_script[] = "local holder = redis.pcall('GET', KEYS[1])\n"
                                   "if holder == ARGV[1] or not holder then\n"
                                   "  redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2])\n"
                                   "end";

static const char release_script[] =
    "if redis.pcall('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end";

/* KEYS are the pieces and the plan; ARGV the plan's seconds, its signature, and the size of both.
 */
static const char commit_script[] =
    "if redis.call('APPEND', KEYS[1], ARGV[2]) ~= tonumber(ARGV[3]) then\n"
    "  return redis.error_reply('ERR the server has lost the pieces of a plan')\n"
    "end\n"
    "redis.call('RENAME', KEYS[1], KEYS[2])\n"
    "redis.call('EXPIRE', KEYS[2], ARGV[1])";

/* It gives the server's maxmemory, or 0 if there is none or the user may not ask. */
static const char memory_script[] =
    "local info = redis.pcall('INFO', 'memory')\n"
    "return type(info) == 'string' and tonumber(string.match(info, '\\nmaxmemory:(%d+)')) or 0";

struct ged_redis_cache {
  ged_redis_cache_options_t options; /* Without the endpoint. */
  ged_arena_t arena;
  ged_budget_t *budget;
  ged_redis_thread_t *redis_thread;
  char id[GED_ID_BYTES];
  uint64_t operations;
  uint32_t lookups;
  _Atomic uint64_t uploads;
  size_t refused_bytes; /* These two are the thread's. */
  int64_t refused_until_ns;
  struct offer {
    const ged_plan_t *plan; /* Only compared. */
    int64_t ns;
  } offers[256]; /* The latest, by the first two digits of the key. */
};

struct ged_redis_operation {
  ged_redis_request_t request;
  ged_redis_cache_t *shared;
  char plan_name[80], lease_name[80];
  char token[GED_ID_BYTES + 24];
  size_t offset; /* Of the next piece. */
  void *context;

  /* A lookup's. */
  ged_found_fn *on_found; /* NULL once it has been called. */
  bool damaged, waited;
  bool late; /* The loop's. */
  int64_t started_ns;
  ged_blob_t *file;

  /* An upload's. */
  void (*on_done)(void *context);
  ged_plan_t *plan;
  ged_digest_t signature;
};

/* The time for an answer that follows a pause and the transfer of some bytes. */
static void allow(ged_redis_operation_t *operation, uint32_t pause_ms, size_t bytes) {
  double timeouts = 1 + (double)bytes / BYTES_PER_TIMEOUT;
  double ms = pause_ms + timeouts * operation->shared->options.timeout_ms;
  operation->request.deadline_ns = ged_now_ns() + (int64_t)(ms * MS);
}

static ged_status_t finish(ged_redis_request_t *request) {
  request->step = NULL;
  return GED_OK;
}

/* A lookup's steps. */

static ged_status_t hold_lease(ged_redis_request_t *request, ged_redis_t *redis) {
  ged_redis_operation_t *operation = (ged_redis_operation_t *)request;
  if (request->dropped) {
    GED_TRY(ged_redis_command(redis, NULL, "EVAL %s 1 %s %s", release_script, operation->lease_name,
                              operation->token));
    return finish(request);
  }
  /* The compile goes on in any case, and the next renewal may get through. */
  ged_status_free(ged_redis_command(redis, NULL, "EVAL %s 1 %s %s %u", renew_script,
                                    operation->lease_name, operation->token,
                                    operation->shared->options.lease_seconds));
  request->pause_ms = RENEWAL_MS;
  return GED_OK;
}

static ged_status_t download(ged_redis_request_t *request, ged_redis_t *redis) {
  ged_redis_operation_t *operation = (ged_redis_operation_t *)request;
  if (request->dropped || request->failed) return finish(request);
  ProtobufCBinaryData piece =
      ged_chunk(operation->file->data, operation->file->size, operation->offset);
  GED_TRY(ged_redis_read(redis, operation->plan_name, operation->offset, piece.len, piece.data));
  operation->offset += piece.len;
  return operation->offset == operation->file->size ? finish(request) : GED_OK;
}

/* The pause is a tenth of the wait so far, which is then as much too long at worst. */
static ged_status_t wait_for_holder(ged_redis_operation_t *operation) {
  uint32_t limit = operation->shared->options.wait_seconds;
  int64_t waited_ms = (ged_now_ns() - operation->started_ns) / MS;
  if (waited_ms >= limit * INT64_C(1000))
    return ged_error(GED_DEADLINE_EXCEEDED,
                     "another daemon has had %s for redis_wait_seconds, which is %u",
                     operation->lease_name, limit);
  operation->waited = true;
  operation->damaged = false; /* The holder has removed it. */
  operation->request.pause_ms =
      waited_ms / 10 < MAX_POLL_MS ? (uint32_t)waited_ms / 10 + 1 : MAX_POLL_MS;
  allow(operation, operation->request.pause_ms, 0);
  return GED_OK;
}

static ged_status_t claim(ged_redis_request_t *request, ged_redis_t *redis) {
  ged_redis_operation_t *operation = (ged_redis_operation_t *)request;
  const ged_redis_cache_options_t *options = &operation->shared->options;
  if (request->dropped || request->failed) return finish(request);
  long long size;
  GED_TRY(ged_redis_command(redis, &size, "EVAL %s 2 %s %s %s %u %u %d", claim_script,
                            operation->plan_name, operation->lease_name, operation->token,
                            options->lease_seconds, options->expiry_seconds, operation->damaged));
  if (size <= LEASE_HELD) return wait_for_holder(operation);
  if (size == LEASE_TAKEN) {
    request->step = hold_lease;
    request->pause_ms = RENEWAL_MS;
    ged_redis_request_answer(request);
    return GED_OK;
  }
  GED_TRY(
      ged_blob_create((size_t)size, operation->shared->budget, "a shared plan", &operation->file));
  request->step = download;
  allow(operation, 0, (size_t)size);
  return GED_OK;
}

/* An upload's steps. A plan of several pieces gets its name only when it is whole. */

static ged_status_t uploaded(ged_redis_operation_t *operation) {
  operation->shared->uploads++;
  return finish(&operation->request);
}

static ged_status_t send_piece(ged_redis_operation_t *operation, ged_redis_t *redis,
                               const uint8_t *file, size_t size) {
  if (operation->offset == size) {
    GED_TRY(ged_redis_command(
        redis, NULL, "EVAL %s 2 ged:upload:%s %s %u %b %llu", commit_script, operation->token,
        operation->plan_name, operation->shared->options.expiry_seconds, operation->signature.bytes,
        sizeof operation->signature, (unsigned long long)size + sizeof operation->signature));
    return uploaded(operation);
  }
  ProtobufCBinaryData piece = ged_chunk(file, size, operation->offset);
  operation->offset += piece.len;
  if (piece.data == file)
    return ged_redis_command(redis, NULL, "SET ged:upload:%s %b EX %d", operation->token,
                             piece.data, piece.len, UPLOAD_SECONDS);
  long long held;
  GED_TRY(ged_redis_command(redis, &held, "APPEND ged:upload:%s %b", operation->token, piece.data,
                            piece.len));
  if ((size_t)held == operation->offset) return GED_OK;
  return ged_error(GED_ABORTED, "the server has lost the first pieces of a plan");
}

static bool was_refused(const ged_redis_cache_t *shared, size_t size) {
  return size >= shared->refused_bytes && ged_now_ns() < shared->refused_until_ns;
}

static ged_status_t upload(ged_redis_request_t *request, ged_redis_t *redis) {
  ged_redis_operation_t *operation = (ged_redis_operation_t *)request;
  ged_redis_cache_t *shared = operation->shared;
  size_t size;
  const uint8_t *file = ged_plan_file(operation->plan, &size);
  if (!operation->offset)
    operation->signature =
        ged_sign_plan(shared->options.secret, ged_plan_message(operation->plan)->key, file, size);
  if (size + sizeof operation->signature <= GED_CHUNK_BYTES) {
    GED_TRY(ged_redis_command(redis, NULL, "SET %s %b%b EX %u", operation->plan_name, file, size,
                              operation->signature.bytes, sizeof operation->signature,
                              shared->options.expiry_seconds));
    return uploaded(operation);
  }
  ged_status_t status = send_piece(operation, redis, file, size);
  if (!status) return GED_OK;
  if (redis->context && !was_refused(shared, size)) { /* The server itself has said no. */
    shared->refused_bytes = size;
    shared->refused_until_ns = ged_now_ns() + (int64_t)MS * REFUSAL_MS;
  }
  ged_status_free(ged_redis_command(redis, NULL, "DEL ged:upload:%s", operation->token));
  return status;
}

/* A server that evicts would give up all other plans to make room for one that is too large. An
 * upload whose time is up before it starts is skipped, or a slow server's would pile up. */
static ged_status_t start_upload(ged_redis_request_t *request, ged_redis_t *redis) {
  ged_redis_operation_t *operation = (ged_redis_operation_t *)request;
  if (request->failed) return finish(request);
  long long memory;
  GED_TRY(ged_redis_command(redis, &memory, "EVAL %s 0", memory_script));
  uint64_t size = ged_plan_summary(operation->plan).file_bytes;
  request->step = memory <= 0 || size <= (uint64_t)memory / MIN_PLANS_IN_MEMORY ? upload : NULL;
  if (request->step || !operation->on_done) return GED_OK; /* Offers would say so at each hit. */
  return ged_error(GED_RESOURCE_EXHAUSTED,
                   "a plan of %" PRIu64 " bytes is not shared, as that is over 1/%d of the "
                   "server's maxmemory",
                   size, MIN_PLANS_IN_MEMORY);
}

static ged_status_t refresh(ged_redis_request_t *request, ged_redis_t *redis) {
  ged_redis_operation_t *operation = (ged_redis_operation_t *)request;
  long long present;
  GED_TRY(ged_redis_command(redis, &present, "EXPIRE %s %u", operation->plan_name,
                            operation->shared->options.expiry_seconds));
  bool in_vain = was_refused(operation->shared, ged_plan_summary(operation->plan).file_bytes);
  request->step = present || in_vain ? NULL : start_upload;
  return GED_OK;
}

/* The loop's side. */

static void destroy_operation(ged_redis_request_t *request) {
  ged_redis_operation_t *operation = (ged_redis_operation_t *)request;
  ged_blob_release(operation->file);
  ged_plan_release(operation->plan);
  free(operation);
}

static ged_redis_operation_t *new_operation(ged_redis_cache_t *shared, const char *key,
                                            void *context) {
  if (!shared || ged_redis_thread_state(shared->redis_thread).stalled) return NULL;
  ged_redis_operation_t *operation = GED_CALLOC(ged_redis_operation_t);
  operation->request.destroy = destroy_operation;
  operation->shared = shared;
  operation->context = context;
  snprintf(operation->plan_name, sizeof operation->plan_name, "ged:plan:%s", key);
  snprintf(operation->lease_name, sizeof operation->lease_name, "ged:lease:%s", key);
  snprintf(operation->token, sizeof operation->token, "%s-%" PRIu64, shared->id,
           ++shared->operations);
  return operation;
}

static void lookup_answered(ged_redis_request_t *request, bool timely) {
  ged_redis_operation_t *operation = (ged_redis_operation_t *)request;
  ged_found_fn *on_found = operation->on_found;
  operation->on_found = NULL;
  operation->late = !timely;
  operation->shared->lookups--;
  ged_blob_t *file = timely && operation->file && operation->offset == operation->file->size
                         ? operation->file
                         : NULL;
  if (file) operation->file = NULL;
  on_found(operation->context, file, file && operation->waited);
}

ged_redis_operation_t *ged_redis_cache_find(ged_redis_cache_t *shared, const char *key,
                                            bool damaged, ged_found_fn *on_found, void *context) {
  ged_redis_operation_t *operation = new_operation(shared, key, context);
  if (!operation) return NULL;
  operation->request.step = claim;
  operation->request.on_answer = lookup_answered;
  operation->on_found = on_found;
  operation->damaged = damaged;
  operation->started_ns = ged_now_ns();
  allow(operation, 0, 0);
  shared->lookups++;
  ged_redis_thread_send(shared->redis_thread, &operation->request);
  return operation;
}

bool ged_redis_operation_was_late(const ged_redis_operation_t *lookup) {
  return lookup && lookup->late;
}

static void upload_answered(ged_redis_request_t *request, bool timely) {
  (void)timely;
  ged_redis_operation_t *operation = (ged_redis_operation_t *)request;
  operation->on_done(operation->context);
}

ged_redis_operation_t *ged_redis_cache_publish(ged_redis_cache_t *shared, ged_plan_t *plan,
                                               void (*on_done)(void *context), void *context) {
  ged_redis_operation_t *operation = new_operation(shared, ged_plan_message(plan)->key, context);
  if (!operation) return NULL;
  operation->request.step = start_upload;
  operation->request.on_answer = upload_answered;
  operation->on_done = on_done;
  operation->plan = ged_plan_retain(plan);
  allow(operation, 0, ged_plan_summary(plan).file_bytes);
  ged_redis_thread_send(shared->redis_thread, &operation->request);
  return operation;
}

/* Every rank of a job hits the same plan at once. */
static bool is_due(ged_redis_cache_t *shared, const ged_plan_t *plan) {
  const char *key = ged_plan_message(plan)->key;
  struct offer *offer = &shared->offers[strtoul((char[]){key[0], key[1], 0}, NULL, 16)];
  int64_t now = ged_now_ns();
  if (offer->plan == plan && now - offer->ns < (int64_t)MS * OFFER_MS) return false;
  *offer = (struct offer){plan, now};
  return true;
}

void ged_redis_cache_offer(ged_redis_cache_t *shared, ged_plan_t *plan) {
  if (!shared) return;
  ged_redis_thread_state_t state = ged_redis_thread_state(shared->redis_thread);
  if (!state.up || state.requests >= MAX_REQUESTS_TO_OFFER || !is_due(shared, plan)) return;
  ged_redis_operation_t *operation = new_operation(shared, ged_plan_message(plan)->key, NULL);
  if (!operation) return;
  operation->request.step = refresh;
  operation->plan = ged_plan_retain(plan);
  ged_redis_thread_send(shared->redis_thread, &operation->request);
  ged_redis_operation_drop(operation);
}

void ged_redis_operation_drop(ged_redis_operation_t *operation) {
  if (!operation) return;
  operation->shared->lookups -= operation->on_found != NULL;
  ged_redis_request_drop(&operation->request);
}

ged_status_t ged_redis_cache_open(const ged_redis_cache_options_t *options,
                                  ged_dispatcher_t *dispatcher, ged_budget_t *budget,
                                  ged_redis_cache_t **out) {
  ged_redis_cache_t *shared = GED_CALLOC(ged_redis_cache_t);
  shared->options = *options;
  shared->options.endpoint = (ged_endpoint_t){0};
  shared->options.secret = ged_arena_strdup(&shared->arena, options->secret);
  shared->budget = budget;
  ged_status_t status = ged_draw_id(shared->id);
  if (!status)
    status = ged_redis_thread_create(&options->endpoint, options->timeout_ms, dispatcher,
                                     &shared->redis_thread);
  if (status) ged_redis_cache_close(shared);
  *out = status ? NULL : shared;
  return status;
}

void ged_redis_cache_close(ged_redis_cache_t *shared) {
  if (!shared) return;
  ged_redis_thread_destroy(shared->redis_thread);
  ged_arena_clear(&shared->arena);
  free(shared);
}

ged_status_t ged_redis_cache_open_plan(const ged_redis_cache_t *shared, const char *key,
                                       const ged_blob_t *file, ged_plan_t **out) {
  *out = NULL;
  size_t size;
  GED_TRY(ged_check_signature(shared->options.secret, key, file->data, file->size, &size));
  return ged_plan_open(file->data, size, shared->budget, out);
}

void ged_redis_cache_stats(const ged_redis_cache_t *shared, Ged__V1__Stats *stats) {
  if (!shared) return;
  ged_redis_thread_state_t state = ged_redis_thread_state(shared->redis_thread);
  stats->redis_up = state.up;
  stats->redis_lookups_active = shared->lookups;
  stats->redis_uploads = shared->uploads;
  stats->redis_failures = state.failures;
}
