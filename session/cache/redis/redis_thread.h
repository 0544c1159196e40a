/* The one thread that talks to Redis, so that neither the event loop nor a worker ever waits for
 * the server.
 *
 * The event loop sends it requests. A request is a series of steps, each a single exchange with
 * the server, and requests alternate step by step, so the transfer of a large plan does not
 * delay the renewal of a lease. The event loop keeps its own timer for each, and answers it by
 * its deadline even if the thread is stuck. */
#pragma once
#include "session/cache/redis/connection.h"
#include "session/loop/dispatcher.h"

typedef struct ged_redis_thread ged_redis_thread_t;

/* The first member of a heap object. Its creator zeroes it and sets the first four members. */
typedef struct ged_redis_request {
  /* On the thread. A step may choose the next, and NULL ends the request. So does an error. The end
   * answers a request that has not been answered. */
  ged_status_t (*step)(struct ged_redis_request *request, ged_redis_t *redis);
  void (*destroy)(struct ged_redis_request *request); /* On either side. */
  /* On the event loop, once, unless the request has been dropped. If it is not `timely`, the thread
   * is still at work on it. May be NULL. */
  void (*on_answer)(struct ged_redis_request *request, bool timely);
  _Atomic int64_t deadline_ns; /* For the answer. Steps may move it on. */

  uint32_t pause_ms; /* A step may set it, to put off the next until then or until the drop. */
  /* For steps to heed. A request has failed once its deadline has passed. */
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
  size_t requests; /* Those that have not ended. */
  uint64_t failures;
} ged_redis_thread_state_t;

/* Copies the endpoint. That the server cannot be reached is no failure. */
GED_MUST_USE ged_status_t ged_redis_thread_create(const ged_endpoint_t *endpoint,
                                                  uint32_t timeout_ms, ged_dispatcher_t *dispatcher,
                                                  ged_redis_thread_t **out);

/* Gives the requests, which must all have been dropped, the timeout to end in. Accepts NULL. */
void ged_redis_thread_destroy(ged_redis_thread_t *redis_thread);

ged_redis_thread_state_t ged_redis_thread_state(const ged_redis_thread_t *redis_thread);

/* From the event loop, which drops each request that it has sent. The request's steps go on. */
void ged_redis_thread_send(ged_redis_thread_t *redis_thread, ged_redis_request_t *request);
void ged_redis_request_drop(ged_redis_request_t *request);

/* From a step: answers a request that goes on. */
void ged_redis_request_answer(ged_redis_request_t *request);
