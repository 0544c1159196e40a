/* Decodes protobuf messages that come from outside: requests, models, plan files and the daemon's
 * stored state.
 *
 * It takes bytes and a protobuf-c descriptor, and gives protobuf-c's structs in an arena, so that
 * nothing has to be freed. protobuf-c's own decoder is not used: it recurses without bound, cuts
 * strings at a NUL, copies every weight and names no field when it fails, and a walk that checks
 * the bytes for it costs more than decoding them here. */
#pragma once
#include "core/base/arena.h"
#include "core/base/graph_limits.h"
#include "core/base/wire_field.h"

/* Sets *out to a message of the descriptor's type, in `arena`. Refuses, naming the field, nesting
 * past GED_MAX_MESSAGE_DEPTH, truncation, and strings with a NUL or invalid UTF-8. */
GED_MUST_USE ged_status_t ged_wire_unpack(const ProtobufCMessageDescriptor *descriptor,
                                          const void *data, size_t size, ged_arena_t *arena,
                                          void **out);

/* The shortest `bytes` field that is borrowed rather than copied. */
enum { GED_BORROWED_BYTES = 64 << 10 };

typedef struct {
  /* Limits for the graph that the message holds, in any format, or NULL. With limits, a message
   * that would take far more memory than real ones do is refused too. Both are checked before more
   * than a few MiB are allocated. */
  ged_graph_limits_t *limits;
  /* With limits: large `bytes` fields point into `data`, and so are not aligned. */
  bool borrows;
  bool drops_unknown_fields;
} ged_wire_options_t;

/* ged_wire_unpack with options, for a client's message. */
GED_MUST_USE ged_status_t ged_wire_unpack_within(const ProtobufCMessageDescriptor *descriptor,
                                                 const void *data, size_t size,
                                                 ged_wire_options_t options, ged_arena_t *arena,
                                                 void **out);

/* Whether the bytes are UTF-8 without a NUL. */
bool ged_is_text(const void *data, size_t size);
