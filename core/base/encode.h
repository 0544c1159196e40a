/* Encodes a large protobuf message, such as a model or a plan, into memory that the caller provides
 * once it knows the size. The bytes are the same as protobuf-c's.
 *
 * protobuf-c walks a message twice, to size it and to write it, which took a tenth of a compile.
 * This encoder writes backwards from the end of a buffer, so each length is known by the time that
 * it is written, and one walk is enough. Only a message of over 1 MiB is walked a second time. */
#pragma once
#include <protobuf-c/protobuf-c.h>

typedef struct {
  const ProtobufCMessage *message;
  size_t size; /* Of the encoded message. */
  uint8_t *buffer;
} ged_encoding_t;

/* Finds the size. The message must not change until ged_encoding_finish, which must follow. */
ged_encoding_t ged_encoding_begin(const ProtobufCMessage *message);

/* Writes `size` bytes to `out`, unless that is NULL, and frees the encoding. */
void ged_encoding_finish(ged_encoding_t *encoding, void *out);
