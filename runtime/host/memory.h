/* The host's memory, as a ged_memory_t from which regions are allocated (runtime/device/memory.h).
 *
 * Each region is an anonymous mapping of its own, and counts against the device's budget. So it
 * starts zeroed, can grow without being copied, and gives its pages back to the system as soon as
 * it is freed or partly discarded. */
#pragma once
#include "runtime/device/memory.h"

/* To be copied into a ged_host_t. */
extern const ged_memory_t ged_host_memory;
