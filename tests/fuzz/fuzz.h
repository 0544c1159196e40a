/* The driver that all libFuzzer targets share. Each file of targets/ defines fuzz_target for one
 * kind of input, such as an ONNX model or a plan file.
 *
 * The driver runs each input under a memory budget and a limit on CPU time. Refusing bad input is
 * right. A finding is a crash, a hang, an INTERNAL error, memory that is not returned to the
 * budget, or a compiled plan that fails the verifier or does not open again. A finding aborts the
 * process, and libFuzzer saves the input. docs/testing.md says how to run them. */
#pragma once
#include "core/api/message.h"
#include "core/import/onnx/onnx.h"
#include "taskgen/compile.h"

/* libFuzzer's interface, for which clang installs no C header. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other,
                                 size_t other_size, uint8_t *out, size_t room, unsigned seed);

/* One input, and what a target needs to process it. */
typedef struct {
  const uint8_t *data;
  size_t size;
  ged_arena_t arena; /* Cleared after the input. Its budget covers all the work. */
  ged_compile_hooks_t hooks;
} fuzz_input_t;

/* Each target defines this. A refusal is no finding, unless it is INTERNAL. */
ged_status_t fuzz_target(fuzz_input_t *input);

/* Reports a finding, and aborts. */
GED_PRINTF(1, 2) _Noreturn void fuzz_finding(const char *format, ...);

/* Consumes a status, and says whether it was GED_OK. */
bool fuzz_accepted(ged_status_t status);

/* The input as a string. */
const char *fuzz_text(fuzz_input_t *input);

/* Prints a message in both styles of JSON. It is a finding if either does not parse. */
void fuzz_check_json(const ProtobufCMessage *message);

/* These compile with `given`, and require that the plan's file opens again. */
ged_status_t fuzz_compile_onnx(fuzz_input_t *input, const ged_onnx_model_t *model,
                               const Ged__V1__BuildOptions *given);
ged_status_t fuzz_compile_text(fuzz_input_t *input, const char *text,
                               const Ged__V1__BuildOptions *given);

/* Compiles an ONNX file's bytes twice: with default options, and with some chosen at random. */
ged_status_t fuzz_model(fuzz_input_t *input, ProtobufCBinaryData bytes);
