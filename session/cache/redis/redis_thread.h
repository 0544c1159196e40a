/* The one thread that talks to Redis, so that neither the event loop nor a worker ever waits for
 * the server.
 *
 * The event loop sends it requests. A request is a series of exchanges with the server, each made
 * by one call of its `step` callback (which has nothing to do with a training step). Requests take
 * turns, one exchange each, so the transfer of a large plan does not delay the renewal of a lease
 * (shared_plans.h). The event loop keeps its own timer for each request, and *answers* it (calls
 * on_answer) by its deadline even if the thread is stuck. The sender *drops* a request when it has
 * no more use for it. */
#pragma once
#include "session/cache/redis/connection.h"
#include "session/loop/dispatcher.h"

typedef struct ged_redis_thread ged_redis_thread_t;

/* One request, as the first member of a heap object. Its creator zeroes it and sets the first four
 * members. */
typedef struct ged_redis_request {
  /* Makes one exchange, on the Redis thread. It may set `step` to the function for the next one;
   * NULL ends the request, and so does an error. A request that ends unanswered is answered
   * then. */
  ged_status_t (*step)(struct ged_redis_request *request, ged_redis_t *redis);
  void (*destroy)(struct ged_redis_request *request); /* On either thread. */
  /* Called once on the event loop, unless the request has been dropped. If `timely` is false, the
   * deadline came first and the thread is still at work on the request. May be NULL. */
  void (*on_answer)(struct ged_redis_request *request, bool timely);
  _Atomic int64_t deadline_ns; /* For the answer. `step` may move it on. */

  /* `step` may set this, to put off the next exchange for that long or until the drop. */
  uint32_t pause_ms;
  /* Flags for `step` to read. A request has failed once its deadline has passed. */
  atomic_bool dropped, failed;

  ged_redis_thread_t *redis_thread;
  ged_event_t event;
  ged_alarm_t *alarm;
  int64_t due_ns;
  bool answered;
  atomic_int references;
  TAILQ_ENTRY(ged_redis_request) link;
} ged_redis_request_t;

typedef struct {
  bool up;         /* The latest ping succeeded, and no request has lost the server since. */
  bool stalled;    /* A request would only wait for its deadline. */
  size_t requests; /* How many have not ended. */
  uint64_t failures;
} ged_redis_thread_state_t;

/* Starts the thread, with a copy of the endpoint. An unreachable server is no failure. */
GED_MUST_USE ged_status_t ged_redis_thread_create(const ged_endpoint_t *endpoint,
                                                  uint32_t timeout_ms, ged_dispatcher_t *dispatcher,
                                                  ged_redis_thread_t **out);

/* Stops the thread. All requests must have been dropped, and get `timeout_ms` to end in. Accepts
 * NULL. */
void ged_redis_thread_destroy(ged_redis_thread_t *redis_thread);

ged_redis_thread_state_t ged_redis_thread_state(const ged_redis_thread_t *redis_thread);

/* The event loop sends a request, and must later drop it. No answer comes after the drop, but the
 * request's exchanges go on. */
void ged_redis_thread_send(ged_redis_thread_t *redis_thread, ged_redis_request_t *request);
void ged_redis_request_drop(ged_redis_request_t *request);

/* Called from `step`: answers the request now, although more exchanges follow. */
void ged_redis_request_answer(ged_redis_request_t *request);
