#include "core/base/wire_limits.h"

#include <inttypes.h>

#include "core/base/wire.h"
#include "ge/ge_ir.pb-c.h"
#include "ged/v1/graph.pb-c.h"
#include "onnx/onnx.pb-c.h"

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

/* What decoding allocates besides the payloads, in bytes, and how much of that is accepted. */
enum {
  SCALAR_BYTES = 8,
  STRING_BYTES = 24,
  UNKNOWN_FIELD_BYTES = 32,
  FREE_OVERHEAD_BYTES = 16 << 20,
  MAX_EXPANSION = 32, /* Real graphs stay under 20. */
};

typedef struct {
  ged_graph_size_t graph;
  uint64_t overhead_bytes;
  size_t borrowable_bytes;
} scanner_t;

static const graph_part_t *find_part(const ProtobufCMessageDescriptor *descriptor) {
  static const graph_part_t none = {0};
  for (size_t i = 0; i < sizeof graph_parts / sizeof *graph_parts; i++)
    if (graph_parts[i].descriptor == descriptor) return &graph_parts[i];
  return &none;
}

static void measure(scanner_t *s, const graph_part_t *part, const ged_wire_field_t *field,
                    size_t wire_bytes) {
  const ProtobufCFieldDescriptor *known = field->known;
  bool is_message = ged_wire_holds(field, PROTOBUF_C_TYPE_MESSAGE);
  bool has_length = field->wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
  if (known && known->id < 32 && part->counted & FIELD(known->id))
    s->graph.bytes += is_message ? 2 : wire_bytes;
  if (is_message)
    s->overhead_bytes +=
        sizeof(void *) + ((const ProtobufCMessageDescriptor *)known->descriptor)->sizeof_message;
  else
    s->overhead_bytes += !known ? UNKNOWN_FIELD_BYTES : has_length ? STRING_BYTES : SCALAR_BYTES;
  if (ged_wire_holds(field, PROTOBUF_C_TYPE_BYTES) &&
      ged_wire_left(field->payload) >= GED_BORROWED_BYTES)
    s->borrowable_bytes += ged_wire_left(field->payload);
}

/* Where a message lies within the outermost one. */
typedef struct {
  int depth;
  uint32_t nesting;
  bool in_attribute;
} position_t;

static ged_status_t scan(scanner_t *s, const ProtobufCMessageDescriptor *descriptor,
                         ged_wire_reader_t reader, position_t position) {
  if (++position.depth > GED_MAX_MESSAGE_DEPTH) return ged_wire_too_deep(descriptor);
  const graph_part_t *part = find_part(descriptor);
  s->graph.nodes += part->role == NODE;
  position.nesting += part->role == GRAPH && position.in_attribute;
  if (position.nesting > s->graph.nesting) s->graph.nesting = position.nesting;
  position.in_attribute = part->role == ATTRIBUTE;
  while (reader.at < reader.end) {
    const uint8_t *start = reader.at;
    ged_wire_field_t field;
    if (!ged_wire_read_field(descriptor, &reader, &field))
      return ged_wire_malformed(descriptor, field.known);
    measure(s, part, &field, (size_t)(reader.at - start));
    if (ged_wire_holds(&field, PROTOBUF_C_TYPE_MESSAGE))
      GED_TRY(scan(s, field.known->descriptor, field.payload, position));
  }
  return GED_OK;
}

ged_status_t ged_wire_check_limits(const ProtobufCMessageDescriptor *descriptor,
                                   ged_wire_reader_t bytes, ged_graph_limits_t *limits,
                                   const ged_budget_t *budget) {
  scanner_t s = {0};
  GED_TRY(scan(&s, descriptor, bytes, (position_t){0}));
  GED_TRY(ged_graph_limits_check(limits, s.graph));
  size_t structure_bytes = ged_wire_left(bytes) - s.borrowable_bytes;
  if (s.overhead_bytes > FREE_OVERHEAD_BYTES + (uint64_t)MAX_EXPANSION * structure_bytes)
    return ged_error(GED_RESOURCE_EXHAUSTED,
                     "its fields are nearly all empty: %zu bytes would take %" PRIu64
                     " once parsed, and the limit is %d times their size",
                     structure_bytes, s.overhead_bytes, MAX_EXPANSION);
  return ged_budget_check_announced(budget, s.overhead_bytes, "parsing");
}
