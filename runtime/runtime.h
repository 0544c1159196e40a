/* The runtime's entry point: the one header that a program needs in order to run *plans*, the
 * compiler's results.
 *
 * A process opens one device here, by the name of its back end. Each thread that works on it makes
 * a context (runtime/device/device.h). A plan is then loaded as a model and run in *steps*, each of
 * which executes the graph once (runtime/exec/model.h), on variables that lie in regions of the
 * device's memory (runtime/device/memory.h). runtime.c is the only file that names the back ends,
 * so a new accelerator's driver (runtime/accelerator/driver.h) is added to its table. */
#pragma once
#include "runtime/exec/model.h"
#include "runtime/host/evaluate.h"

/* Close *out with ged_device_close. */
GED_MUST_USE ged_status_t ged_device_open(const ged_device_options_t *options, ged_device_t **out);
