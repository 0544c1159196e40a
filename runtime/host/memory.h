/* The host's memory. Each region is a mapping of its own, and counts against the device's budget.
 */
#pragma once
#include "runtime/device/memory.h"

/* To be copied into a ged_host_t. */
extern const ged_memory_t ged_host_memory;
