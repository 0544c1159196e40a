/* A ged.v1.Graph, and its JSON form, which ged writes and clients parse. */
#include "core/import/native.h"

#include "core/base/wire.h"
#include "tests/fuzz/mutate.h"

FUZZ_MESSAGES(&ged__v1__graph__descriptor)

ged_status_t fuzz_target(trial_t *trial) {
  void *graph;
  GED_TRY(ged_wire_unpack(&ged__v1__graph__descriptor, trial->data, trial->size, &trial->arena,
                          &graph));
  fuzz_check_json(graph);
  ProtobufCBinaryData model;
  GED_TRY(ged_native_to_onnx(graph, &trial->arena, &model));
  return fuzz_model(trial, model);
}
