/* A memory budget: a count of bytes with a limit. Code reserves bytes here before it allocates
 * them and releases them after freeing, so that the daemon refuses a request rather than being
 * killed for lack of memory. A budget allocates nothing itself. Thread-safe. A NULL budget has
 * no limit.
 *
 * Budgets have two levels. The daemon has one, the "whole" (the setting memory_bytes), and each
 * session has a "part" of it (max_session_bytes). Bytes reserved in a part count in the whole
 * too.
 *
 * The whole's last `reserve_bytes` are kept for small users, so that one large session cannot
 * lock all others out. They go only to a part that stays within half of `reserve_bytes`, or to a
 * reservation of at most that size that is made in the whole itself. */
#pragma once
#include <stdatomic.h>
#include <stdbool.h>

#include "core/base/status.h"

typedef struct ged_budget {
  size_t limit;
  atomic_size_t used;
  atomic_size_t part_limit;    /* Of a whole: the limit of each part. It may change at any time. */
  atomic_size_t reserve_bytes; /* Of a whole; see above. It may change at any time. */
  struct ged_budget *whole;    /* NULL unless this is a part. */
  atomic_size_t holds;         /* A part's reference count: its bytes, plus 1 until abandoned. */
  /* Of a whole: the part of `used` that was found by measuring the process (daemon/resident.h). */
  atomic_size_t overhead_bytes;
  /* A callback, or NULL. It frees one thing that is kept only for speed, and says whether there was
   * one. A whole budget that lacks room tries this before `reclaim`. */
  bool (*_Atomic evict)(struct ged_budget *budget);
  /* A callback, or NULL. A whole budget calls it, on the thread that reserves, with bytes that do
   * not fit, or with 0 once a charge has overdrawn it. It may wait for memory to be freed, and says
   * whether ged_budget_take has then succeeded. So hold no lock that freeing needs while you
   * reserve. */
  bool (*reclaim)(void *context, size_t bytes);
  void *reclaim_context;
} ged_budget_t;

/* Counts bytes in this budget alone, not in its whole, if that leaves it at most `overdraft_bytes`
 * past its limit. Returns whether it did. */
bool ged_budget_take(ged_budget_t *budget, size_t bytes, size_t overdraft_bytes);

/* Counts bytes until ged_budget_release gives them back. GED_RESOURCE_EXHAUSTED, naming `what` and
 * the figures, if they do not fit. */
GED_MUST_USE ged_status_t ged_budget_reserve(ged_budget_t *budget, size_t bytes, const char *what);
void ged_budget_release(ged_budget_t *budget, size_t bytes);

/* Counts bytes that cannot be refused. False if the budget is now overdrawn. */
bool ged_budget_charge(ged_budget_t *budget, size_t bytes);

/* The error for work that has overdrawn a budget after taking `bytes`. */
GED_MUST_USE ged_status_t ged_budget_overdrawn(const ged_budget_t *budget, size_t bytes);

/* Makes a part for a new session. Its owner abandons it when the session ends. It is freed once
 * its last byte has been released, since a cached plan, say, may outlive the session. */
ged_budget_t *ged_budget_divide(ged_budget_t *whole);
void ged_budget_abandon(ged_budget_t *part);

/* Count bytes in a session's part but not in the whole, and take them off again. This is for
 * device memory, which the device counts in the whole by itself, or which is not host memory at
 * all. */
GED_MUST_USE ged_status_t ged_budget_attribute(ged_budget_t *part, size_t bytes, const char *what);
void ged_budget_disown(ged_budget_t *part, size_t bytes);

/* Refuses an upload that could not fit even if all other sessions ended. It reserves nothing. */
GED_MUST_USE ged_status_t ged_budget_check_announced(const ged_budget_t *budget, size_t bytes,
                                                     const char *what);

/* Replaces an estimate that ged_budget_attribute counted by the measured size. The memory is in
 * use by then, so this cannot be refused. */
void ged_budget_reattribute(ged_budget_t *part, size_t bytes, size_t new_bytes);
