/* The fields of a protobuf message, as they lie on the wire. */
#pragma once
#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

typedef struct {
  const uint8_t *at, *end;
} ged_wire_reader_t;

typedef struct {
  const ProtobufCFieldDescriptor *known; /* NULL for an unknown field, or a malformed tag. */
  bool has_length;
  const uint8_t *tag, *value; /* Where these start. The value includes any length. */
  ged_wire_reader_t payload;  /* What follows the length. Empty if it has none. */
} ged_wire_field_t;

static inline size_t ged_wire_left(ged_wire_reader_t reader) {
  return (size_t)(reader.end - reader.at);
}

static inline bool ged_wire_read_varint(ged_wire_reader_t *reader, uint64_t *out) {
  *out = 0;
  for (int shift = 0; shift < 70 && reader->at < reader->end; shift += 7) {
    uint8_t byte = *reader->at++;
    *out |= (uint64_t)(byte & 0x7f) << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

/* Steps over the next field. False if it is truncated or malformed. */
static inline bool ged_wire_read_field(const ProtobufCMessageDescriptor *descriptor,
                                       ged_wire_reader_t *reader, ged_wire_field_t *out) {
  uint64_t tag, size;
  *out = (ged_wire_field_t){.tag = reader->at};
  if (!ged_wire_read_varint(reader, &tag) || tag >> 3 == 0 || tag > UINT32_MAX) return false;
  out->known = protobuf_c_message_descriptor_get_field(descriptor, (unsigned)(tag >> 3));
  out->value = reader->at;
  switch (tag & 7) {
  case PROTOBUF_C_WIRE_TYPE_VARINT: return ged_wire_read_varint(reader, &size);
  case PROTOBUF_C_WIRE_TYPE_64BIT: size = 8; break;
  case PROTOBUF_C_WIRE_TYPE_32BIT: size = 4; break;
  case PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED:
    out->has_length = true;
    if (!ged_wire_read_varint(reader, &size)) return false;
    break;
  default: return false;
  }
  if (size > ged_wire_left(*reader)) return false;
  if (out->has_length) out->payload = (ged_wire_reader_t){reader->at, reader->at + size};
  reader->at += size;
  return true;
}

static inline bool ged_wire_holds(const ged_wire_field_t *field, ProtobufCType type) {
  return field->has_length && field->known && field->known->type == type;
}
