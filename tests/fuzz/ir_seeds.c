/* fuzz_ir_seeds FOLDER COUNT: seeded graphs into FOLDER/ir_text, and plans into FOLDER/plan. */
#include <limits.h>
#include <stdlib.h>

#include "tests/fuzz/choices.h"
#include "tests/support/flow.h"
#include "tests/support/mesh_plan.h"
#include "tests/support/train_step.h"

static void save(const char *folder, const char *target, int number, const void *data,
                 size_t size) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s/seeded_%d", folder, target, number);
  FILE *out = fopen(path, "wb");
  if (out && fwrite(data, 1, size, out) == size && fclose(out) == 0) return;
  perror(path);
  exit(1);
}

static char *seeded_step(uint64_t *seed) {
  train_step_t step = {1 + choose(seed, 2), 4, 4 * choose(seed, 3), choose(seed, OPTIMISERS)};
  step.clips = !choose(seed, 4);
  step.halves = !choose(seed, 4);
  step.statistics = !choose(seed, 4);
  return train_step_text(&step);
}

static char *seeded_graph(int number, uint64_t *seed) {
  switch (number % 8) {
  case 0: return seeded_step(seed);
  case 1:
  case 2: return random_flow(number);
  default: return random_graph(number, 2 + choose(seed, 8));
  }
}

/* NULL if the options are refused, by themselves or for this graph. */
static ged_plan_t *try_plan(const char *text, const Ged__V1__BuildOptions *options) {
  ged_arena_t arena = {0};
  ged_plan_t *plan = NULL;
  ged_status_t status = parse_options(options, &arena, &(ged_options_t){0});
  if (!status) status = try_compile(text, options, &plan);
  ged_status_free(status);
  ged_arena_clear(&arena);
  return plan;
}

/* No random graph has blocks of weights and variables, and several groups. */
static void save_mesh_plan(const char *folder) {
  ged_arena_t arena = {0};
  ged_plan_t *plan;
  if (ged_plan_create(mesh_plan(&arena), &arena, &plan)) exit(1);
  size_t size;
  const uint8_t *file = ged_plan_file(plan, &size);
  save(folder, "plan", -1, file, size);
  ged_plan_release(plan);
}

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  save_mesh_plan(argv[1]);
  for (int number = 0; number < strtol(argv[2], NULL, 10); number++) {
    uint64_t seed = (uint64_t)number << 20;
    char *text = seeded_graph(number, &seed);
    save(argv[1], "ir_text", number, text, strlen(text));
    Ged__V1__BuildOptions options = choose_options(&seed);
    ged_plan_t *plan = try_plan(text, &options);
    size_t size;
    const uint8_t *file = plan ? ged_plan_file(plan, &size) : NULL;
    if (file) save(argv[1], "plan", number, file, size);
    ged_plan_release(plan);
    free(text);
  }
  return 0;
}
