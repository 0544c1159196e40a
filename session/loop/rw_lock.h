/* A lock for the loop, which cannot wait: turns are granted by a callback, in the order in which
 * they were asked for, so nobody starves. Shared turns may overlap. Whoever enters or leaves
 * keeps the lock alive for the length of that call. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <sys/queue.h>

/* The caller zeroes it and sets the first three members. */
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
  bool shared; /* Whether the holders' turns are. */
  bool admitting;
} ged_rw_lock_t;

void ged_rw_lock_init(ged_rw_lock_t *rw_lock);

/* on_grant may be called before this returns. */
void ged_rw_lock_acquire(ged_rw_lock_t *rw_lock, ged_lock_request_t *request);

/* Ends a turn, or the wait for it. Does nothing if there is neither. */
void ged_rw_lock_release(ged_lock_request_t *request);
