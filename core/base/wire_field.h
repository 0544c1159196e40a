/* Reads protobuf's wire format one field at a time, for the decoder (wire.c) and for the check of
 * a graph's size (wire_limits.c). A field is a varint tag, which holds its number and wire type,
 * and then a varint, 4 or 8 bytes, or a length and that many bytes. No read passes the input's end.
 * The functions are inline because a model has tens of thousands of fields. */
#pragma once
#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

#include "core/base/status.h"

/* The bytes that are still to be read. */
typedef struct {
  const uint8_t *at, *end;
} ged_wire_reader_t;

typedef struct {
  const ProtobufCFieldDescriptor *known; /* NULL for an unknown field, or a malformed tag. */
  uint32_t number;
  ProtobufCWireType wire_type;
  const uint8_t *value;      /* What follows the tag, any length included. */
  ged_wire_reader_t payload; /* The value without its length. */
} ged_wire_field_t;

static inline size_t ged_wire_left(ged_wire_reader_t reader) {
  return (size_t)(reader.end - reader.at);
}

/* Reads a varint. False if it is truncated or longer than ten bytes. */
static inline bool ged_wire_read_varint(ged_wire_reader_t *reader, uint64_t *out) {
  if (reader->at < reader->end && *reader->at < 0x80) {
    *out = *reader->at++;
    return true;
  }
  *out = 0;
  for (int shift = 0; shift < 70 && reader->at < reader->end; shift += 7) {
    uint8_t byte = *reader->at++;
    *out |= (uint64_t)(byte & 0x7f) << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

/* The field with that number, or NULL. The search is short, since a descriptor's fields are sorted
 * by number, and mostly numbered from 1 without gaps. */
static inline const ProtobufCFieldDescriptor *
ged_wire_find_field(const ProtobufCMessageDescriptor *descriptor, uint32_t number) {
  size_t count = number < descriptor->n_fields ? number : descriptor->n_fields;
  while (count && descriptor->fields[count - 1].id > number) count--;
  return count && descriptor->fields[count - 1].id == number ? &descriptor->fields[count - 1]
                                                             : NULL;
}

/* Reads the next field into *out, and moves the reader past it. False if it is truncated or
 * malformed. */
__attribute__((always_inline)) static inline bool
ged_wire_read_field(const ProtobufCMessageDescriptor *descriptor, ged_wire_reader_t *reader,
                    ged_wire_field_t *out) {
  uint64_t tag, size;
  out->known = NULL;
  if (!ged_wire_read_varint(reader, &tag) || tag >> 3 == 0 || tag > UINT32_MAX) return false;
  out->number = (uint32_t)(tag >> 3);
  out->wire_type = tag & 7;
  out->known = ged_wire_find_field(descriptor, out->number);
  out->value = reader->at;
  if (out->wire_type == PROTOBUF_C_WIRE_TYPE_VARINT) {
    if (!ged_wire_read_varint(reader, &size)) return false;
    out->payload = (ged_wire_reader_t){out->value, reader->at};
    return true;
  }
  if (out->wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED) {
    if (!ged_wire_read_varint(reader, &size)) return false;
  } else if (out->wire_type == PROTOBUF_C_WIRE_TYPE_64BIT) {
    size = 8;
  } else if (out->wire_type == PROTOBUF_C_WIRE_TYPE_32BIT) {
    size = 4;
  } else {
    return false;
  }
  if (size > ged_wire_left(*reader)) return false;
  out->payload = (ged_wire_reader_t){reader->at, reader->at + size};
  reader->at += size;
  return true;
}

/* Whether a field is a message, a string or bytes, as `type` says, and has a length as those do. */
static inline bool ged_wire_holds(const ged_wire_field_t *field, ProtobufCType type) {
  return field->wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED && field->known &&
         field->known->type == type;
}

/* The error for a field that cannot be read. `field` is NULL if not even its tag can be. */
static inline ged_status_t ged_wire_malformed(const ProtobufCMessageDescriptor *descriptor,
                                              const ProtobufCFieldDescriptor *field) {
  return field ? ged_invalid("%s.%s is truncated or malformed", descriptor->name, field->name)
               : ged_invalid("the bytes are not of type %s", descriptor->name);
}

/* How deeply messages may nest. Whatever walks a message recurses, so this bounds its stack. */
enum { GED_MAX_MESSAGE_DEPTH = 100 };

static inline ged_status_t ged_wire_too_deep(const ProtobufCMessageDescriptor *descriptor) {
  return ged_invalid("%s is nested past the limit of %d messages, which no max_nesting reaches",
                     descriptor->name, GED_MAX_MESSAGE_DEPTH);
}
