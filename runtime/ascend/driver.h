/* The Ascend back end: the driver table of runtime/accelerator/driver.h, filled in from CANN, which
 * is Huawei's software stack for these devices.
 *
 * Streams, events, memory and capture map to CANN's runtime, kernels to its aclnn operators (ops/),
 * and collectives to HCCL. The libraries are loaded when this is called, so ged builds and runs on
 * the CPU without them. */
#pragma once
#include "runtime/accelerator/driver.h"

/* Loads and initialises CANN. *out is for ged_accelerator_open. */
GED_MUST_USE ged_status_t ged_ascend_create_driver(ged_driver_t **out);
