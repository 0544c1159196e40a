/* Makes, copies and serialises protobuf-c messages in an arena, so that none has to be freed by
 * itself. Each function goes by the message's descriptor, and so serves all of ged's schemas.
 * wire.h does the decoding. */
#pragma once
#include <protobuf-c/protobuf-c.h>

#include "core/base/arena.h"

/* A message with every field at its default. */
void *ged_message_new(ged_arena_t *arena, const ProtobufCMessageDescriptor *descriptor);

/* A message's wire bytes. */
ProtobufCBinaryData ged_message_pack(ged_arena_t *arena, const ProtobufCMessage *message);

/* A deep copy, which points to nothing of the original's. Unknown fields are left out. */
void *ged_message_copy(ged_arena_t *arena, const ProtobufCMessage *message);

/* The bytes that a value of that type takes in a message's struct, or in its arrays. */
static inline size_t ged_member_bytes(ProtobufCType type) {
  switch (type) {
  case PROTOBUF_C_TYPE_INT64:
  case PROTOBUF_C_TYPE_SINT64:
  case PROTOBUF_C_TYPE_UINT64:
  case PROTOBUF_C_TYPE_SFIXED64:
  case PROTOBUF_C_TYPE_FIXED64:
  case PROTOBUF_C_TYPE_DOUBLE: return 8;
  case PROTOBUF_C_TYPE_STRING:
  case PROTOBUF_C_TYPE_MESSAGE: return sizeof(void *);
  case PROTOBUF_C_TYPE_BYTES: return sizeof(ProtobufCBinaryData);
  default: return 4;
  }
}
