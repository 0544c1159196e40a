/* Deployed plans that were damaged, and the figures of those that were not. */
#include "core/api/summary.h"
#include "core/plan/task.h"
#include "tests/support/damage.h"
#include "tests/support/mesh_plan.h"

/* On 3 devices, 7 rows give classes of 3 rows and of 2. */
static const char step[] =
    "%x = Input f32[7,4]\n%k = Input f32[4]\n%b = Weight f32[4,4]\n%w = Variable f32[4,4]\n"
    "%m = Variable f32[4,4]\n%h = MatMul %x %b\n%y = MatMul %h %w\n%z = Mul %y %k\n"
    "%mean = ReduceSum %z axes=[0]\n%d = Sub %z %mean\n%t = Transpose %h perm=[1,0]\n"
    "%g = MatMul %t %d\n%n = Add %m %g\n%v = Sub %w %n\nAssign %m %n\nAssign %w %v\nOutput \"d\" "
    "%d";

static Ged__V1__Task *find_task(const Ged__V1__Plan *plan, size_t rank_class, const char *op) {
  const Ged__V1__Program *program =
      plan->programs[plan->deployment->classes[rank_class]->first_program];
  for (size_t i = 0; i < program->n_tasks; i++)
    if (program->tasks[i]->n_steps && strcmp(program->tasks[i]->steps[0]->op, op) == 0)
      return program->tasks[i];
  cr_assert_fail("there is no %s", op);
  return NULL;
}

Test(ranks, must_form_stages_and_classes) {
  Ged__V1__Plan *plan = editable(compile_text(step, OPTIONS(.devices = 3)));
  Ged__V1__Deployment *d = plan->deployment;
  EXPECT_REFUSED(d->replicas, 0, "not stages of 0 replicas");
  EXPECT_REFUSED(d->replicas, 2, "not stages of 2 replicas");
  EXPECT_REFUSED(d->replicas, 1, "rank 2 cannot be of class 1");
  EXPECT_REFUSED(d->cut, 9, "cut is of no known kind");
  EXPECT_REFUSED(d->ranks[0]->rank_class, UINT32_MAX, "rank 0 cannot be of class");
  EXPECT_REFUSED(d->ranks[2]->rank_class, 2, "rank 2 cannot be of class 2");
  EXPECT_REFUSED(d->ranks[1]->rank_class, 0, "rank 1: it has \"x\" f32[3,4] in place of");
  EXPECT_REFUSED(d->ranks[2]->device, 0, "device 0 has two ranks");
  EXPECT_REFUSED(d->ranks[0]->returns_results, false, "0 ranks return results");
  EXPECT_REFUSED(d->ranks[1]->returns_results, true, "2 ranks return results");
  EXPECT_REFUSED(d->classes[1]->plan->target, "Ascend910B3", "and the whole plan for");
  EXPECT_REFUSED(d->classes[1]->first_program, 0, "no plan and programs of its own");
  EXPECT_REFUSED(plan->weight_bytes, 0, "weight region is larger");
  ged__v1__plan__free_unpacked(plan, NULL);
}

Test(ranks, must_have_the_whole_plans_tensors) {
  Ged__V1__Plan *plan = editable(compile_text(step, OPTIONS(.devices = 3)));
  Ged__V1__Deployment *d = plan->deployment;
  EXPECT_REFUSED(d->shared[0]->port, 2, "of tensor 2 cannot be shared");
  EXPECT_REFUSED(d->shared[0]->axis, 2, "axis 2 of tensor 0 cannot be shared");
  EXPECT_REFUSED(d->n_shared, 0, "in place of \"x\" f32[7,4]");
  EXPECT_REFUSED(d->ranks[2]->rows[0]->first, 4, "is rows 5 up to 7");
  EXPECT_REFUSED(d->ranks[2]->n_rows, 0, "lacks rows");
  EXPECT_REFUSED(plan->inputs[1]->dims[0], 2, "in place of \"k\" f32[2]");
  EXPECT_REFUSED(plan->inputs[1]->dims[0], -7, "tensor \"k\"");
  EXPECT_REFUSED(plan->n_inputs, 1, "are not the whole plan's");
  EXPECT_REFUSED(plan->outputs[0]->dims[0], 6, "in place of \"d\" f32[6,4]");
  EXPECT_REFUSED(plan->n_outputs, 0, "does not return all results");
  EXPECT_REFUSED(plan->weights[0]->name, "other", "has no weight \"b\"");
  EXPECT_REFUSED(plan->weights[0]->dims[0], 1, "in place of \"b\"");
  EXPECT_REFUSED(plan->variables[0]->info->name, "other", "has no variable");
  EXPECT_REFUSED(plan->variables[0]->info->dims[0], 3, "in place of");
  EXPECT_REFUSED(plan->variables[0]->assigned, false, "in assigning");
  EXPECT_REFUSED(plan->variables[0]->sharded, true, "no ranks hold all of");
  ged__v1__plan__free_unpacked(plan, NULL);
}

Test(ranks, must_have_pieces_that_make_up_the_whole) {
  Ged__V1__Plan *plan = editable(compile_text(step, OPTIONS(.devices = 3, .shard = "weight")));
  Ged__V1__RankClass **classes = plan->deployment->classes;
  size_t piece = 0;
  while (!classes[0]->plan->variables[piece]->sharded) piece++;
  EXPECT_REFUSED(plan->variables[piece]->info->dims[0], 400, "do not make up the whole");
  EXPECT_REFUSED(classes[1]->plan->variables[piece]->sharded, false, "in place of");
  ged__v1__plan__free_unpacked(plan, NULL);
}

Test(ranks, must_issue_matching_collectives) {
  Ged__V1__Plan *plan = editable(compile_text(step, OPTIONS(.devices = 3)));
  Ged__V1__Task *sum = find_task(plan, 1, "AllReduce"), *gather = find_task(plan, 1, "AllGather");
  EXPECT_REFUSED(sum->steps[0]->op, "Neg", "and they do not match");
  EXPECT_REFUSED(gather->steps[0]->attributes[0]->ints[0], 4, "among 4 ranks, and there are 3");
  EXPECT_REFUSED(gather->inputs[0]->dims[1], 1, "replica 1 gives other rows than its share");
  ged__v1__plan__free_unpacked(plan, NULL);
}

Test(ranks, must_form_a_mesh) {
  ged_arena_t arena = {0};
  Ged__V1__Plan *plan = mesh_plan(&arena);
  Ged__V1__Deployment *d = plan->deployment;
  ASSERT_OK(ged_plan_verify(plan, NULL));
  EXPECT_REFUSED(d->tensor_parallel, 3, "8 ranks are no mesh");
  EXPECT_REFUSED(d->context_parallel, UINT32_MAX, "8 ranks are no mesh");
  EXPECT_REFUSED(d->context_parallel, 2, "rank 4 cannot be of class 1");
  EXPECT_REFUSED(d->ranks[3]->rank_class, 1, "rank 3 cannot be of class 1");
  EXPECT_REFUSED(d->ranks[5]->rows[0]->first, 3, "is rows 4 up to 6");
  EXPECT_REFUSED(plan->inputs[0]->dims[0], 7, "cannot be shared");
  ged_arena_clear(&arena);
}

Test(ranks, must_have_blocks_that_make_up_the_whole) {
  ged_arena_t arena = {0};
  Ged__V1__Plan *plan = mesh_plan(&arena);
  Ged__V1__Deployment *d = plan->deployment;
  Ged__V1__SplitTensor *w = d->split_variables[0], *m = d->split_variables[1];
  EXPECT_REFUSED(w->name, "other", "has no such tensor");
  EXPECT_REFUSED(m->name, "w", "splits \"w\" twice");
  EXPECT_REFUSED(w->n_splits, 1, "the blocks of \"w\" do not make up the whole");
  EXPECT_REFUSED(w->splits[1]->axis, w->splits[0]->axis, "twice along one");
  EXPECT_REFUSED(w->splits[1]->axis, 0, "no axis of the mesh");
  EXPECT_REFUSED(w->splits[1]->axis, 5, "no axis of the mesh");
  EXPECT_REFUSED(w->splits[0]->outer, 0, "24 elements are not 0 times");
  EXPECT_REFUSED(w->splits[1]->outer, 4, "12 elements are not 4 times");
  EXPECT_REFUSED(w->splits[1]->outer, UINT64_MAX, "12 elements are not");
  EXPECT_REFUSED(m->n_splits, 0, "the pieces of \"m\" do not make up the whole");
  EXPECT_REFUSED(d->n_split_variables, 2, "in place of \"k\" i32[2,2]");
  EXPECT_REFUSED(d->n_split_weights, 0, "in place of \"b\" i32[2,4]");
  EXPECT_REFUSED(plan->weights[0]->dims[1], 6, "the blocks of \"b\" do not make up the whole");
  ged_arena_clear(&arena);
}

static int64_t *group_of(const Ged__V1__Plan *plan, size_t rank_class, const char *op) {
  const Ged__V1__Step *found = find_task(plan, rank_class, op)->steps[0];
  return found->attributes[found->n_attributes - 1]->ints;
}

Test(ranks, must_agree_on_the_groups_of_their_collectives) {
  ged_arena_t arena = {0};
  Ged__V1__Plan *plan = mesh_plan(&arena);
  int64_t *sum = group_of(plan, 1, "AllReduce"), *exchange = group_of(plan, 1, "AllToAll");
  EXPECT_REFUSED(sum[1], 3, "8 ranks do not form whole groups");
  EXPECT_REFUSED(sum[0], INT64_MAX, "no pattern of strides and sizes");
  EXPECT_REFUSED(sum[0], 2, "it reaches the step's end");
  EXPECT_REFUSED(find_task(plan, 1, "AllReduce")->steps[0]->n_attributes, 0, "they do not match");
  EXPECT_REFUSED(exchange[1], 1, "among 2 ranks, and there are 1 in its group");
  EXPECT_REFUSED(group_of(plan, 0, "AllGather")[1], 4, "among 2 ranks, and there are 4 in its");
  EXPECT_REFUSED(exchange[0], 4, "reaches AllToAll");
  ged_arena_clear(&arena);
}

Test(ranks, must_take_the_rows_that_their_windows_reach) {
  static const char text[] =
      "%x = Input f32[1,1,9,4]\n%f = Weight f32[1,1,3,3]\n"
      "%y = Conv %x %f strides=[1,1] dilations=[1,1] before=[1,1] after=[1,1] groups=1\n"
      "Output \"y\" %y";
  Ged__V1__Plan *plan = editable(compile_text(text, OPTIONS(.devices = 3, .cut = "h")));
  int64_t *reach = find_task(plan, 1, "Halo")->steps[0]->attributes[GED_HALO_REACH]->ints;
  EXPECT_REFUSED(reach[2], reach[2] + 1, "takes other rows than its windows reach");
  int64_t first = reach[1]++;
  EXPECT_REFUSED(reach[2], reach[2] + 1, "and they do not match");
  reach[1] = first;
  ged__v1__plan__free_unpacked(plan, NULL);
}

/* Each type of element gets a stream. They share no memory, so only the order is lost. */
Test(ranks, must_order_their_collectives) {
  static const char text[] = "%x = Input f32[4,2]\n%y = Input i32[4,2]\n%a = Neg %x\n%b = Neg "
                             "%y\nOutput \"a\" %a\nOutput \"b\" %b";
  Ged__V1__Plan *plan =
      editable(compile_text(text, OPTIONS(.devices = 2, .disable_reuse_memory = true)));
  Ged__V1__Program *program = plan->programs[0];
  size_t kept = 0;
  for (size_t i = 0; i < program->n_tasks; i++) {
    Ged__V1__Task *task = program->tasks[i];
    if (task->n_inputs) task->stream = task->inputs[0]->dtype == GED__V1__DATA_TYPE__INT32;
    if (task->n_inputs)
      program->tasks[kept++] = task;
    else
      protobuf_c_message_free_unpacked(&task->base, NULL);
  }
  program->n_tasks = kept;
  program->stream_count = 2;
  EXPECT_ERROR(ged_plan_verify(plan, NULL), "may overtake");
  ged__v1__plan__free_unpacked(plan, NULL);
}

Test(ranks, must_match_in_every_gear) {
  static const char text[] =
      "%x = Input f32[n,2]\n%w = Weight f32[2,2]\n%z = MatMul %x %w\n%y = ReduceSum %z axes=[0]\n"
      "Output \"y\" %y\n%s = GearValues i64[1]\n"
      "%i = StreamSwitchN %s i32[] type=1 order=[0] values=[3,5] combined=[3,5]";
  Ged__V1__Plan *plan = editable(compile_text(text, OPTIONS(.devices = 2)));
  cr_assert_eq(plan->deployment->n_classes, 2);
  size_t damaged = 0;
  for (size_t i = plan->deployment->classes[1]->first_program; i < plan->n_programs; i++)
    for (size_t j = 0; j < plan->programs[i]->n_tasks; j++) {
      Ged__V1__Task *task = plan->programs[i]->tasks[j];
      if (ged_task_collective(task) == GED_OP_COUNT) continue;
      EXPECT_REFUSED(task->steps[0]->op, "Neg", "it reaches the step's end");
      damaged++;
    }
  cr_expect_eq(damaged, 2);
  EXPECT_REFUSED(plan->gears[1]->inputs[0]->dims[0], 6, "in place of \"x\" f32[6,2]");
  ged__v1__plan__free_unpacked(plan, NULL);
}

Test(ranks, are_summed_up_in_groups) {
  ged_plan_t *plan =
      compile_text("%x = Input f32[2050,8]\n%s = ReduceSum %x axes=[0]\nOutput \"s\" %s",
                   OPTIONS(.devices = 1024));
  Ged__V1__PlanSummary summary = ged_plan_summary(plan);
  const Ged__V1__DeploymentSummary *d = summary.deployment;
  cr_assert_eq(d->n_ranks, 3);
  cr_expect(d->ranks[0]->returns_results && d->ranks[0]->count == 1);
  const Ged__V1__RankGroup *rest = d->ranks[2];
  cr_expect(rest->first_rank == 2 && rest->count == 1022 && !rest->returns_results);
  cr_expect(rest->rows[0]->first == 6 && rest->rows[0]->count == 2);
  cr_expect_eq(rest->figures->collectives, 1);
  cr_expect_eq(rest->figures->traffic_bytes, 2 * 32 * 1023 / 1024);
  cr_expect_eq(summary.memory_bytes, rest->figures->memory_bytes + 32);
  cr_expect_geq(rest->figures->modelled_step_ns,
                rest->figures->modelled_compute_ns + rest->figures->modelled_traffic_ns);
  cr_expect_eq(summary.program_count, 1);
  ged_plan_release(plan);
}
