/* Bytes that many threads reserve before they allocate. A NULL budget has no limit.
 *
 * The daemon's budget has a part for each session. What is reserved in a part is reserved in the
 * whole too. So that no session can take everything, the whole's last `reserve_bytes` are only for
 * what is small: a part that stays within half of them, or one such reservation in the whole. */
#pragma once
#include <stdatomic.h>
#include <stdbool.h>

#include "core/base/status.h"

typedef struct ged_budget {
  size_t limit;
  atomic_size_t used;
  atomic_size_t part_limit;    /* Of each of its parts. It may change at any time. */
  atomic_size_t reserve_bytes; /* Of a whole. So may this. */
  struct ged_budget *whole;    /* NULL unless this is a part. */
  atomic_size_t holds;         /* A part's bytes, and one more until it is abandoned. */
  /* May be NULL. Frees one thing that is kept only for speed, and says whether there was one. A
   * whole budget that lacks room tries this before `reclaim`. */
  bool (*_Atomic evict)(struct ged_budget *budget);
  /* May be NULL. A whole budget calls it, on the thread that reserves, with bytes that do not fit,
   * or with 0 once a charge has overdrawn it. It may wait for memory to be freed, and says whether
   * ged_budget_take has then succeeded. So hold no lock that freeing needs while you reserve. */
  bool (*reclaim)(void *context, size_t bytes);
  void *reclaim_context;
} ged_budget_t;

/* Counts bytes in this budget alone, if that leaves it at most `overdraft_bytes` past its limit. */
bool ged_budget_take(ged_budget_t *budget, size_t bytes, size_t overdraft_bytes);

/* GED_RESOURCE_EXHAUSTED, naming `what` and the figures, if the bytes do not fit. */
GED_MUST_USE ged_status_t ged_budget_reserve(ged_budget_t *budget, size_t bytes, const char *what);
void ged_budget_release(ged_budget_t *budget, size_t bytes);

/* Counts bytes that cannot be refused. False if the budget is now overdrawn. */
bool ged_budget_charge(ged_budget_t *budget, size_t bytes);

/* The error for work that has overdrawn a budget after taking `bytes`. */
GED_MUST_USE ged_status_t ged_budget_overdrawn(const ged_budget_t *budget, size_t bytes);

/* A new part. Once abandoned it takes nothing more, and ends when its last byte is released. */
ged_budget_t *ged_budget_divide(ged_budget_t *whole);
void ged_budget_abandon(ged_budget_t *part);

/* Reserve and release in a part alone, for memory that a device counts by itself. */
GED_MUST_USE ged_status_t ged_budget_attribute(ged_budget_t *part, size_t bytes, const char *what);
void ged_budget_disown(ged_budget_t *part, size_t bytes);

/* Refuses an upload that could not fit even if all other sessions ended. It reserves nothing. */
GED_MUST_USE ged_status_t ged_budget_check_announced(const ged_budget_t *budget, size_t bytes,
                                                     const char *what);

/* Replaces a figure that was attributed by one that was measured, and so cannot be refused. */
void ged_budget_reattribute(ged_budget_t *part, size_t bytes, size_t new_bytes);
