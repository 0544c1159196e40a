#include "core/base/encode.h"

#include <endian.h>
#include <stdbool.h>
#include <string.h>

#include "core/base/alloc.h"
#include "core/base/proto.h"

enum { BUFFER_BYTES = 1 << 20 };

/* Writes backwards from `end`. Once `size` has passed `capacity`, it only counts. */
typedef struct {
  uint8_t *end;
  size_t size, capacity;
} writer_t;

static inline void put_bytes(writer_t *w, const void *data, size_t size) {
  w->size += size;
  if (size && w->size <= w->capacity) memcpy(w->end - w->size, data, size);
}

static inline void put_varint(writer_t *w, uint64_t value) {
  w->size += value < 0x80 ? 1 : (size_t)(70 - __builtin_clzll(value)) / 7;
  if (w->size > w->capacity) return;
  uint8_t *at = w->end - w->size;
  for (; value >= 0x80; value >>= 7) *at++ = (uint8_t)value | 0x80;
  *at = (uint8_t)value;
}

static inline void put_tag(writer_t *w, uint32_t number, ProtobufCWireType type) {
  put_varint(w, (uint64_t)number << 3 | type);
}

/* A number's bits, whatever its type. */
static inline uint64_t bits_of(const void *value, size_t bytes) {
  uint64_t wide;
  uint32_t narrow;
  return bytes == 4 ? *(uint32_t *)memcpy(&narrow, value, 4) : *(uint64_t *)memcpy(&wide, value, 8);
}

static void put_message(writer_t *w, const ProtobufCMessage *message);

/* Writes one value without its tag, and gives the wire type for that. */
static inline ProtobufCWireType put_value(writer_t *w, ProtobufCType type, const void *value) {
  size_t before = w->size;
  uint64_t bits = bits_of(value, ged_member_bytes(type));
  switch (type) {
  case PROTOBUF_C_TYPE_MESSAGE:
    if (*(void *const *)value) put_message(w, *(void *const *)value);
    break;
  case PROTOBUF_C_TYPE_STRING:
    if (*(char *const *)value) put_bytes(w, *(char *const *)value, strlen(*(char *const *)value));
    break;
  case PROTOBUF_C_TYPE_BYTES: {
    const ProtobufCBinaryData *bytes = value;
    put_bytes(w, bytes->data, bytes->len);
    break;
  }
  case PROTOBUF_C_TYPE_SFIXED32:
  case PROTOBUF_C_TYPE_FIXED32:
  case PROTOBUF_C_TYPE_FLOAT:
    put_bytes(w, &(uint32_t){htole32((uint32_t)bits)}, 4);
    return PROTOBUF_C_WIRE_TYPE_32BIT;
  case PROTOBUF_C_TYPE_SFIXED64:
  case PROTOBUF_C_TYPE_FIXED64:
  case PROTOBUF_C_TYPE_DOUBLE:
    put_bytes(w, &(uint64_t){htole64(bits)}, 8);
    return PROTOBUF_C_WIRE_TYPE_64BIT;
  default:
    if (type == PROTOBUF_C_TYPE_INT32 || type == PROTOBUF_C_TYPE_ENUM ||
        type == PROTOBUF_C_TYPE_SINT32)
      bits = (uint64_t)(int64_t)(int32_t)bits;
    if (type == PROTOBUF_C_TYPE_SINT32 || type == PROTOBUF_C_TYPE_SINT64)
      bits = bits << 1 ^ -(bits >> 63);
    put_varint(w, type == PROTOBUF_C_TYPE_BOOL ? bits != 0 : bits);
    return PROTOBUF_C_WIRE_TYPE_VARINT;
  }
  put_varint(w, w->size - before);
  return PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
}

/* Whether a field that is not repeated is written at all. */
static inline bool is_present(const ProtobufCFieldDescriptor *field, const void *value,
                              const void *quantifier) {
  bool is_pointer = field->type == PROTOBUF_C_TYPE_MESSAGE || field->type == PROTOBUF_C_TYPE_STRING;
  if (field->label == PROTOBUF_C_LABEL_REQUIRED) return true;
  if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) {
    if (*(const uint32_t *)quantifier != field->id) return false;
    if (!is_pointer) return true;
  } else if (field->label == PROTOBUF_C_LABEL_OPTIONAL) {
    if (!is_pointer) return *(const protobuf_c_boolean *)quantifier;
  } else { /* proto3 leaves out what is zero or empty. */
    if (field->type == PROTOBUF_C_TYPE_STRING)
      return *(char *const *)value && **(char *const *)value;
    if (field->type == PROTOBUF_C_TYPE_FLOAT) return *(const float *)value != 0;
    if (field->type == PROTOBUF_C_TYPE_DOUBLE) return *(const double *)value != 0;
    return bits_of(value, ged_member_bytes(field->type)) != 0;
  }
  return *(void *const *)value && *(void *const *)value != field->default_value;
}

static void put_message(writer_t *w, const ProtobufCMessage *message) {
  for (unsigned i = message->n_unknown_fields; i--;) {
    const ProtobufCMessageUnknownField *field = &message->unknown_fields[i];
    put_bytes(w, field->data, field->len);
    put_tag(w, field->tag, field->wire_type);
  }
  const ProtobufCFieldDescriptor *first = message->descriptor->fields;
  for (unsigned i = message->descriptor->n_fields; i--;) {
    const ProtobufCFieldDescriptor *field = &first[i];
    const char *values = (const char *)message + field->offset;
    const void *quantifier = (const char *)message + field->quantifier_offset;
    bool is_repeated = field->label == PROTOBUF_C_LABEL_REPEATED;
    size_t count =
        is_repeated ? *(const size_t *)quantifier : is_present(field, values, quantifier);
    if (!count) continue;
    if (is_repeated) values = *(const char *const *)values;
    bool is_packed = is_repeated && field->flags & PROTOBUF_C_FIELD_FLAG_PACKED;
    size_t before = w->size, bytes = ged_member_bytes(field->type);
    while (count--) {
      ProtobufCWireType type = put_value(w, field->type, values + count * bytes);
      if (!is_packed) put_tag(w, field->id, type);
    }
    if (!is_packed) continue;
    put_varint(w, w->size - before);
    put_tag(w, field->id, PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED);
  }
}

ged_encoding_t ged_encoding_begin(const ProtobufCMessage *message) {
  uint8_t *buffer = ged_allocated(malloc(BUFFER_BYTES));
  writer_t w = {buffer + BUFFER_BYTES, 0, BUFFER_BYTES};
  put_message(&w, message);
  return (ged_encoding_t){message, w.size, buffer};
}

void ged_encoding_finish(ged_encoding_t *encoding, void *out) {
  size_t size = encoding->size;
  if (out && size <= BUFFER_BYTES)
    memcpy(out, encoding->buffer + BUFFER_BYTES - size, size);
  else if (out)
    put_message(&(writer_t){(uint8_t *)out + size, 0, size}, encoding->message);
  free(encoding->buffer);
}
