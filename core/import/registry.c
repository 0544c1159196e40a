/* The operator sets that a model may use, one for each ONNX domain. To add a set, give it a folder
 * beside training/ and an entry here. */
#include "core/import/ge/ops/ops.h"
#include "core/import/training/training.h"

const onnx_operator_set_t *const ged_operator_sets[] = {
    &onnx_standard_operators,
    &training_operators,
    &ge_operators,
    NULL,
};
