/* The one thread that talks to Redis, so that neither the loop nor a worker ever waits for it.
 *
 * An errand is a series of steps, each a single exchange, and errands take turns by the step: a
 * large plan holds up no lease. The loop keeps its own watch on the time, so an errand is answered
 * by its deadline whatever the thread is stuck in. */
#pragma once
#include "session/executor.h"
#include "session/shared/redis.h"

typedef struct ged_envoy ged_envoy_t;

/* The first member of a heap object. Its creator zeroes it and sets the first four members. */
typedef struct ged_errand {
  /* On the thread. A step may choose the next, and NULL ends the errand. So does an error. The end
   * answers an errand that has not been answered. */
  ged_status_t (*step)(struct ged_errand *errand, ged_redis_t *redis);
  void (*destroy)(struct ged_errand *errand); /* On either side. */
  /* On the loop, once, unless the errand has been dropped. If it is not `timely`, the thread is
   * still at work on it. May be NULL. */
  void (*on_answer)(struct ged_errand *errand, bool timely);
  _Atomic int64_t deadline_ns; /* For the answer. Steps may move it on. */

  uint32_t pause_ms; /* A step may set it, to put off the next until then or until the drop. */
  /* For steps to heed. An errand has failed once its deadline has passed. */
  atomic_bool dropped, failed;

  ged_envoy_t *envoy;
  ged_event_t event;
  ged_alarm_t *alarm;
  int64_t due_ns;
  bool answered;
  atomic_int references;
  TAILQ_ENTRY(ged_errand) link;
} ged_errand_t;

typedef struct {
  bool up;        /* The latest ping succeeded, and no errand has lost the server since. */
  bool stalled;   /* An errand would only wait for its deadline. */
  size_t errands; /* Those that have not ended. */
  uint64_t failures;
} ged_envoy_state_t;

/* Copies the endpoint. That the server cannot be reached is no failure. */
GED_MUST_USE ged_status_t ged_envoy_create(const ged_endpoint_t *endpoint, uint32_t timeout_ms,
                                           ged_executor_t *executor, ged_envoy_t **out);

/* Gives the errands, which must all have been dropped, the timeout to end in. Accepts NULL. */
void ged_envoy_destroy(ged_envoy_t *envoy);

ged_envoy_state_t ged_envoy_state(const ged_envoy_t *envoy);

/* From the loop, which drops each errand that it has sent. The errand's steps go on. */
void ged_envoy_send(ged_envoy_t *envoy, ged_errand_t *errand);
void ged_errand_drop(ged_errand_t *errand);

/* From a step: answers an errand that goes on. */
void ged_errand_answer(ged_errand_t *errand);
