/* Loads oneDNN only when gectl is about to run kernels itself, as `run --plan` and `selftest` do.
 *
 * Loading it at the start would take as long as a small compile, in every command. So gectl is not
 * linked to it: each of its functions is defined here as a jump through a pointer, as a linker's
 * delayed loading would do, and the runtime calls those without knowing. */
#pragma once
#include "core/base/status.h"

/* Must precede any use of the runtime. Not thread-safe. */
GED_MUST_USE ged_status_t ged_onednn_load(void);
