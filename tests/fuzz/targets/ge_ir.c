/* An .air file. */
#include "core/import/ge/ge.h"
#include "ge/ge_ir.pb-c.h"
#include "tests/fuzz/mutate.h"

FUZZ_MESSAGES(&ge__proto__model_def__descriptor)

ged_status_t fuzz_target(fuzz_input_t *input) {
  ProtobufCBinaryData model;
  GED_TRY(ged_ge_to_onnx(input->data, input->size, &input->arena, &model));
  return fuzz_model(input, model);
}
