/* Finds the comment above a field in the text of a .proto file. gectl's --help takes its
 * descriptions of the build options from there, so that each is written once. protobuf-c's
 * descriptors hold no comments, which is why this reads the text. */
#pragma once
#include <protobuf-c/protobuf-c.h>

#include "core/base/arena.h"

/* The comment above a field, on one line. `schema` is the text of the file that has its message. */
const char *ged_schema_comment(const char *schema, const ProtobufCMessageDescriptor *message,
                               const ProtobufCFieldDescriptor *field, ged_arena_t *arena);
