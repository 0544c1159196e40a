/* Measures a daemon's device, for `gectl selftest` to print beside the cost model's figures.
 *
 * Each *probe* is a graph that repeats one kernel, on a tensor that it makes on the device. The
 * difference between a short and a long run of repeats is the kernel's time, and the same
 * difference between the plans' estimates is its modelled time. The target's figure is scaled by
 * their ratio. A probe grows until it takes some milliseconds, so it suits a device of any speed.
 */
#pragma once
#include "clients/gectl/remote.h"
#include "core/target/quantity.h"
#include "core/target/target.h"

typedef struct {
  const char *key; /* As in a target file, with a dot after a section. */
  ged_quantity_t quantity;
  double modelled, measured;
} ged_rate_t;

typedef struct {
  GED_VEC(ged_rate_t) rates;
  const char *target_file; /* The device's target with those measurements, or NULL. */
} ged_rates_t;

/* Leaves out a figure whose probe fails, as that of a link does on one device. It fails only if
 * the daemon is gone or gectl was interrupted. *out lies in the invocation's arena. */
GED_MUST_USE ged_status_t ged_measure_rates(ged_remote_t *remote, ged_rates_t *out);
