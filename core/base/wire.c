#include "core/base/wire.h"

#include <assert.h>
#include <endian.h>
#include <string.h>

#include "core/base/proto.h"
#include "core/base/wire_limits.h"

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

/* Whether all bytes are from 1 to 127, as nearly all names are. It tests eight at a time. */
static bool is_ascii(const uint8_t *data, size_t size) {
  uint64_t flags = 0, word;
  if (size < sizeof word) {
    for (size_t i = 0; i < size; i++) flags |= data[i] | (data[i] - 1U);
    return !(flags & 0x80);
  }
  for (size_t at = 0; at < size; at += sizeof word) {
    memcpy(&word, data + (size - at < sizeof word ? size - sizeof word : at), sizeof word);
    flags |= word | (word - UINT64_C(0x0101010101010101));
  }
  return !(flags & UINT64_C(0x8080808080808080));
}

bool ged_is_text(const void *data, size_t size) {
  if (is_ascii(data, size)) return true;
  for (size_t at = 0, length; at < size; at += length) {
    length = character_length((const uint8_t *)data + at, size - at);
    if (length == 0) return false;
  }
  return true;
}

/* How each type is encoded when it is not packed. Types that are not listed are varints. */
static const uint8_t wire_types[PROTOBUF_C_TYPE_MESSAGE + 1] = {
    [PROTOBUF_C_TYPE_SFIXED32] = PROTOBUF_C_WIRE_TYPE_32BIT,
    [PROTOBUF_C_TYPE_FIXED32] = PROTOBUF_C_WIRE_TYPE_32BIT,
    [PROTOBUF_C_TYPE_FLOAT] = PROTOBUF_C_WIRE_TYPE_32BIT,
    [PROTOBUF_C_TYPE_SFIXED64] = PROTOBUF_C_WIRE_TYPE_64BIT,
    [PROTOBUF_C_TYPE_FIXED64] = PROTOBUF_C_WIRE_TYPE_64BIT,
    [PROTOBUF_C_TYPE_DOUBLE] = PROTOBUF_C_WIRE_TYPE_64BIT,
    [PROTOBUF_C_TYPE_STRING] = PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED,
    [PROTOBUF_C_TYPE_BYTES] = PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED,
    [PROTOBUF_C_TYPE_MESSAGE] = PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED,
};

enum {
  UNCHECKED_BYTES = 4 << 20, /* The most that is allocated before the limits are checked. */
  SMALL_BYTES = 4 << 10,     /* An allocation that need not be reserved first. */
  MESSAGES_PER_SUBGRAPH = 2, /* At least: an attribute, and the graph that it holds. */
};

typedef struct {
  const ProtobufCMessageDescriptor *descriptor; /* Of the outermost message. */
  ged_wire_reader_t bytes;                      /* All of the input. */
  ged_wire_options_t options;
  ged_arena_t *arena;
  bool awaits_check; /* There are limits, and the input has not been held to them yet. */
  size_t allocated_bytes, message_count;
  uint32_t deepest;
} decoder_t;

static ged_status_t check_limits(decoder_t *d) {
  d->awaits_check = false;
  return ged_wire_check_limits(d->descriptor, d->bytes, d->options.limits, d->arena->budget);
}

static inline ged_status_t allocate(decoder_t *d, size_t bytes, void **out) {
  d->allocated_bytes += bytes;
  if (d->awaits_check && d->allocated_bytes > UNCHECKED_BYTES) GED_TRY(check_limits(d));
  if (bytes > SMALL_BYTES || d->arena->overdrawn)
    return ged_arena_try_alloc(d->arena, bytes, "parsing", out);
  *out = ged_arena_alloc(d->arena, bytes);
  return GED_OK;
}

static void *member(void *message, unsigned offset) { return (char *)message + offset; }

/* Whether a field is a run of numbers with one tag. Any repeated number may come either way. */
static bool is_packed(const ged_wire_field_t *field) {
  return field->wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED &&
         wire_types[field->known->type] != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
}

static size_t element_count(const ged_wire_field_t *field) {
  if (!is_packed(field)) return 1;
  if (wire_types[field->known->type] != PROTOBUF_C_WIRE_TYPE_VARINT)
    return ged_wire_left(field->payload) / ged_member_bytes(field->known->type);
  size_t count = 0;
  for (const uint8_t *at = field->payload.at; at < field->payload.end; at++) count += *at < 0x80;
  return count;
}

/* The elements that come with `field` and with those of its number in the rest of its message. An
 * unknown field counts with all other unknown ones. */
static size_t count_elements(const ProtobufCMessageDescriptor *descriptor,
                             const ged_wire_field_t *field, ged_wire_reader_t rest) {
  size_t count = field->known ? element_count(field) : 1;
  for (ged_wire_field_t next; rest.at < rest.end && ged_wire_read_field(descriptor, &rest, &next);)
    if (next.known == field->known) count += next.known ? element_count(&next) : 1;
  return count;
}

/* Moves an array to where `more` elements fit after its `count`. It has some already only if its
 * message occurs twice, which protobuf takes as one with the fields of both. */
static ged_status_t extend(decoder_t *d, void **array, size_t count, size_t more, size_t bytes) {
  void *old = *array;
  GED_TRY(allocate(d, (count + more) * bytes, array));
  if (count) memcpy(*array, old, count * bytes);
  return GED_OK;
}

/* False if the reader does not start with a whole number of that type. */
static inline bool read_number(ProtobufCType type, ged_wire_reader_t *reader, void *out) {
  uint64_t value = 0;
  size_t bytes = ged_member_bytes(type);
  if (wire_types[type] == PROTOBUF_C_WIRE_TYPE_VARINT) {
    if (!ged_wire_read_varint(reader, &value)) return false;
  } else {
    if (ged_wire_left(*reader) < bytes) return false;
    memcpy(&value, reader->at, bytes == 4 ? 4 : 8);
    value = le64toh(value);
    reader->at += bytes;
  }
  if (type == PROTOBUF_C_TYPE_BOOL) value = value != 0;
  if (type == PROTOBUF_C_TYPE_SINT32) value = (uint32_t)value;
  if (type == PROTOBUF_C_TYPE_SINT32 || type == PROTOBUF_C_TYPE_SINT64)
    value = value >> 1 ^ -(value & 1);
  if (bytes == 4)
    memcpy(out, &(uint32_t){(uint32_t)value}, 4);
  else
    memcpy(out, &value, 8);
  return true;
}

static ged_status_t decode_message(decoder_t *d, const ProtobufCMessageDescriptor *descriptor,
                                   ged_wire_reader_t reader, uint32_t depth, void **message);

/* Decodes one value of a known field into `out`, which is a member or an array's element. */
static inline ged_status_t decode_value(decoder_t *d, const ProtobufCMessageDescriptor *owner,
                                        ged_wire_field_t *field, uint32_t depth, void *out) {
  const ProtobufCFieldDescriptor *known = field->known;
  if (field->wire_type != wire_types[known->type]) return ged_wire_malformed(owner, known);
  size_t size = ged_wire_left(field->payload);
  switch (known->type) {
  case PROTOBUF_C_TYPE_MESSAGE:
    return decode_message(d, known->descriptor, field->payload, depth + 1, out);
  case PROTOBUF_C_TYPE_STRING:
    if (!ged_is_text(field->payload.at, size))
      return ged_invalid("%s.%s is not UTF-8 text", owner->name, known->name);
    GED_TRY(allocate(d, size + 1, out));
    memcpy(*(void **)out, field->payload.at, size);
    return GED_OK;
  case PROTOBUF_C_TYPE_BYTES: {
    void *data = size ? (void *)field->payload.at : NULL;
    if (size && !(d->options.borrows && d->options.limits && size >= GED_BORROWED_BYTES)) {
      GED_TRY(allocate(d, size, &data));
      memcpy(data, field->payload.at, size);
    }
    *(ProtobufCBinaryData *)out = (ProtobufCBinaryData){size, data};
    return GED_OK;
  }
  default:
    return read_number(known->type, &field->payload, out) ? GED_OK
                                                          : ged_wire_malformed(owner, known);
  }
}

/* Marks a field that is not repeated as present, and gives its member. */
static void *claim_member(void *message, const ProtobufCFieldDescriptor *known) {
  void *value = member(message, known->offset);
  uint32_t *presence = member(message, known->quantifier_offset);
  if (known->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) {
    if (*presence != known->id) memset(value, 0, ged_member_bytes(known->type));
    *presence = known->id;
  } else if (known->quantifier_offset) {
    *presence = true;
  }
  return value;
}

/* Appends to a repeated field, which has room. */
static inline ged_status_t decode_elements(decoder_t *d, ProtobufCMessage *message,
                                           ged_wire_field_t *field, uint32_t depth) {
  const ProtobufCFieldDescriptor *known = field->known;
  size_t *count = member(message, known->quantifier_offset), bytes = ged_member_bytes(known->type);
  char *array = *(char **)member(message, known->offset);
  if (!is_packed(field))
    return decode_value(d, message->descriptor, field, depth, array + bytes * (*count)++);
  while (field->payload.at < field->payload.end)
    if (!read_number(known->type, &field->payload, array + bytes * (*count)++))
      return ged_wire_malformed(message->descriptor, known);
  return GED_OK;
}

/* `rest` follows the field in its message. */
static ged_status_t keep_unknown(decoder_t *d, ProtobufCMessage *message,
                                 const ged_wire_field_t *field, ged_wire_reader_t rest,
                                 bool is_first) {
  if (is_first)
    GED_TRY(extend(d, (void **)&message->unknown_fields, message->n_unknown_fields,
                   count_elements(message->descriptor, field, rest),
                   sizeof *message->unknown_fields));
  size_t size = (size_t)(rest.at - field->value);
  void *data;
  GED_TRY(allocate(d, size, &data));
  message->unknown_fields[message->n_unknown_fields++] = (ProtobufCMessageUnknownField){
      field->number, field->wire_type, size, memcpy(data, field->value, size)};
  return GED_OK;
}

/* Makes *message if it is NULL, and adds the fields to it. A repeated field's array is sized where
 * the field first occurs, by looking ahead. */
static ged_status_t decode_message(decoder_t *d, const ProtobufCMessageDescriptor *descriptor,
                                   ged_wire_reader_t reader, uint32_t depth, void **message) {
  if (depth > GED_MAX_MESSAGE_DEPTH) return ged_wire_too_deep(descriptor);
  if (depth > d->deepest) d->deepest = depth;
  d->message_count++;
  if (!*message) {
    GED_TRY(allocate(d, descriptor->sizeof_message, message));
    descriptor->message_init(*message);
  }
  uint64_t sized[4] = {0}; /* A bit for each repeated field whose array has been sized. */
  assert(descriptor->n_fields <= 8 * sizeof sized);
  bool has_unknown = false;
  while (reader.at < reader.end) {
    ged_wire_field_t field;
    if (!ged_wire_read_field(descriptor, &reader, &field))
      return ged_wire_malformed(descriptor, field.known);
    const ProtobufCFieldDescriptor *known = field.known;
    if (!known) {
      if (!d->options.drops_unknown_fields)
        GED_TRY(keep_unknown(d, *message, &field, reader, !has_unknown));
      has_unknown = true;
    } else if (known->label != PROTOBUF_C_LABEL_REPEATED) {
      GED_TRY(decode_value(d, descriptor, &field, depth, claim_member(*message, known)));
    } else {
      size_t index = (size_t)(known - descriptor->fields);
      if (!(sized[index / 64] >> index % 64 & 1))
        GED_TRY(extend(d, member(*message, known->offset),
                       *(size_t *)member(*message, known->quantifier_offset),
                       count_elements(descriptor, &field, reader), ged_member_bytes(known->type)));
      sized[index / 64] |= UINT64_C(1) << index % 64;
      GED_TRY(decode_elements(d, *message, &field, depth));
    }
  }
  return GED_OK;
}

/* Whether a decoded message is so small that no graph in it can be past the limits. */
static bool is_clear_of_limits(const decoder_t *d) {
  const ged_graph_limits_t *limits = d->options.limits;
  return ged_wire_left(d->bytes) <= limits->max_graph_bytes &&
         d->message_count <= limits->max_graph_nodes &&
         d->deepest / MESSAGES_PER_SUBGRAPH <= limits->max_nesting;
}

ged_status_t ged_wire_unpack_within(const ProtobufCMessageDescriptor *descriptor, const void *data,
                                    size_t size, ged_wire_options_t options, ged_arena_t *arena,
                                    void **out) {
  *out = NULL;
  if (size == 0) data = "";
  decoder_t d = {
      descriptor, {data, (const uint8_t *)data + size}, options, arena, options.limits != NULL};
  void *message = NULL;
  ged_status_t status = decode_message(&d, descriptor, d.bytes, 1, &message);
  /* A limit is the better reason for a refusal than the budget, which the caller cannot change. */
  if (d.awaits_check &&
      (status ? ged_status_code(status) == GED_RESOURCE_EXHAUSTED : !is_clear_of_limits(&d))) {
    ged_status_t refusal = check_limits(&d);
    if (refusal) ged_status_free(status);
    if (refusal) return refusal;
  }
  if (!status) *out = message;
  return status;
}

ged_status_t ged_wire_unpack(const ProtobufCMessageDescriptor *descriptor, const void *data,
                             size_t size, ged_arena_t *arena, void **out) {
  return ged_wire_unpack_within(descriptor, data, size, (ged_wire_options_t){0}, arena, out);
}
