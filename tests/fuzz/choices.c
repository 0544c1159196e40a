#include "tests/fuzz/choices.h"

#include <inttypes.h>
#include <math.h>

int64_t choose_integer(uint64_t *seed, int64_t old) {
  static const int edges[] = {7, 8, 15, 16, 20, 24, 30, 31, 32, 33, 40, 47, 48, 61, 62, 63, 63};
  switch (choose(seed, 8)) {
  case 0:
  case 1: return (int64_t)((uint64_t)old + choose(seed, 5) - 2);
  case 2:
  case 3: return (int64_t)choose(seed, 5) - 1;
  case 4: return (int64_t)choose(seed, 36) - 10;
  case 5: return (int64_t)((uint64_t)old << choose(seed, 6));
  }
  uint64_t edge = (UINT64_C(1) << CHOOSE(seed, edges)) - choose(seed, 2);
  return (int64_t)(choose(seed, 4) ? edge : 0 - edge);
}

double choose_real(uint64_t *seed) {
  static const double reals[] = {0,   -0.0, 1,     -1,   0.5, 2,        2.5,      1e-30,
                                 3e9, 1e19, -1e19, 3e38, NAN, INFINITY, -INFINITY};
  return CHOOSE(seed, reals);
}

static void choose_deployment(uint64_t *seed, Ged__V1__BuildOptions *options) {
  static char *const cuts[] = {"", "n", "n", "n", "h", "all"};
  static char *const shards[] = {"state", "gradient", "weight"};
  options->devices = 2 + choose(seed, 3);
  options->cut = CHOOSE(seed, cuts);
  options->hcom_parallel = !choose(seed, 3);
  options->local_batch_norm = !choose(seed, 8);
  if (!choose(seed, 4)) options->shard = CHOOSE(seed, shards);
  uint32_t *const degrees[] = {&options->tensor_parallel, &options->context_parallel};
  if (!choose(seed, 4)) {
    options->devices = 4;
    *CHOOSE(seed, degrees) = 2;
  }
  if (choose(seed, 4)) return;
  options->cut = "";
  options->pipeline_stages = options->devices % 2 ? options->devices : 2;
  options->micro_batches = choose(seed, 4);
  options->virtual_stages = choose(seed, 3);
}

Ged__V1__BuildOptions choose_options(uint64_t *seed) {
  Ged__V1__BuildOptions options = GED__V1__BUILD_OPTIONS__INIT;
  if (choose(seed, 2)) options.soc_version = "Ascend910B1";
  if (!choose(seed, 3)) options.max_streams = 1 + choose(seed, 4);
  options.disable_reuse_memory = !choose(seed, 12);
  options.profiling = !choose(seed, 6);
  options.swap = !options.disable_reuse_memory && !choose(seed, 6);
  if (options.swap) options.memory_limit = (2 + choose(seed, 6)) << (8 + choose(seed, 8));
  if (!choose(seed, 3)) choose_deployment(seed, &options);
  return options;
}

void choose_shapes(uint64_t *seed, const ged_onnx_model_t *model, ged_arena_t *arena,
                   Ged__V1__BuildOptions *options) {
  enum { AS_GIVEN, CLOSED, GEARS, OPEN_BATCH, OPEN_ANY, KINDS } kind = choose(seed, KINDS);
  if (kind == AS_GIVEN) return;
  if (kind == GEARS) options->dynamic_batch_size = "1,2,3";
  char *text = "";
  for (size_t i = 0; i < model->input_count && i < 16; i++) {
    const ged_onnx_input_t *input = &model->inputs[i];
    text = ged_arena_printf(arena, "%s%s%s:", text, i ? ";" : "", input->name);
    for (int axis = 0; axis < input->rank; axis++) {
      int64_t extent = input->dims[axis] < 0 ? 3 : input->dims[axis];
      bool is_batch = axis == 0 && input->dims[0] == model->inputs->dims[0];
      if (kind == OPEN_ANY ? choose(seed, 2) : kind != CLOSED && is_batch) extent = -1;
      text = ged_arena_printf(arena, "%s%s%" PRId64, text, axis ? "," : "", extent);
    }
  }
  options->input_shape = text;
}
