/* The size limits of the service's messages, and the code that cuts larger data into chunks. The
 * daemon and gectl both use it.
 *
 * gRPC holds each message whole in memory, so a message's size is limited. A tensor or file that
 * may be larger is streamed: first a message that describes it, and then its bytes,
 * GED_CHUNK_BYTES at a time. */
#pragma once
#include "core/api/summary.h"
#include "core/base/digest.h"
#include "core/ir/tensor_message.h"
#include "core/plan/plan.h"
#include "core/plan/tensor_info.h"
#include "ged/v1/service.pb-c.h"

enum { GED_MAX_MESSAGE_BYTES = 16 << 20, GED_CHUNK_BYTES = 1 << 20 };

/* The chunk of `data` that starts at `offset`: GED_CHUNK_BYTES, or what is left of `size`. */
static inline ProtobufCBinaryData ged_chunk(const void *data, size_t size, size_t offset) {
  size_t left = size - offset;
  return (ProtobufCBinaryData){left < GED_CHUNK_BYTES ? left : GED_CHUNK_BYTES,
                               (uint8_t *)data + offset};
}

/* An iterator over the chunks of several tensors: the next starts at `offset` in
 * `values[index]`. */
typedef struct {
  ProtobufCBinaryData *values;
  size_t count, index, offset;
} ged_chunker_t;

/* Takes the bytes out of some Tensor messages, and returns an iterator over them. The emptied
 * messages are sent first, and the chunks after. */
ged_chunker_t ged_take_values(Ged__V1__Tensor *const *tensors, size_t count, ged_arena_t *arena);

/* Gives the next chunk, which points into the tensor's bytes. False once nothing is left. */
bool ged_next_chunk(ged_chunker_t *chunker, Ged__V1__TensorChunk *out);

/* ged_digest_parse, with an error that quotes the text. */
GED_MUST_USE ged_status_t ged_digest_read(const char *text, ged_digest_t *out);
