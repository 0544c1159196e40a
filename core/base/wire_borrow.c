#include "core/base/wire_borrow.h"

#include <string.h>

/* A field as long as a reference is replaced too, so that none can be taken for one. */
static bool is_replaced(const ged_wire_field_t *field) {
  size_t bytes = ged_wire_left(field->payload);
  return ged_wire_holds(field, PROTOBUF_C_TYPE_BYTES) &&
         (bytes >= GED_BORROWED_BYTES || bytes == GED_REFERENCE_BYTES);
}

/* No payload grows, so its new length fits, padded, in the place of the old one. */
static void write_length(uint8_t *at, const uint8_t *end, size_t length) {
  for (; at < end; at++, length >>= 7) *at = (uint8_t)((length & 0x7f) | (at + 1 < end ? 0x80 : 0));
}

uint8_t *ged_wire_write_references(const ProtobufCMessageDescriptor *descriptor,
                                   ged_wire_reader_t reader, uint8_t *out) {
  for (ged_wire_field_t field; ged_wire_read_field(descriptor, &reader, &field);) {
    bool is_message = ged_wire_holds(&field, PROTOBUF_C_TYPE_MESSAGE);
    if (!is_message && !is_replaced(&field)) {
      out = mempcpy(out, field.tag, (size_t)(reader.at - field.tag));
      continue;
    }
    uint8_t *length = mempcpy(out, field.tag, (size_t)(field.value - field.tag));
    uint8_t *payload = length + (field.payload.at - field.value);
    ProtobufCBinaryData reference = {ged_wire_left(field.payload), (uint8_t *)field.payload.at};
    out = is_message ? ged_wire_write_references(field.known->descriptor, field.payload, payload)
                     : mempcpy(payload, &reference, sizeof reference);
    write_length(length, payload, (size_t)(out - payload));
  }
  return out;
}

static void resolve(ProtobufCBinaryData *bytes, ged_arena_t *arena) {
  if (bytes->len != GED_REFERENCE_BYTES) return;
  memcpy(bytes, bytes->data, sizeof *bytes);
  if (bytes->len < GED_BORROWED_BYTES) bytes->data = ged_arena_copy(arena, bytes->data, bytes->len);
}

void ged_wire_resolve_references(ProtobufCMessage *message, ged_arena_t *arena) {
  for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
    const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
    const void *quantifier = (char *)message + field->quantifier_offset;
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF && *(const uint32_t *)quantifier != field->id)
      continue;
    void *member = (char *)message + field->offset;
    bool repeated = field->label == PROTOBUF_C_LABEL_REPEATED;
    size_t count = repeated ? *(const size_t *)quantifier : 1;
    void *values = repeated ? *(void **)member : member;
    for (size_t j = 0; j < count && field->type == PROTOBUF_C_TYPE_BYTES; j++)
      resolve((ProtobufCBinaryData *)values + j, arena);
    for (size_t j = 0; j < count && field->type == PROTOBUF_C_TYPE_MESSAGE; j++)
      if (((ProtobufCMessage **)values)[j])
        ged_wire_resolve_references(((ProtobufCMessage **)values)[j], arena);
  }
}
