/* Keeps protobuf-c from copying large `bytes` fields, such as weights. It parses a copy of the
 * message in which each is replaced by its address and length, and these are then put in place. */
#pragma once
#include "core/base/arena.h"
#include "core/base/wire_field.h"

/* The shortest field that is borrowed, and what stands in its place. */
enum { GED_BORROWED_BYTES = 64 << 10, GED_REFERENCE_BYTES = sizeof(ProtobufCBinaryData) };

/* Writes that copy of a message that has been checked. Returns its end. */
uint8_t *ged_wire_write_references(const ProtobufCMessageDescriptor *descriptor,
                                   ged_wire_reader_t reader, uint8_t *out);

/* Points the fields of the parsed copy at the original's bytes. */
void ged_wire_resolve_references(ProtobufCMessage *message, ged_arena_t *arena);
