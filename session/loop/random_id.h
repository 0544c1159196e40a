/* Unguessable ids, for sessions, groups and leases in Redis. An id is 128 bits from the system's
 * cryptographic generator, written as hexadecimal digits. */
#pragma once
#include "core/base/status.h"

enum { GED_ID_BYTES = 33 }; /* With the NUL. */

GED_MUST_USE ged_status_t ged_draw_id(char out[static GED_ID_BYTES]);
