#include "tests/cann/ops/executor.h"

NN_OPERATORS(DEFINE_OPERATOR)
