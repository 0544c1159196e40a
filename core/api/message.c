#include "core/api/message.h"

bool ged_next_chunk(ged_chunker_t *chunker, Ged__V1__TensorChunk *out) {
  for (; chunker->index < chunker->count; chunker->index++, chunker->offset = 0) {
    const ProtobufCBinaryData *values = &chunker->values[chunker->index];
    if (chunker->offset == values->len) continue;
    ged__v1__tensor_chunk__init(out);
    out->index = (uint32_t)chunker->index;
    out->data = ged_chunk(values->data, values->len, chunker->offset);
    chunker->offset += out->data.len;
    return true;
  }
  return false;
}

ged_chunker_t ged_take_values(Ged__V1__Tensor *const *tensors, size_t count, ged_arena_t *arena) {
  ged_chunker_t chunker = {GED_NEW(arena, ProtobufCBinaryData, count), count};
  for (size_t i = 0; i < count; i++) {
    chunker.values[i] = tensors[i]->data;
    tensors[i]->data = (ProtobufCBinaryData){0};
  }
  return chunker;
}

ged_status_t ged_digest_read(const char *text, ged_digest_t *out) {
  if (ged_digest_parse(text, out)) return GED_OK;
  return ged_invalid("\"%s\" is not a SHA-256 in 64 hexadecimal digits", text);
}
