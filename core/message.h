/* The service's messages and their values: tensors, plan summaries and the limits on size. */
#pragma once
#include "core/digest.h"
#include "core/onnx/onnx.h"
#include "core/plan.h"
#include "core/tensor_info.h"
#include "ged/v1/service.pb-c.h"

enum { GED_MAX_MESSAGE_BYTES = 16 << 20, GED_CHUNK_BYTES = 1 << 20 };

/* The first chunk of what is left of some bytes after `offset`. */
static inline ProtobufCBinaryData ged_chunk(const void *data, size_t size, size_t offset) {
  size_t left = size - offset;
  return (ProtobufCBinaryData){left < GED_CHUNK_BYTES ? left : GED_CHUNK_BYTES,
                               (uint8_t *)data + offset};
}

/* A message with every field at its default. */
void *ged_message_new(ged_arena_t *arena, const ProtobufCMessageDescriptor *descriptor);

/* A message's wire bytes. */
ProtobufCBinaryData ged_message_pack(ged_arena_t *arena, const ProtobufCMessage *message);

/* A tensor without values. It borrows the name. */
Ged__V1__Tensor *ged_tensor_new(ged_arena_t *arena, const char *name, const ged_type_t *type);

/* The same as a TensorInfo. */
Ged__V1__TensorInfo *ged_tensor_info_new(ged_arena_t *arena, const char *name,
                                         const ged_type_t *type);

/* The memory that its bytes or numbers take: 0 if it carries none. */
size_t ged_tensor_value_bytes(const Ged__V1__Tensor *tensor);

/* Roughly the work of taking some tensors from a request, in bytes. */
size_t ged_tensors_work(Ged__V1__Tensor *const *tensors, size_t count);

/* Refuses values of the wrong kind or count for `type`. */
GED_MUST_USE ged_status_t ged_tensor_check(const Ged__V1__Tensor *tensor, const ged_type_t *type);

/* Writes a checked tensor's elements to `out`. Refuses a number that the dtype cannot hold. */
GED_MUST_USE ged_status_t ged_tensor_read(const Ged__V1__Tensor *tensor, const ged_type_t *type,
                                          void *out);

/* Replaces a valid tensor's aligned bytes by numbers. */
void ged_tensor_to_numbers(Ged__V1__Tensor *tensor, ged_arena_t *arena);

/* Tensors' bytes, and how far sending them has come. */
typedef struct {
  ProtobufCBinaryData *values;
  size_t count, index, offset;
} ged_chunker_t;

/* Moves the bytes out of some tensors, to be sent after them. */
ged_chunker_t ged_take_values(Ged__V1__Tensor *const *tensors, size_t count, ged_arena_t *arena);

/* False once nothing is left. */
bool ged_next_chunk(ged_chunker_t *chunker, Ged__V1__TensorChunk *out);

/* ged_digest_parse, with an error that quotes the text. */
GED_MUST_USE ged_status_t ged_digest_read(const char *text, ged_digest_t *out);

/* Refuses an external file of `size` bytes that ends before the weight does. */
GED_MUST_USE ged_status_t ged_weight_check_file(const ged_onnx_weight_t *weight, size_t size);
