/* Structure-aware mutators for the fuzzers' protobuf and text inputs.
 *
 * libFuzzer's own mutations change bytes, and the parser refuses most of the results. These change
 * a field of a message, or a word of a text, so most inputs still parse and reach the compiler.
 * Each writes at most `room` bytes, and its choices follow from `seed`. */
#pragma once
#include "tests/fuzz/fuzz.h"

/* Changes a few fields of a message in place, and gives its new size, at most `room`. */
size_t mutate_message(const ProtobufCMessageDescriptor *descriptor, uint8_t *data, size_t size,
                      size_t room, uint64_t seed);

/* Writes a message with some values from the same fields of another. Gives its size, or 0. */
size_t cross_messages(const ProtobufCMessageDescriptor *descriptor, ProtobufCBinaryData own,
                      ProtobufCBinaryData other, uint8_t *out, size_t room, uint64_t seed);

/* libFuzzer's two hooks, for a target whose input is one message. */
#define FUZZ_MESSAGES(descriptor)                                                                  \
  size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {         \
    return mutate_message(descriptor, data, size, room, seed);                                     \
  }                                                                                                \
  size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other,         \
                                   size_t other_size, uint8_t *out, size_t room, unsigned seed) {  \
    return cross_messages(descriptor, (ProtobufCBinaryData){size, (uint8_t *)data},                \
                          (ProtobufCBinaryData){other_size, (uint8_t *)other}, out, room, seed);   \
  }

/* Changes a number, a word or a line. `word` gives a word that may stand for `old`, or NULL. */
size_t mutate_text(uint8_t *data, size_t size, size_t room, uint64_t seed,
                   const char *(*word)(uint64_t *seed, const char *old));
