/* Makes and serialises protobuf-c messages in an arena, so that none has to be freed. */
#pragma once
#include <protobuf-c/protobuf-c.h>

#include "core/base/arena.h"

/* A message with every field at its default. */
void *ged_message_new(ged_arena_t *arena, const ProtobufCMessageDescriptor *descriptor);

/* A message's wire bytes. */
ProtobufCBinaryData ged_message_pack(ged_arena_t *arena, const ProtobufCMessage *message);
