#include "core/base/proto.h"

void *ged_message_new(ged_arena_t *arena, const ProtobufCMessageDescriptor *descriptor) {
  void *message = ged_arena_alloc(arena, descriptor->sizeof_message);
  protobuf_c_message_init(descriptor, message);
  return message;
}

ProtobufCBinaryData ged_message_pack(ged_arena_t *arena, const ProtobufCMessage *message) {
  uint8_t *data = ged_arena_alloc(arena, protobuf_c_message_get_packed_size(message));
  return (ProtobufCBinaryData){protobuf_c_message_pack(message, data), data};
}
