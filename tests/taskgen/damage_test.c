/* Plans with a byte changed at random: whatever the verifier passes is run. */
#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>

#include "core/api/message.h"
#include "core/base/wire.h"
#include "core/plan/tensor_info.h"
#include "tests/support/flow.h"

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
static void run_blind(ged_plan_t *plan, ged_context_t *context) {
  const Ged__V1__Plan *message = ged_plan_message(plan);
  ged_arena_t arena = {0};
  ged_type_t *types;
  ged_model_t *model;
  void **weights = blank_tensors(message->weights, message->n_weights, &types, &arena);
  void **outputs = blank_tensors(message->outputs, message->n_outputs, &types, &arena);
  void **inputs = blank_tensors(message->inputs, message->n_inputs, &types, &arena);
  ged_loop_t loop = {(const void *const *)inputs, outputs, .iterations = 1, .cancel = &timeout,
                     .types = types};
  ged_status_t status = ged_model_load(context, plan, (const void *const *)weights, NULL, &model);
  atomic_store(&timeout.requested, false);
  setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 20000}, NULL);
  if (!status) status = ged_model_loop(model, context, &loop, &(uint64_t){0});
  ged_status_free(status);
  ged_model_destroy(model);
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

Test(verifier, what_it_passes_is_safe_to_run) {
  rig_t rig = {0};
  ged_budget_t budget = {.limit = 256 << 20};
  signal(SIGALRM, on_timeout);
  ASSERT_OK(ged_device_open(&(ged_device_options_t){"host", 1, &budget}, &rig.device));
  ASSERT_OK(ged_context_create(rig.device, &rig.context));
  size_t passed = 0, refused = 0;
  for (uint64_t seed = 0, state = 0; seed < 2 * seed_count(); seed++) {
    char *graph = seed % 2 ? random_flow(seed / 2) : random_graph(seed / 2, 8);
    ged_plan_t *original = compile_somehow(graph, seed), *plan;
    for (int trial = 0; trial < 100 && ged_plan_message(original)->n_variables == 0; trial++) {
      ged_arena_t arena = {0};
      ProtobufCBinaryData bytes = ged_message_pack(&arena, &ged_plan_message(original)->base);
      uint8_t *at = bytes.data + next_random(&state) % bytes.len;
      bool is_number = *at < ' ';
      *at += next_random(&state) % 5 - 2;
      void *message;
      ged_status_t status =
          ged_wire_unpack(&ged__v1__plan__descriptor, bytes.data, bytes.len, &arena, &message);
      if (!status) status = ged_plan_create(message, &arena, &plan);
      if (!status && is_number) run_blind(plan, rig.context), passed++;
      if (!status) ged_plan_release(plan);
      refused += status != NULL;
      ged_status_free(status);
      ged_arena_clear(&arena);
    }
    ged_plan_release(original);
    free(graph);
  }
  cr_expect(passed > 0 && refused > 0);
  rig_close(&rig);
}
