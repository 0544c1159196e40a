/* Converts between ged.v1.Tensor messages, in which clients send inputs and get outputs, and
 * tensors in memory.
 *
 * A message carries its values either as raw bytes or as a list of numbers, which is what JSON
 * clients such as grpcurl write. Messages come from outside, so check one against the expected type
 * before reading it. */
#pragma once
#include "core/base/proto.h"
#include "core/ir/type.h"
#include "ged/v1/graph.pb-c.h"

/* A Tensor message with a name and a type, and no values yet. It borrows the name. */
Ged__V1__Tensor *ged_tensor_new(ged_arena_t *arena, const char *name, const ged_type_t *type);

/* A TensorInfo message with a name and a type. It borrows the name. */
Ged__V1__TensorInfo *ged_tensor_info_new(ged_arena_t *arena, const char *name,
                                         const ged_type_t *type);

/* The memory that a message's bytes or numbers take: 0 if it carries none. */
size_t ged_tensor_value_bytes(const Ged__V1__Tensor *tensor);

/* An estimate, in bytes, of the work of copying or converting these tensors. */
size_t ged_tensors_work(Ged__V1__Tensor *const *tensors, size_t count);

/* Refuses values of the wrong kind or count for `type`. */
GED_MUST_USE ged_status_t ged_tensor_check(const Ged__V1__Tensor *tensor, const ged_type_t *type);

/* Writes a checked tensor's elements to `out`. Refuses a number that the dtype cannot hold. */
GED_MUST_USE ged_status_t ged_tensor_read(const Ged__V1__Tensor *tensor, const ged_type_t *type,
                                          void *out);

/* Turns a valid message's raw bytes, which must be aligned for its element type, into a list of
 * numbers. */
void ged_tensor_to_numbers(Ged__V1__Tensor *tensor, ged_arena_t *arena);
