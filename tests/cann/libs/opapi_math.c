#include "tests/cann/ops/executor.h"

MATH_OPERATORS(DEFINE_OPERATOR)
