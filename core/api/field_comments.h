/* The comments of a .proto file, which describe its fields to users. */
#pragma once
#include <protobuf-c/protobuf-c.h>

#include "core/base/arena.h"

/* The comment above a field, on one line. `schema` is the text of the file that has its message. */
const char *ged_schema_comment(const char *schema, const ProtobufCMessageDescriptor *message,
                               const ProtobufCFieldDescriptor *field, ged_arena_t *arena);
