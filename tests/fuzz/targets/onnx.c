/* An ONNX model's file, which is also tried as a tensor's. */
#include "onnx/onnx.pb-c.h"
#include "tests/fuzz/mutate.h"

FUZZ_MESSAGES(&onnx__model_proto__descriptor)

ged_status_t fuzz_target(trial_t *trial) {
  fuzz_accepted(
      ged_onnx_read_tensor(trial->data, trial->size, &trial->arena, &(ged_onnx_weight_t){0}));
  return fuzz_model(trial, (ProtobufCBinaryData){trial->size, (uint8_t *)trial->data});
}
