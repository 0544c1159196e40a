/* What the fuzz targets share. A finding ends the process, and libFuzzer keeps the input. */
#pragma once
#include "core/api/message.h"
#include "taskgen/compile.h"

/* libFuzzer's side. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other,
                                 size_t other_size, uint8_t *out, size_t room, unsigned seed);

/* One input on its way through a target. */
typedef struct {
  const uint8_t *data;
  size_t size;
  ged_arena_t arena; /* On the budget that all the work must keep to. */
  ged_compile_hooks_t hooks;
} trial_t;

/* Each target defines this. A refusal is no finding, unless it is INTERNAL. */
ged_status_t fuzz_target(trial_t *trial);

GED_PRINTF(1, 2) _Noreturn void fuzz_finding(const char *format, ...);

/* Consumes a status, and says whether it was GED_OK. */
bool fuzz_accepted(ged_status_t status);

/* The input as a string. */
const char *fuzz_text(trial_t *trial);

/* Both of a message's JSON forms must be JSON. */
void fuzz_check_json(const ProtobufCMessage *message);

/* These compile with `given`, and require that the plan's file opens again. */
ged_status_t fuzz_compile_onnx(trial_t *trial, const ged_onnx_model_t *model,
                               const Ged__V1__BuildOptions *given);
ged_status_t fuzz_compile_text(trial_t *trial, const char *text,
                               const Ged__V1__BuildOptions *given);

/* Splits an ONNX model, and compiles it as it is and with options that follow from the input. */
ged_status_t fuzz_model(trial_t *trial, ProtobufCBinaryData bytes);
