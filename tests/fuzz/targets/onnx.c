/* An ONNX model's file. */
#include "onnx/onnx.pb-c.h"
#include "tests/fuzz/mutate.h"

FUZZ_MESSAGES(&onnx__model_proto__descriptor)

ged_status_t fuzz_target(trial_t *trial) {
  return fuzz_model(trial, (ProtobufCBinaryData){trial->size, (uint8_t *)trial->data});
}
