/* A ged.v1.Graph, and its JSON form, which ged writes and clients parse. */
#include "core/import/native.h"

#include "core/base/wire.h"
#include "tests/fuzz/mutate.h"

FUZZ_MESSAGES(&ged__v1__graph__descriptor)

ged_status_t fuzz_target(fuzz_input_t *input) {
  void *graph;
  GED_TRY(ged_wire_unpack(&ged__v1__graph__descriptor, input->data, input->size, &input->arena,
                          &graph));
  fuzz_check_json(graph);
  ProtobufCBinaryData model;
  GED_TRY(ged_native_to_onnx(graph, &input->arena, &model));
  return fuzz_model(input, model);
}
