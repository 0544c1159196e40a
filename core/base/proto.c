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

/* Replaces what a member or an array's element points to by a copy. */
static void copy_value(ged_arena_t *arena, const ProtobufCFieldDescriptor *field, void *value) {
  if (field->type == PROTOBUF_C_TYPE_STRING) {
    const char **text = value;
    if (*text != field->default_value)
      *text = *text ? ged_arena_strdup(arena, *text) : field->default_value;
  } else if (field->type == PROTOBUF_C_TYPE_BYTES) {
    ProtobufCBinaryData *bytes = value;
    bytes->data = bytes->len ? ged_arena_copy(arena, bytes->data, bytes->len) : NULL;
  } else if (field->type == PROTOBUF_C_TYPE_MESSAGE && *(void **)value) {
    *(void **)value = ged_message_copy(arena, *(void **)value);
  }
}

void *ged_message_copy(ged_arena_t *arena, const ProtobufCMessage *message) {
  const ProtobufCMessageDescriptor *descriptor = message->descriptor;
  char *copy = ged_arena_copy(arena, message, descriptor->sizeof_message);
  *(ProtobufCMessage *)copy = (ProtobufCMessage){descriptor};
  for (unsigned i = 0; i < descriptor->n_fields; i++) {
    const ProtobufCFieldDescriptor *field = &descriptor->fields[i];
    const void *quantifier = copy + field->quantifier_offset;
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF && *(const uint32_t *)quantifier != field->id)
      continue;
    if (field->label != PROTOBUF_C_LABEL_REPEATED) {
      copy_value(arena, field, copy + field->offset);
      continue;
    }
    size_t count = *(const size_t *)quantifier, bytes = ged_member_bytes(field->type);
    char **array = (char **)(copy + field->offset);
    *array = count ? ged_arena_copy(arena, *array, count * bytes) : NULL;
    for (size_t j = 0; j < count; j++) copy_value(arena, field, *array + j * bytes);
  }
  return copy;
}
