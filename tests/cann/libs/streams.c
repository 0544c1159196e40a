#include "tests/cann/core/stream.h"

enum { PERSISTENT = 4, ALL_FLAGS = 15 };

static int create(void **out, uint32_t priority, uint32_t flags) {
  REQUIRE(!priority && flags <= ALL_FLAGS, RULE_LIFETIME, E_PARAMETER, "bad priority or flags");
  stream_t *stream;
  TRY(cann_stream_create(&stream));
  stream->persistent = flags & PERSISTENT;
  *out = stream->object.handle;
  return 0;
}

int aclrtCreateStream(void **out) {
  ENTER(NEEDS_CONTEXT);
  return create(out, 0, 0);
}

int aclrtCreateStreamWithConfig(void **out, uint32_t priority, uint32_t flags) {
  ENTER(NEEDS_CONTEXT);
  return create(out, priority, flags);
}

int aclrtDestroyStream(void *handle) {
  ENTER(NEEDS_CONTEXT | FAILS_LATE);
  GET_STREAM(stream, handle);
  REQUIRE(!stream->is_default, RULE_LIFETIME, E_PARAMETER, "it is the default stream");
  if (stream->capture)
    return cann_capture_refuse(stream->capture, E_STREAM_CAPTURING, "the stream is capturing");
  cann_stream_destroy(stream);
  return cann_outcome();
}

static int synchronize(void *handle, int32_t ms) {
  GET_STREAM(stream, handle);
  REQUIRE(ms == -1 || ms > 0, RULE_LIFETIME, E_PARAMETER, "a timeout is -1 or positive");
  int code = cann_synchronize(stream, ms);
  TRY(cann_outcome()); /* Even if the time ran out. */
  return code;
}

int aclrtSynchronizeStream(void *handle) {
  ENTER(NEEDS_CONTEXT | FAILS_LATE);
  return synchronize(handle, -1);
}

int aclrtSynchronizeStreamWithTimeout(void *handle, int32_t ms) {
  ENTER(NEEDS_CONTEXT | FAILS_LATE);
  return synchronize(handle, ms);
}

int aclrtStreamQuery(void *handle, int *busy) {
  ENTER(NEEDS_CONTEXT);
  GET_STREAM(stream, handle);
  return cann_query(stream, busy);
}

int aclrtSetStreamFailureMode(void *handle, uint64_t mode) {
  ENTER(NEEDS_CONTEXT);
  GET_STREAM(stream, handle);
  REQUIRE(mode <= 1 && !stream->has_failure_mode, RULE_LIFETIME, E_PARAMETER,
          "the mode is 0 or 1, and is set once at most");
  stream->has_failure_mode = true;
  stream->queue.stops_on_failure = mode;
  return 0;
}
