/* GE's two numberings of element types. */
#pragma once
#include "core/base/status.h"
#include "core/ir/dtype.h"

GED_MUST_USE ged_status_t ge_descriptor_dtype(int64_t number, ged_dtype_t *out);
GED_MUST_USE ged_status_t ge_attribute_dtype(int64_t number, ged_dtype_t *out);
