/* Maps GraphEngine's (GE's) numbers for element types to ged's.
 *
 * GE IR numbers types in two ways: a tensor's descriptor uses the enum of its protobuf schema, and
 * an operator's attribute, such as Cast's dst_type, uses that of its C++ API. There is a function
 * for each. Both refuse a type that ged does not have. */
#pragma once
#include "core/base/status.h"
#include "core/ir/dtype.h"

GED_MUST_USE ged_status_t ge_descriptor_dtype(int64_t number, ged_dtype_t *out);
GED_MUST_USE ged_status_t ge_attribute_dtype(int64_t number, ged_dtype_t *out);
