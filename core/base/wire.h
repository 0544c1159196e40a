/* Protobuf messages from outside, parsed within limits. */
#pragma once
#include <protobuf-c/protobuf-c.h>

#include "core/base/arena.h"
#include "core/base/graph_limits.h"

/* Messages within messages. protobuf-c recurses, so this bounds its stack. */
enum { GED_MAX_MESSAGE_DEPTH = 100 };

/* Parses bytes into `arena`. Refuses, naming the field, what protobuf-c would crash on or misread:
 * nesting past the limit, truncation, and strings with a NUL or invalid UTF-8. *out is a message
 * of the descriptor's type. */
GED_MUST_USE ged_status_t ged_wire_unpack(const ProtobufCMessageDescriptor *descriptor,
                                          const void *data, size_t size, ged_arena_t *arena,
                                          void **out);

typedef struct {
  /* Unless it is NULL: these are applied to the graph that the message holds, in any format, and
   * the message may expand only so far. Both happen before anything is allocated. */
  ged_graph_limits_t *limits;
  /* With limits: large `bytes` fields may point into `data`, and are then not aligned. */
  bool borrows;
} ged_wire_options_t;

/* The same for a client's message. */
GED_MUST_USE ged_status_t ged_wire_unpack_within(const ProtobufCMessageDescriptor *descriptor,
                                                 const void *data, size_t size,
                                                 ged_wire_options_t options, ged_arena_t *arena,
                                                 void **out);

/* Whether the bytes are UTF-8 without a NUL. */
bool ged_is_text(const void *data, size_t size);
