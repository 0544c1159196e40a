/* Plans with a byte changed at random: whatever the verifier passes is run. */
#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>

#include "core/api/message.h"
#include "core/base/wire.h"
#include "core/plan/tensor_info.h"
#include "tests/support/flow.h"
#include "tests/support/mesh_plan.h"

static ged_cancel_t timeout;

static void on_timeout(int signal_number) {
  (void)signal_number;
  ged_cancel(&timeout);
}

/* Its open extents are 2. */
static void **blank_tensors(Ged__V1__TensorInfo *const *ports, size_t count, ged_type_t **out_types,
                            ged_arena_t *arena) {
  void **tensors = GED_NEW(arena, void *, count);
  *out_types = GED_NEW(arena, ged_type_t, count);
  for (size_t i = 0; i < count; i++) {
    ged_type_t *type = *out_types + i;
    *type = ged_tensor_info_type(ports[i]);
    for (int axis = 0; axis < type->rank; axis++)
      if (type->dims[axis] < 0) type->dims[axis] = 2;
    tensors[i] = ged_arena_alloc(arena, (size_t)ged_type_bytes(type));
    if (ged_type_bytes(type)) *(char *)tensors[i] = 3;
  }
  return tensors;
}

/* A run may fail, or never end, but must not crash or upset a sanitizer. */
static void run_blind(ged_plan_t *plan, const rig_t *rig) {
  const Ged__V1__Plan *message = ged_plan_message(plan);
  ged_arena_t arena = {0};
  ged_type_t *types;
  ged_model_t *model;
  void **weights = blank_tensors(message->weights, message->n_weights, &types, &arena);
  void **outputs = blank_tensors(message->outputs, message->n_outputs, &types, &arena);
  void **inputs = blank_tensors(message->inputs, message->n_inputs, &types, &arena);
  ged_region_t **variables = GED_NEW(&arena, ged_region_t *, message->n_variables);
  for (size_t i = 0; i < message->n_variables; i++)
    ASSERT_OK(ged_region_alloc(rig->device, ged_tensor_info_bytes(message->variables[i]->info),
                               "it", variables[i] = GED_NEW(&arena, ged_region_t, 1)));
  ged_context_t *context = rig->context;
  ged_loop_t loop = {(const void *const *)inputs, outputs,       variables, 1,
                     .cancel = &timeout,          .types = types};
  ged_status_t status = ged_model_load(context, plan, (const void *const *)weights, NULL, &model);
  atomic_store(&timeout.requested, false);
  setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 20000}, NULL);
  if (!status) status = ged_model_loop(model, context, &loop, &(uint64_t){0});
  ged_status_free(status);
  ged_model_destroy(model);
  for (size_t i = 0; i < message->n_variables; i++) ged_region_free(rig->device, variables[i]);
  ged_arena_clear(&arena);
}

/* Every third is deployed, if it has something to cut. */
static ged_plan_t *compile_somehow(const char *graph, uint64_t seed) {
  ged_plan_t *plan;
  ged_status_t status = try_compile(graph, OPTIONS(.devices = seed % 3 ? 1 : 3), &plan);
  if (status) plan = compile_text(graph, NULL);
  ged_status_free(status);
  return plan;
}

typedef struct {
  rig_t rig;
  ged_budget_t budget;
  uint64_t state;
  size_t passed, refused;
} trials_t;

static void open_trials(trials_t *trials) {
  *trials = (trials_t){.budget.limit = 256 << 20};
  signal(SIGALRM, on_timeout);
  ASSERT_OK(
      ged_device_open(&(ged_device_options_t){"host", 1, &trials->budget}, &trials->rig.device));
  ASSERT_OK(ged_context_create(trials->rig.device, &trials->rig.context));
}

static void try_damage(trials_t *trials, const Ged__V1__Plan *original) {
  ged_arena_t arena = {0};
  ProtobufCBinaryData bytes = ged_message_pack(&arena, &original->base);
  uint8_t *at = bytes.data + next_random(&trials->state) % bytes.len;
  bool is_number = *at < ' ';
  *at += next_random(&trials->state) % 5 - 2;
  void *message;
  ged_plan_t *plan;
  ged_status_t status =
      ged_wire_unpack(&ged__v1__plan__descriptor, bytes.data, bytes.len, &arena, &message);
  if (!status) status = ged_plan_create(message, &arena, &plan);
  if (!status && is_number) run_blind(plan, &trials->rig), trials->passed++;
  if (!status) ged_plan_release(plan);
  trials->refused += status != NULL;
  ged_status_free(status);
  ged_arena_clear(&arena);
}

static void close_trials(trials_t *trials) {
  cr_expect(trials->passed > 0 && trials->refused > 0);
  rig_close(&trials->rig);
}

Test(verifier, what_it_passes_is_safe_to_run) {
  trials_t trials;
  open_trials(&trials);
  for (uint64_t seed = 0; seed < 2 * seed_count(); seed++) {
    char *graph = seed % 2 ? random_flow(seed / 2) : random_graph(seed / 2, 8);
    ged_plan_t *original = compile_somehow(graph, seed);
    for (int trial = 0; trial < 100 && ged_plan_message(original)->n_variables == 0; trial++)
      try_damage(&trials, ged_plan_message(original));
    ged_plan_release(original);
    free(graph);
  }
  close_trials(&trials);
}

Test(verifier, what_it_passes_of_a_mesh_is_safe_to_run) {
  trials_t trials;
  ged_arena_t arena = {0};
  open_trials(&trials);
  const Ged__V1__Plan *original = mesh_plan(&arena);
  for (uint64_t trial = 0; trial < 20 * seed_count(); trial++) try_damage(&trials, original);
  close_trials(&trials);
  ged_arena_clear(&arena);
}
