#include "core/base/wire.h"

#include <inttypes.h>

#include "core/base/wire_borrow.h"
#include "ge/ge_ir.pb-c.h"
#include "ged/v1/graph.pb-c.h"
#include "onnx/onnx.pb-c.h"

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

/* A message that is part of a graph. The fields that count towards max_graph_bytes are those that
 * the graph keeps as ONNX without weights, so the sum is no more than that size. */
typedef struct {
  const ProtobufCMessageDescriptor *descriptor;
  uint32_t counted; /* A bit for each field's number. */
  enum { OTHER, NODE, ATTRIBUTE, GRAPH } role;
} graph_part_t;

#define FIELD(number) (UINT32_C(1) << (number))

static const graph_part_t graph_parts[] = {
    {&onnx__node_proto__descriptor, UINT32_MAX, NODE},
    {&onnx__attribute_proto__descriptor, UINT32_MAX, ATTRIBUTE},
    {&onnx__tensor_proto__descriptor, FIELD(1) | FIELD(8)}, /* Its dims and name. */
    {&onnx__graph_proto__descriptor, ~FIELD(2), GRAPH},     /* All but its name. */
    {&onnx__function_proto__descriptor, UINT32_MAX},
    {&onnx__model_proto__descriptor, ~FIELD(1)}, /* All but ir_version. */
    {&ged__v1__node__descriptor, UINT32_MAX, NODE},
    {&ged__v1__attribute__descriptor, UINT32_MAX},
    {&ged__v1__graph__descriptor, UINT32_MAX},
    {&ge__proto__op_def__descriptor, FIELD(1), NODE}, /* Its name. */
    {&ge__proto__graph_def__descriptor, FIELD(6)},    /* Its ops. */
};

/* What protobuf-c allocates besides the payloads, in bytes, and how much of that is accepted. */
enum {
  FIELDS_ON_STACK = 16,
  FIELD_RECORD_BYTES = 48, /* For each further field of a message, while that is parsed. */
  SCALAR_BYTES = 8,
  STRING_BYTES = 24,
  UNKNOWN_FIELD_BYTES = 32,
  FREE_OVERHEAD_BYTES = 16 << 20,
  MAX_EXPANSION = 32, /* Real graphs stay under 20. */
};

typedef struct {
  bool measures; /* Whether the members below are wanted. */
  ged_graph_size_t graph;
  uint64_t overhead_bytes;
  size_t borrowable_bytes, borrowable_count;
} scanner_t;

static const graph_part_t *find_part(const scanner_t *s,
                                     const ProtobufCMessageDescriptor *descriptor) {
  static const graph_part_t none = {0};
  for (size_t i = 0; s->measures && i < sizeof graph_parts / sizeof *graph_parts; i++)
    if (graph_parts[i].descriptor == descriptor) return &graph_parts[i];
  return &none;
}

static void measure(scanner_t *s, const graph_part_t *part, const ged_wire_field_t *field,
                    size_t wire_bytes, size_t position) {
  const ProtobufCFieldDescriptor *known = field->known;
  bool is_message = ged_wire_holds(field, PROTOBUF_C_TYPE_MESSAGE);
  if (known && known->id < 32 && part->counted & FIELD(known->id))
    s->graph.bytes += is_message ? 2 : wire_bytes;
  if (position >= FIELDS_ON_STACK) s->overhead_bytes += FIELD_RECORD_BYTES;
  if (is_message)
    s->overhead_bytes +=
        sizeof(void *) + ((const ProtobufCMessageDescriptor *)known->descriptor)->sizeof_message;
  else
    s->overhead_bytes += !known              ? UNKNOWN_FIELD_BYTES
                         : field->has_length ? STRING_BYTES
                                             : SCALAR_BYTES;
  if (ged_wire_holds(field, PROTOBUF_C_TYPE_BYTES) &&
      ged_wire_left(field->payload) >= GED_BORROWED_BYTES) {
    s->borrowable_bytes += ged_wire_left(field->payload);
    s->borrowable_count++;
  }
}

/* Where a message lies. */
typedef struct {
  int depth;
  uint32_t nesting;
  bool in_attribute;
} place_t;

static ged_status_t scan(scanner_t *s, const ProtobufCMessageDescriptor *descriptor,
                         ged_wire_reader_t reader, place_t place) {
  if (++place.depth > GED_MAX_MESSAGE_DEPTH)
    return ged_invalid("%s is nested past the limit of %d messages, which no max_nesting reaches",
                       descriptor->name, GED_MAX_MESSAGE_DEPTH);
  const graph_part_t *part = find_part(s, descriptor);
  s->graph.nodes += part->role == NODE;
  place.nesting += part->role == GRAPH && place.in_attribute;
  if (place.nesting > s->graph.nesting) s->graph.nesting = place.nesting;
  place.in_attribute = part->role == ATTRIBUTE;
  for (size_t position = 0; reader.at < reader.end; position++) {
    ged_wire_field_t field;
    if (!ged_wire_read_field(descriptor, &reader, &field))
      return field.known ? ged_invalid("%s.%s is truncated or malformed", descriptor->name,
                                       field.known->name)
                         : ged_invalid("the bytes are not of type %s", descriptor->name);
    if (s->measures) measure(s, part, &field, (size_t)(reader.at - field.tag), position);
    if (ged_wire_holds(&field, PROTOBUF_C_TYPE_MESSAGE))
      GED_TRY(scan(s, field.known->descriptor, field.payload, place));
    if (ged_wire_holds(&field, PROTOBUF_C_TYPE_STRING) &&
        !ged_is_text(field.payload.at, ged_wire_left(field.payload)))
      return ged_invalid("%s.%s is not UTF-8 text", descriptor->name, field.known->name);
  }
  return GED_OK;
}

/* Refuses, before any of it is allocated, what a scan has found to be too much. */
static ged_status_t check_measures(const scanner_t *s, size_t size, ged_graph_limits_t *limits,
                                   const ged_arena_t *arena) {
  GED_TRY(ged_graph_limits_check(limits, s->graph));
  size_t structure_bytes = size - s->borrowable_bytes;
  if (s->overhead_bytes > FREE_OVERHEAD_BYTES + (uint64_t)MAX_EXPANSION * structure_bytes)
    return ged_error(GED_RESOURCE_EXHAUSTED,
                     "its fields are nearly all empty: %zu bytes would take %" PRIu64
                     " once parsed, and the limit is %d times their size",
                     structure_bytes, s->overhead_bytes, MAX_EXPANSION);
  return ged_budget_check_announced(arena->budget, s->overhead_bytes, "parsing");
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

static ged_status_t unpack(const ProtobufCMessageDescriptor *descriptor, ged_wire_reader_t bytes,
                           ged_arena_t *arena, void **out) {
  allocator_t allocator = {.arena = arena};
  *out = protobuf_c_message_unpack(descriptor, &(ProtobufCAllocator){allocate, keep, &allocator},
                                   ged_wire_left(bytes), bytes.at);
  if (allocator.status) return allocator.status;
  return *out ? GED_OK : ged_invalid("the bytes are not of type %s", descriptor->name);
}

ged_status_t ged_wire_unpack_within(const ProtobufCMessageDescriptor *descriptor, const void *data,
                                    size_t size, ged_wire_options_t options, ged_arena_t *arena,
                                    void **out) {
  *out = NULL;
  if (size == 0) data = "";
  ged_wire_reader_t bytes = {data, (const uint8_t *)data + size};
  scanner_t s = {.measures = options.limits};
  GED_TRY(scan(&s, descriptor, bytes, (place_t){0}));
  if (options.limits) GED_TRY(check_measures(&s, size, options.limits, arena));
  if (!options.borrows || s.borrowable_bytes <= size / 2)
    return unpack(descriptor, bytes, arena, out);
  void *copy;
  GED_TRY(ged_arena_try_alloc(arena,
                              size - s.borrowable_bytes + s.borrowable_count * GED_REFERENCE_BYTES,
                              "parsing", &copy));
  bytes = (ged_wire_reader_t){copy, ged_wire_write_references(descriptor, bytes, copy)};
  GED_TRY(unpack(descriptor, bytes, arena, out));
  ged_wire_resolve_references(*out, arena);
  return GED_OK;
}

ged_status_t ged_wire_unpack(const ProtobufCMessageDescriptor *descriptor, const void *data,
                             size_t size, ged_arena_t *arena, void **out) {
  return ged_wire_unpack_within(descriptor, data, size, (ged_wire_options_t){0}, arena, out);
}
