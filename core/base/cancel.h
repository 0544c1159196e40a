/* Cooperative cancellation. One thread sets a flag, as when a client hangs up or a deadline
 * passes. The thread that compiles or runs polls the flag between pieces of work, and returns
 * GED_CANCELLED through its usual error path, which frees what it holds. Zero-initialise the
 * flag; it is never reset. */
#pragma once
#include <stdatomic.h>
#include <stdbool.h>

#include "core/base/status.h"

typedef struct {
  atomic_bool requested;
} ged_cancel_t;

static inline void ged_cancel(ged_cancel_t *cancel) { atomic_store(&cancel->requested, true); }

/* NULL is never cancelled. */
static inline bool ged_cancelled(const ged_cancel_t *cancel) {
  return cancel && atomic_load_explicit(&cancel->requested, memory_order_relaxed);
}

static inline ged_status_t ged_cancel_check(const ged_cancel_t *cancel) {
  return ged_cancelled(cancel) ? ged_error(GED_CANCELLED, "cancelled") : GED_OK;
}
