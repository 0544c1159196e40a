/* A read-write lock for the event loop, which must never block.
 *
 * Asking for the lock queues a request, and a callback says when it is granted. Requests are
 * granted in the order in which they were made, so nobody starves; shared ones may hold the lock
 * together. The holder may hand the protected data to a worker thread until it releases the
 * lock. Only the event loop calls these functions, and a caller keeps the lock alive until its
 * call returns. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <sys/queue.h>

/* One user's claim on a lock. The caller zeroes it and sets the first three members. */
typedef struct ged_lock_request {
  void (*on_grant)(void *context);
  void *context;
  bool shared;

  bool granted;
  struct ged_rw_lock *rw_lock; /* NULL unless it is waiting or granted. */
  TAILQ_ENTRY(ged_lock_request) link;
} ged_lock_request_t;

typedef struct ged_rw_lock {
  TAILQ_HEAD(, ged_lock_request) waiting;
  size_t holders;
  bool shared;    /* Whether those who hold it share it. */
  bool admitting; /* Requests are being granted, so a callback must not start that again. */
} ged_rw_lock_t;

void ged_rw_lock_init(ged_rw_lock_t *rw_lock);

/* Queues a request for the lock. Its on_grant may be called before this returns. */
void ged_rw_lock_acquire(ged_rw_lock_t *rw_lock, ged_lock_request_t *request);

/* Releases the lock, or stops waiting for it. Does nothing if the request does neither. */
void ged_rw_lock_release(ged_lock_request_t *request);
