/* Holds a protobuf message to the daemon's limits while it is still bytes.
 *
 * One walk, which allocates nothing, counts the nodes, bytes and nesting of the graph that the
 * message holds (ONNX, GE IR or ged's own format) and the memory that decoding it would take. The
 * decoder (wire.h) asks for that walk only once a message may be near a limit. */
#pragma once
#include "core/base/budget.h"
#include "core/base/graph_limits.h"
#include "core/base/wire_field.h"

/* Refuses a graph past `limits`, a message that would expand far more than real ones do, and one
 * that could never fit `budget`. */
GED_MUST_USE ged_status_t ged_wire_check_limits(const ProtobufCMessageDescriptor *descriptor,
                                                ged_wire_reader_t bytes, ged_graph_limits_t *limits,
                                                const ged_budget_t *budget);
