#include "core/base/budget.h"

#include <stdio.h>

#include "core/base/alloc.h"

static size_t limit_of(const ged_budget_t *budget) {
  return budget->whole ? atomic_load(&budget->whole->part_limit) : budget->limit;
}

static const char *name_of(const ged_budget_t *budget) {
  return budget->whole ? "the session's memory budget (max_session_bytes)"
                       : "the memory budget (memory_bytes)";
}

static bool take_up_to(ged_budget_t *budget, size_t bytes, size_t limit) {
  size_t used = atomic_load(&budget->used);
  do {
    if (used > limit || bytes > limit - used) return false;
  } while (!atomic_compare_exchange_weak(&budget->used, &used, used + bytes));
  return true;
}

bool ged_budget_take(ged_budget_t *budget, size_t bytes, size_t overdraft_bytes) {
  return take_up_to(budget, bytes, limit_of(budget) + overdraft_bytes);
}

static bool reclaim(ged_budget_t *budget, size_t bytes) {
  if (bytes > budget->limit) return false;
  while (budget->evict && budget->evict(budget))
    if (ged_budget_take(budget, bytes, 0)) return true;
  return budget->reclaim && budget->reclaim(budget->reclaim_context, bytes);
}

/* What a reservation must leave free of the whole, if its maker holds `held` bytes already. */
static size_t headroom_for(const ged_budget_t *whole, size_t held, size_t bytes) {
  size_t reserve = atomic_load(&whole->reserve_bytes);
  return held <= reserve / 2 && bytes <= reserve / 2 - held ? 0 : reserve;
}

static ged_status_t no_room(const ged_budget_t *budget, size_t bytes, size_t headroom,
                            const char *what) {
  char kept[96] = "";
  if (headroom)
    snprintf(kept, sizeof kept, " and %zu are kept for small sessions (reserve_bytes)", headroom);
  return ged_error(GED_RESOURCE_EXHAUSTED,
                   "%s needs %zu bytes, and %s has %zu, of which %zu are in use%s", what, bytes,
                   name_of(budget), limit_of(budget), atomic_load(&budget->used), kept);
}

/* Counts bytes in this budget alone, if that leaves `headroom` free. */
static bool take(ged_budget_t *budget, size_t bytes, size_t headroom) {
  size_t limit = limit_of(budget);
  if (headroom > limit || bytes > limit - headroom) return false;
  if (take_up_to(budget, bytes, limit - headroom)) return true;
  if (!reclaim(budget, bytes + headroom)) return false;
  atomic_fetch_sub(&budget->used, headroom);
  return true;
}

static void let_go(ged_budget_t *part, size_t holds) {
  if (atomic_fetch_sub(&part->holds, holds) == holds) free(part);
}

static ged_status_t take_in_part(ged_budget_t *part, size_t bytes, const char *what) {
  if (!take(part, bytes, 0)) return no_room(part, bytes, 0, what);
  atomic_fetch_add(&part->holds, bytes);
  return GED_OK;
}

/* The host device will reserve the bytes in the whole, without knowing for whom. If they are few,
 * it may take them from the reserve, so a large part is stopped here. */
ged_status_t ged_budget_attribute(ged_budget_t *part, size_t bytes, const char *what) {
  size_t headroom = headroom_for(part->whole, atomic_load(&part->used), bytes);
  if (headroom && !headroom_for(part->whole, 0, bytes)) {
    if (!take(part->whole, bytes, headroom)) return no_room(part->whole, bytes, headroom, what);
    atomic_fetch_sub(&part->whole->used, bytes);
  }
  return take_in_part(part, bytes, what);
}

void ged_budget_disown(ged_budget_t *part, size_t bytes) {
  if (!bytes) return;
  atomic_fetch_sub(&part->used, bytes);
  let_go(part, bytes);
}

ged_status_t ged_budget_reserve(ged_budget_t *budget, size_t bytes, const char *what) {
  if (!budget) return GED_OK;
  ged_budget_t *whole = budget->whole ? budget->whole : budget;
  size_t headroom = headroom_for(whole, budget->whole ? atomic_load(&budget->used) : 0, bytes);
  if (!take(whole, bytes, headroom)) return no_room(whole, bytes, headroom, what);
  ged_status_t status = budget->whole ? take_in_part(budget, bytes, what) : GED_OK;
  if (status) atomic_fetch_sub(&whole->used, bytes);
  return status;
}

/* Whoever has no bytes may point to a part that has ended. */
void ged_budget_release(ged_budget_t *budget, size_t bytes) {
  if (!budget || !bytes) return;
  ged_budget_t *whole = budget->whole;
  if (whole) ged_budget_disown(budget, bytes);
  atomic_fetch_sub(whole ? &whole->used : &budget->used, bytes);
}

bool ged_budget_charge(ged_budget_t *budget, size_t bytes) {
  if (!budget) return true;
  if (budget->whole) atomic_fetch_add(&budget->holds, bytes);
  bool fits = atomic_fetch_add(&budget->used, bytes) + bytes <= limit_of(budget);
  return ged_budget_charge(budget->whole, bytes) && (fits || reclaim(budget, 0));
}

ged_status_t ged_budget_overdrawn(const ged_budget_t *budget, size_t bytes) {
  if (budget->whole && atomic_load(&budget->used) <= limit_of(budget)) budget = budget->whole;
  return ged_error(GED_RESOURCE_EXHAUSTED, "the work has taken %zu bytes, and %s of %zu is used up",
                   bytes, name_of(budget), limit_of(budget));
}

ged_budget_t *ged_budget_divide(ged_budget_t *whole) {
  ged_budget_t *part = GED_CALLOC(ged_budget_t);
  *part = (ged_budget_t){whole->limit, .whole = whole, .holds = 1};
  return part;
}

void ged_budget_abandon(ged_budget_t *part) { let_go(part, 1); }

ged_status_t ged_budget_check_announced(const ged_budget_t *budget, size_t bytes,
                                        const char *what) {
  if (!budget) return GED_OK;
  GED_TRY(ged_budget_check_announced(budget->whole, bytes, what));
  size_t headroom = headroom_for(budget, 0, bytes), limit = limit_of(budget);
  return headroom <= limit && bytes <= limit - headroom ? GED_OK
                                                        : no_room(budget, bytes, headroom, what);
}

void ged_budget_reattribute(ged_budget_t *part, size_t bytes, size_t new_bytes) {
  if (new_bytes <= bytes) {
    ged_budget_disown(part, bytes - new_bytes);
    return;
  }
  atomic_fetch_add(&part->holds, new_bytes - bytes);
  atomic_fetch_add(&part->used, new_bytes - bytes);
}
