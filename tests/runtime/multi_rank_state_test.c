/* The variables of a deployed plan, which the caller keeps whole. */
#include "core/ir/text/text.h"
#include "tests/support/mesh_plan.h"

enum { ROWS = 6, WIDTH = 1031, VARIABLES = 3 }; /* No count of ranks divides the width. */

/* Descent with momentum on the sum of (x * w - 1)^2, in numbers that keep all sums exact. */
static const char training[] =
    "%x = GetNext \"data\" f32[6,1031]\n%w = Variable f32[1031]\n%m = Variable f32[1031]\n"
    "%y = Mul %x %w\n%s = Sign %y\n%e = Add %s %x\n%g3 = ReduceSum %e axes=[0]\n"
    "%g = Reshape %g3 shape=[1031]\n%m2 = Add %m %g\n%w2 = Sub %w %m2\nAssign %m %m2\n"
    "Assign %w %w2\n%loss = ReduceSum %y axes=[0,1]\nOutput \"loss\" %loss";

typedef struct {
  ged_plan_t *plan;
  ged_model_t *model;
} graph_t;

typedef struct {
  ged_region_t w, m, step;
  float batch[ROWS * WIDTH], loss;
  uint64_t fed, cancel_at;
  ged_cancel_t cancel;
} state_t;

static bool feed(void *data, const void **feeds) {
  state_t *state = data;
  for (size_t i = 0; i < GED_COUNT(state->batch); i++)
    state->batch[i] = (float)(ged_hash(state->fed, &i, sizeof i) % 3) - 1;
  feeds[0] = state->batch;
  if (++state->fed == state->cancel_at) ged_cancel(&state->cancel);
  return true;
}

static uint64_t train(const rig_t *rig, const graph_t *graph, state_t *state, uint64_t steps) {
  const Ged__V1__Plan *plan = ged_plan_message(graph->plan);
  ged_region_t *variables[VARIABLES];
  cr_assert_eq(plan->n_variables, VARIABLES);
  for (size_t i = 0; i < VARIABLES; i++) {
    char initial = *plan->variables[i]->info->name;
    variables[i] = initial == 'w' ? &state->w : initial == 'm' ? &state->m : &state->step;
  }
  state->cancel.requested = false;
  ged_loop_t loop = {NULL,         (void *[]){&state->loss}, variables,
                     steps,        .cancel = &state->cancel, .before_step = feed,
                     .data = state};
  ged_status_t status = ged_model_loop(graph->model, rig->context, &loop, &steps);
  cr_assert(!status || ged_status_code(status) == GED_CANCELLED, "%s", ged_status_message(status));
  ged_status_free(status);
  return steps;
}

static void open_state(const rig_t *rig, state_t *state) {
  *state = (state_t){0};
  ASSERT_OK(ged_region_alloc(rig->device, WIDTH * sizeof(float), "w", &state->w));
  ASSERT_OK(ged_region_alloc(rig->device, WIDTH * sizeof(float), "m", &state->m));
  ASSERT_OK(ged_region_alloc(rig->device, sizeof(uint64_t), "the step", &state->step));
}

static void close_state(const rig_t *rig, state_t *state) {
  ged_region_free(rig->device, &state->w);
  ged_region_free(rig->device, &state->m);
  ged_region_free(rig->device, &state->step);
}

static void expect_equal(const state_t *a, const state_t *b, const char *when) {
  cr_expect_eq(a->loss, b->loss, "%s", when);
  cr_expect_arr_eq(a->w.base, b->w.base, a->w.bytes, "%s", when);
  cr_expect_arr_eq(a->m.base, b->m.base, a->m.bytes, "%s", when);
  cr_expect_arr_eq(a->step.base, b->step.base, a->step.bytes, "%s", when);
}

static graph_t load_graph(const rig_t *rig, const Ged__V1__BuildOptions *options) {
  graph_t graph = {compile_text(training, options)};
  ASSERT_OK(ged_model_load(rig->context, graph.plan, NULL, NULL, &graph.model));
  return graph;
}

static void close_graph(graph_t *graph) {
  ged_model_destroy(graph->model);
  ged_plan_release(graph->plan);
}

static void follow_one_device(const Ged__V1__BuildOptions *options) {
  static state_t wanted, got;
  graph_t single = {compile_text(training, NULL)};
  rig_t rig = rig_load(single.plan, 2, NULL);
  single.model = rig.model;
  graph_t deployed = load_graph(&rig, options), other = load_graph(&rig, OPTIONS(.devices = 2));
  open_state(&rig, &wanted);
  open_state(&rig, &got);
  const graph_t *turns[] = {&deployed, &deployed, &single, &deployed, &other, &deployed};
  for (size_t i = 0; i < GED_COUNT(turns); i++) {
    train(&rig, &single, &wanted, 1 + i % 2);
    train(&rig, turns[i], &got, 1 + i % 2);
    expect_equal(&wanted, &got, "after a turn");
  }
  ASSERT_OK(ged_region_write(&wanted.w, (WIDTH - 1) * sizeof(float), &(float){77}, sizeof(float)));
  ASSERT_OK(ged_region_write(&got.w, (WIDTH - 1) * sizeof(float), &(float){77}, sizeof(float)));
  got.cancel_at = got.fed + 3;
  cr_expect_eq(train(&rig, &deployed, &got, 9), 2);
  train(&rig, &single, &wanted, 2);
  expect_equal(&wanted, &got, "after a write and a cancellation");
  close_state(&rig, &wanted);
  close_state(&rig, &got);
  close_graph(&deployed);
  close_graph(&other);
  rig_close(&rig);
  ged_plan_release(single.plan);
}

Test(multi_rank_state, copies_follow_whatever_else_changes_a_variable) {
  follow_one_device(OPTIONS(.devices = 4));
}

Test(multi_rank_state, and_so_do_pieces) {
  follow_one_device(OPTIONS(.devices = 3, .shard = "state"));
  follow_one_device(OPTIONS(.devices = 4, .shard = "weight"));
}

Test(multi_rank_state, ranks_of_a_mesh_have_their_blocks) { expect_mesh_plan_runs(); }

/* A change behind the runtime's back reaches only the rank that works in the caller's memory. */
Test(multi_rank_state, copies_are_not_made_again_unless_the_whole_has_changed) {
  static state_t told, untold;
  graph_t graph = {compile_text(training, OPTIONS(.devices = 2))};
  rig_t rig = rig_load(graph.plan, 2, NULL);
  graph.model = rig.model;
  state_t *states[] = {&told, &untold};
  for (size_t i = 0; i < 2; i++) {
    open_state(&rig, states[i]);
    train(&rig, &graph, states[i], 1);
    memset(states[i]->w.base, 0, states[i]->w.bytes);
    if (states[i] == &told) told.w.content_id = 0;
    train(&rig, &graph, states[i], 1);
    close_state(&rig, states[i]);
  }
  cr_expect(told.loss == 0 && untold.loss != 0);
  rig_close(&rig);
  ged_plan_release(graph.plan);
}

/* v += the sum of x, after a While that counts down from i. */
static const char counting[] =
    "%x = Input i32[4]\n%i = Input i32[]\n%v = Variable i32[1]\n%zero = Const i32[] [0]\n"
    "%go = Less %zero %i\n%left = While %go %i carried=1 {\n%i = Input i32[]\n"
    "%one = Const i32[] [1]\n%go = Less %one %i\n%j = Sub %i %one\n"
    "Output \"go\" %go\nOutput \"j\" %j\n}\n"
    "%t = Add %x %left\n%s = ReduceSum %t axes=[0]\n%new = Add %v %s\nAssign %v %new\n"
    "Output \"new\" %new";

Test(multi_rank_state, a_long_while_is_left_taken_up_and_cancelled) {
  ged_plan_t *plan = compile_text(counting, OPTIONS(.devices = 3));
  rig_t rig = rig_load(plan, 2, NULL);
  ged_region_t regions[2];
  for (int i = 0; i < 2; i++) ASSERT_OK(ged_region_alloc(rig.device, 8, "v", &regions[i]));
  int32_t count = 5, total = 0;
  ged_resume_point_t resume_point = {0};
  ged_cancel_t cancel = {0};
  ged_loop_t loop = {(const void *[]){(int32_t[]){1, 2, 3, 4}, &count},
                     (void *[]){&total},
                     (ged_region_t *[]){regions, regions + 1},
                     1,
                     .cancel = &cancel,
                     .resume_point = &resume_point};
  uint64_t steps = 0, calls = 0;
  for (; !steps; calls++) ASSERT_OK(ged_model_loop(rig.model, rig.context, &loop, &steps));
  cr_expect(calls >= 4 && total == 10);

  count = INT32_MAX;
  ASSERT_OK(ged_model_loop(rig.model, rig.context, &loop, &steps));
  ged_cancel(&cancel);
  ged_status_t status;
  do status = ged_model_loop(rig.model, rig.context, &loop, &steps);
  while (!status && resume_point.program);
  EXPECT_ERROR(status, "cancelled");

  count = 0;
  loop.cancel = NULL;
  ASSERT_OK(ged_model_loop(rig.model, rig.context, &loop, &steps));
  cr_expect(steps == 1 && total == 20);
  for (int i = 0; i < 2; i++) ged_region_free(rig.device, &regions[i]);
  rig_close(&rig);
  ged_plan_release(plan);
}

/* Two layers, each of which takes away its gradient. */
static const char layers[] =
    "%x = Input f32[16,2]\n%u = Variable f32[2,2]\n%v = Variable f32[2,2]\n%h = MatMul %x %u\n"
    "%y = MatMul %h %v\n%ht = Transpose %h perm=[1,0]\n%dv = MatMul %ht %y\n"
    "%vt = Transpose %v perm=[1,0]\n%dh = MatMul %y %vt\n%xt = Transpose %x perm=[1,0]\n"
    "%du = MatMul %xt %dh\n%u2 = Sub %u %du\n%v2 = Sub %v %dv\nAssign %u %u2\nAssign %v %v2\n"
    "%loss = ReduceSum %y axes=[0,1]\nOutput \"loss\" %loss";

/* The step is left whenever a stage goes round its loop, and is cancelled the first time. */
Test(multi_rank_state, a_cancelled_pipeline_changes_nothing_on_any_stage) {
  ged_plan_t *plan =
      compile_text(layers, OPTIONS(.devices = 4, .pipeline_stages = 2, .micro_batches = 8));
  rig_t rig = rig_load(plan, 2, NULL);
  const Ged__V1__Plan *message = ged_plan_message(plan);
  ged_region_t regions[VARIABLES], *variables[VARIABLES];
  float x[32], loss;
  for (int i = 0; i < 32; i++) x[i] = 1;
  for (int i = 0; i < VARIABLES; i++) {
    ASSERT_OK(ged_region_alloc(rig.device, 4 * sizeof(float), "it", variables[i] = &regions[i]));
    ASSERT_OK(ged_region_write(variables[i], 0, x, 4 * sizeof(float)));
  }
  ged_resume_point_t resume_point = {0};
  ged_cancel_t cancel = {0};
  ged_loop_t loop = {(const void *[]){x}, (void *[]){&loss},
                     variables,           5,
                     .cancel = &cancel,   .resume_point = &resume_point};
  uint64_t steps, pauses = 0;
  ged_status_t status;
  for (; !(status = ged_model_loop(rig.model, rig.context, &loop, &steps)); pauses++)
    ged_cancel(&cancel);
  EXPECT_ERROR(status, "cancelled");
  cr_expect(pauses == 1 && steps == 0 && !ged_model_take_torn(rig.model));
  for (int i = 0; i < VARIABLES; i++) {
    cr_expect_arr_eq(regions[i].base, x, regions[i].bytes, "%s", message->variables[i]->info->name);
    ged_region_free(rig.device, &regions[i]);
  }
  rig_close(&rig);
  ged_plan_release(plan);
}
