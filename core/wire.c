#include "core/wire.h"

#include <stdint.h>

typedef struct {
  const uint8_t *at, *end;
} reader_t;

/* The length of the character at `at`, or 0 if it is malformed. */
static size_t character_length(const uint8_t *at, size_t left) {
  static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
  if (*at < 0x80) return *at != 0;
  size_t length = *at >= 0xf8 ? 0 : *at >= 0xf0 ? 4 : *at >= 0xe0 ? 3 : *at >= 0xc0 ? 2 : 0;
  if (length == 0 || length > left) return 0;
  uint32_t code = *at & (0x7fU >> length);
  for (size_t i = 1; i < length; i++) {
    if ((at[i] & 0xc0) != 0x80) return 0;
    code = code << 6 | (at[i] & 0x3f);
  }
  return code < least[length] || code > 0x10ffff || (code & ~0x7ffU) == 0xd800 ? 0 : length;
}

bool ged_is_text(const void *data, size_t size) {
  for (size_t at = 0, length; at < size; at += length) {
    length = character_length((const uint8_t *)data + at, size - at);
    if (length == 0) return false;
  }
  return true;
}

static bool read_varint(reader_t *reader, uint64_t *out) {
  *out = 0;
  for (int shift = 0; shift < 70 && reader->at < reader->end; shift += 7) {
    uint8_t byte = *reader->at++;
    *out |= (uint64_t)(byte & 0x7f) << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

/* Steps over a field's value, and gives the bytes that follow any length. */
static bool read_value(reader_t *reader, unsigned wire_type, reader_t *payload) {
  uint64_t size;
  *payload = (reader_t){0};
  switch (wire_type) {
  case PROTOBUF_C_WIRE_TYPE_VARINT: return read_varint(reader, &size);
  case PROTOBUF_C_WIRE_TYPE_64BIT: size = 8; break;
  case PROTOBUF_C_WIRE_TYPE_32BIT: size = 4; break;
  case PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED:
    if (!read_varint(reader, &size)) return false;
    break;
  default: return false;
  }
  if (size > (uint64_t)(reader->end - reader->at)) return false;
  *payload = (reader_t){reader->at, reader->at + size};
  reader->at += size;
  return true;
}

static ged_status_t scan(const ProtobufCMessageDescriptor *descriptor, reader_t reader, int depth) {
  if (depth > GED_MAX_MESSAGE_DEPTH)
    return ged_invalid("%s is nested past the limit of %d messages, which no max_nesting reaches",
                       descriptor->name, GED_MAX_MESSAGE_DEPTH);
  while (reader.at < reader.end) {
    uint64_t tag;
    reader_t payload;
    if (!read_varint(&reader, &tag) || tag >> 3 == 0 || tag > UINT32_MAX)
      return ged_invalid("the bytes are not of type %s", descriptor->name);
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field(descriptor, (unsigned)(tag >> 3));
    if (!read_value(&reader, tag & 7, &payload))
      return field ? ged_invalid("%s.%s is truncated or malformed", descriptor->name, field->name)
                   : ged_invalid("the bytes are not of type %s", descriptor->name);
    if (!field || (tag & 7) != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED) continue;
    if (field->type == PROTOBUF_C_TYPE_MESSAGE)
      GED_TRY(scan(field->descriptor, payload, depth + 1));
    if (field->type == PROTOBUF_C_TYPE_STRING &&
        !ged_is_text(payload.at, (size_t)(payload.end - payload.at)))
      return ged_invalid("%s.%s is not UTF-8 text", descriptor->name, field->name);
  }
  return GED_OK;
}

typedef struct {
  ged_arena_t *arena;
  ged_status_t status;
} allocator_t;

static void *allocate(void *context, size_t bytes) {
  allocator_t *allocator = context;
  void *data = NULL;
  if (!allocator->status)
    allocator->status = ged_arena_try_alloc(allocator->arena, bytes, "parsing", &data);
  return data;
}

static void keep(void *context, void *data) { (void)context, (void)data; }

ged_status_t ged_wire_unpack(const ProtobufCMessageDescriptor *descriptor, const void *data,
                             size_t size, ged_arena_t *arena, void **out) {
  *out = NULL;
  if (size == 0) data = "";
  GED_TRY(scan(descriptor, (reader_t){data, (const uint8_t *)data + size}, 1));
  allocator_t allocator = {.arena = arena};
  *out = protobuf_c_message_unpack(descriptor, &(ProtobufCAllocator){allocate, keep, &allocator},
                                   size, data);
  if (allocator.status) return allocator.status;
  return *out ? GED_OK : ged_invalid("the bytes are not of type %s", descriptor->name);
}
