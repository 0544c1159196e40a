/* An ONNX model's file. */
#include "onnx/onnx.pb-c.h"
#include "tests/fuzz/mutate.h"

FUZZ_MESSAGES(&onnx__model_proto__descriptor)

ged_status_t fuzz_target(fuzz_input_t *input) {
  return fuzz_model(input, (ProtobufCBinaryData){input->size, (uint8_t *)input->data});
}
