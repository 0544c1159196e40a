#include "core/budget.h"

#include "core/alloc.h"

static size_t limit_of(const ged_budget_t *budget) {
  return budget->whole ? atomic_load(&budget->whole->part_limit) : budget->limit;
}

static const char *name_of(const ged_budget_t *budget) {
  return budget->whole ? "the session's memory budget (max_session_bytes)"
                       : "the memory budget (memory_bytes)";
}

bool ged_budget_take(ged_budget_t *budget, size_t bytes, size_t overdraft_bytes) {
  size_t used = atomic_load(&budget->used), limit = limit_of(budget) + overdraft_bytes;
  do {
    if (used > limit || bytes > limit - used) return false;
  } while (!atomic_compare_exchange_weak(&budget->used, &used, used + bytes));
  return true;
}

static bool reclaim(ged_budget_t *budget, size_t bytes) {
  if (bytes > budget->limit) return false;
  while (budget->evict && budget->evict(budget))
    if (ged_budget_take(budget, bytes, 0)) return true;
  return budget->reclaim && budget->reclaim(budget->reclaim_context, bytes);
}

static ged_status_t take(ged_budget_t *budget, size_t bytes, const char *what) {
  if (ged_budget_take(budget, bytes, 0) || reclaim(budget, bytes)) return GED_OK;
  return ged_error(GED_RESOURCE_EXHAUSTED,
                   "%s needs %zu bytes, and %s has %zu, of which %zu are in use", what, bytes,
                   name_of(budget), limit_of(budget), atomic_load(&budget->used));
}

static void let_go(ged_budget_t *part, size_t holds) {
  if (atomic_fetch_sub(&part->holds, holds) == holds) free(part);
}

ged_status_t ged_budget_attribute(ged_budget_t *part, size_t bytes, const char *what) {
  GED_TRY(take(part, bytes, what));
  atomic_fetch_add(&part->holds, bytes);
  return GED_OK;
}

void ged_budget_disown(ged_budget_t *part, size_t bytes) {
  if (!bytes) return;
  atomic_fetch_sub(&part->used, bytes);
  let_go(part, bytes);
}

ged_status_t ged_budget_reserve(ged_budget_t *budget, size_t bytes, const char *what) {
  if (!budget) return GED_OK;
  if (!budget->whole) return take(budget, bytes, what);
  GED_TRY(take(budget->whole, bytes, what));
  ged_status_t status = ged_budget_attribute(budget, bytes, what);
  if (status) atomic_fetch_sub(&budget->whole->used, bytes);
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
  if (bytes <= limit_of(budget)) return GED_OK;
  return ged_error(GED_RESOURCE_EXHAUSTED, "%s needs %zu bytes, and %s has %zu", what, bytes,
                   name_of(budget), limit_of(budget));
}

void ged_budget_reattribute(ged_budget_t *part, size_t bytes, size_t new_bytes) {
  if (new_bytes <= bytes) {
    ged_budget_disown(part, bytes - new_bytes);
    return;
  }
  atomic_fetch_add(&part->holds, new_bytes - bytes);
  atomic_fetch_add(&part->used, new_bytes - bytes);
}
